# Starts `$server` in the working folder, with pgbench's tables. It waits for no disk.
as_nobody='unshare --map-user=65534 --map-group=65534'
export PGHOST=$PWD PGUSER=bench PGDATABASE=postgres
[ -e db ] || $as_nobody initdb -D db -U bench -A trust --no-locale --no-sync >/dev/null
$as_nobody postgres-server -D db -k "$PWD" -c listen_addresses= -c fsync=off -c autovacuum=off 2>postgres.log &
server=$!
stop() { kill -INT $server; }
until pg_isready -q; do kill -0 $server; sleep 0.05; done
pgbench -i -q 2>/dev/null
