# Under pgbench, a transaction locks the branches' rows and then sums the accounts.
chown -R postgres /var/lib/postgresql
unit=/sys/fs/cgroup/system.slice/postgresql.service; mkdir -p $unit
export PGHOST=/tmp PGUSER=postgres
background work_a join:$unit exec:/bin/su postgres -c \
    "exec $(which postgres) -D /var/lib/postgresql/main -k /tmp -c listen_addresses= -c jit=off \
    -c max_parallel_workers_per_gather=0" 2>postgres.log
server=$!; eventually pg_isready -q

# The second client is connected before the recording begins, and waits for its statements.
mkfifo statements; background sh -c 'exec psql -qAt <statements >sums'; exec 3>statements
echo 'SELECT 1;' >&3; await_line sums 1
background pgbench -n -c 2 -T 600 -R 100 -P 1 2>progress; load=$!; await_line progress ^progress
start --full --request postgres --request-label arg0:str --duration 4s
seen=$(grep -c ^progress progress); await_line progress ^progress $((seen + 1))
echo 'BEGIN; UPDATE pgbench_branches SET bbalance = 0; SELECT sum(abalance) FROM pgbench_accounts; COMMIT;' >&3
await_line sums . 2; finish
exec 3>&-; kill $load; kill -INT $server; wait
