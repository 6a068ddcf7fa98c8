# Made this folder, as an end-to-end script in a guest with Linux 6.12 and 4 CPUs.
make_cgroup shop; echo 20000 100000 >$cgroup/cpu.max
start -z -g -F 99 --off-cpu=20ms
background work_b name:holder cpu:0 lock:mutex touch:held await:bursting unlock
background work_b name:burst cpu:0 fifo:10 await:waiting touch:bursting burn:200
work_a name:victim cpu:1 fifo:20 await:held touch:waiting await:bursting lock:mutex
work_a name:spender cpu:2 join:$cgroup burn:300
work_a "name:$(printf 'odd\377\n"')" sleep:1
stop; mv perf.data recording.data

start --irq --no-samples; sleep 0.4; stop KILL || recorder=
mv perf.data killed.data

background work_a name:victim cpu:0 fifo:5 tick:100000
watch --comm victim --threshold 100ms --before 200ms --after 150ms -F 49
work_b name:burst cpu:0 sleep:300 fifo:10 burn:200
await_line log ^Saved; fetch $metrics >metrics.txt; stop
mv incidents/*.json incident.json; mv incidents/* incident.data

perfweave doctor --json >doctor.json
perfweave latency --csv -i recording.data | head -1 >columns.csv
while read -r command; do
    printf '%s\t' "$command"; perfweave $command --json | sed 's/^ *//' | tr -d '\n'; echo
done >reports.tsv <<'END'
check -i recording.data
check -i killed.data
latency -i recording.data
latency -i recording.data --by process
latency -i recording.data --by cgroup
latency -i recording.data --by cpu
latency -i killed.data
explain -i recording.data
explain -i recording.data --blocked --comm victim
explain -i incident.data --comm victim
END
for command in '' record watch latency explain export check repair doctor completions; do
    echo '$' perfweave $command --help; perfweave $command --help
done >help.txt
