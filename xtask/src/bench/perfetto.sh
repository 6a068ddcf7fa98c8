# Perfetto's recorder, with the four scheduler events that perfweave probes, streaming to a file.
export PERFETTO_PRODUCER_SOCK_NAME=$PWD/producer PERFETTO_CONSUMER_SOCK_NAME=$PWD/consumer
rm -f producer consumer
traced &
daemons=$!
trap 'kill $daemons 2>/dev/null || true' EXIT
until [ -e consumer ]; do sleep 0.02; done
traced_probes &
daemons="$! $daemons"
cat >config <<'END'
buffers { size_kb: 65536 }
data_sources { config { name: "linux.ftrace" ftrace_config {
  ftrace_events: "sched/sched_switch"
  ftrace_events: "sched/sched_waking"
  ftrace_events: "sched/sched_wakeup_new"
  ftrace_events: "sched/sched_migrate_task"
  compact_sched { enabled: true }
} } }
write_into_file: true
END
perfetto --txt -c config -o out &
session=$!
events=/sys/kernel/tracing/events
until grep -qs 1 $events/sched/sched_switch/enable; do kill -0 $session; sleep 0.05; done
"$@"
awk '/^overrun/ { sum += $2 } END { print sum, "lost" }' $events/../per_cpu/*/stats
kill $session; wait $session
kill $daemons; wait
