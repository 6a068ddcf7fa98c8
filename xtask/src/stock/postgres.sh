# PostgreSQL refuses root. This user is nobody in name, and can still read the programs.
as_nobody='unshare --map-user=65534 --map-group=65534'
export PGHOST=$PWD PGUSER=bench PGDATABASE=postgres
[ -e db ] || $as_nobody initdb -D db -U bench -A trust --no-locale --no-sync >/dev/null
$as_nobody postgres-server -D db -k "$PWD" -c listen_addresses= -c synchronous_commit=off 2>postgres.log &
trap "kill -INT $!; wait" EXIT
until pg_isready -q; do kill -0 $!; sleep 0.05; done
pgbench -i -q 2>/dev/null
pgbench -n -c 4 -T 3 | sed -n 's/^tps = \([0-9.]*\).*/\1 a second/p'
