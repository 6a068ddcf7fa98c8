# Made this folder, as an end-to-end script in a guest with Linux 6.12, 4 CPUs and its root on ext4.
# That reports no stolen time and every switch, so `perfweave:steal` and `unreported` have formats and no samples.
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
make_pod batch reindex-2xk job 400; batch=$container
make_pod shop api-7d9 web 100; set_quota $pod 10000
make_cgroup small; echo 6M >$cgroup/memory.max
dd if=/dev/zero of=table bs=1M count=12 oflag=direct 2>/dev/null
scenes() {
    background work_b name:holder cpu:0 lock:mutex touch:held await:bursting unlock
    background work_b name:burst cpu:0 fifo:10 await:waiting touch:bursting burn:100
    work_a name:victim cpu:1 fifo:20 await:held touch:waiting await:bursting lock:mutex
    background work_b name:reindex cpu:2 join:$batch burn:$1
    work_a name:api cpu:2 join:$container burn:200
    rm held waiting bursting
}

background on_node perfweave record -z --full -F 99 --off-cpu=20ms -o recording.data \
    --request $(which requests):handle --request-label arg0:str 2>log
recorder=$!; await recording.data
scenes 100
requests burn:30 sleep:30 lock:40 jump:5 number:1 exit >/dev/null
blocks mutex tcp >/dev/null
in_cgroup $cgroup cat table >/dev/null
work_a "name:$(printf 'odd\377\n"')" sleep:1
stop

background on_node perfweave record -z -n -o after.data 2>log
recorder=$!; await after.data
set_quota $pod max; scenes 200; scenes 200; stop

start --irq --no-samples; work_a tick:20; catch_up; stop KILL
mv perf.data killed.data

# The second stall is saved after the cooldown, when its start is no longer in memory.
background work_b name:holder lock:mutex touch:held pause; await held
watch --full --comm victim,requests --blocked 400ms --threshold 1h --before 50ms --after 50ms -F 49 \
    --cooldown 3s --request $(which requests):handle --slow-request 1h
requests number:1 jump:1 number:2 exit
background work_a name:victim lock:mutex
await_line log ^Saved; mv incidents/*.json incident.json; mv incidents/* incident.data
background work_a name:victim lock:mutex; await_line log ^Saved 2; fetch $metrics >metrics.txt; stop
rm incidents/*.json; mv incidents/* stalled.data

watch --max-memory 32M --threshold 1h --before 10s --after 0 -F 1
background work_a scatter:2500 pause; await_metric dropped_mappings_total 1
kill -USR2 $recorder; await_line log ^Saved; stop
rm incidents/*.json; perfweave repair incidents/* -z -o dropped.data; rm incidents/*

# The archive is to hold no code but the workload's.
background work_a cpu:1 touch:spinning spin:5000; await spinning
record -N -z -e cpu-clock:u -F 99 -p $! --duration 100ms -o spin.data
rm -r .debug
unshare -m sh -ec 'mount --bind /dev/null /proc/kallsyms; perfweave archive spin.data -o archive.tar.zst'
perfweave export archive.tar.zst -o archive.folded

perfweave doctor --json >doctor.json
perfweave top --json --blocked --count 1 -d 100ms >top.json
perfweave latency --csv recording.data | head -1 >columns.csv
perfweave latency --csv --blocked recording.data | head -1 >blocked_columns.csv
perfweave export recording.data -o segments.parquet
while read -r command; do
    printf '%s\t' "$command"; perfweave $command --json | sed 's/^ *//' | tr -d '\n'; echo
done >reports.tsv <<'END'
check recording.data
check killed.data
check dropped.data
check archive.tar.zst
latency recording.data --comm victim,api,reindex,holder,cat
latency recording.data --blocked --by comm
latency recording.data --by process -G shop
latency recording.data --by cgroup
latency recording.data --by cpu
latency killed.data
explain recording.data
explain recording.data --blocked --comm victim,mutex,tcp,cat
explain incident.data --blocked --comm victim
latency archive.tar.zst
explain stalled.data --blocked --comm victim
requests recording.data --worst 9
blame recording.data --by cgroup
blame recording.data --blocked --comm victim,holder,api
diff recording.data after.data --by cgroup
END
for command in '' record watch top latency explain blame requests diff export archive check repair doctor completions; do
    echo '$' perfweave $command --help; perfweave $command --help
done >help.txt
