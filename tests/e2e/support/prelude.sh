set -e
children=
cleanup=
trap 'set +e; kill -9 $children 2>/dev/null; wait; eval "$cleanup"' EXIT

# Runs a command in the background, until the script ends at the latest. Its pid is $!.
background() {
    "$@" &
    children="$children $!"
}

# Waits until a command succeeds, unless the recorder or a workload fails first.
eventually() {
    tries=0
    until "$@"; do
        [ $((tries += 1)) -lt $((PATIENCE * 20)) ] && [ ! -e failed ] || { echo "never true: $*"; exit 1; }
        [ -z "$recorder" ] || kill -0 "$recorder"
        sleep 0.05
    done
}

await() { eventually [ -e "$1" ]; }

record() { perfweave record "$@" 2>>log; }

# Sleeps through most of a recorder's start, since in an emulator each look at it is dear.
launch() {
    background perfweave "$@" 2>>log
    recorder=$!
    sleep $START_SECONDS
}

# Starts recording. The file appears once capture has begun.
start() {
    rm -f perf.data
    launch record "$@"
    await perf.data
}

# Waits until the recorder has done what follows its start, which can keep three CPUs busy.
settle() { eventually is_resting; }
is_resting() { ! grep -qs ') R ' /proc/"$recorder"/task/*/stat; }

# Waits until a file has a line that matches, or $3 of them.
await_line() { eventually has_lines "$@"; }
has_lines() { [ -e "$1" ] && [ "$(grep -c "$2" "$1")" -ge "${3:-1}" ]; }

# Starts watching, with incidents in that folder and metrics at $metrics.
watch() {
    : >log
    launch watch --dir incidents --listen 0 "$@"
    await_line log ^Watching
    metrics=$(sed -n 's/.*metrics are at //p' log)
}

fetch() { busybox wget -qO- "$@"; }

stop() {
    kill "-${1:-TERM}" "$recorder"
    wait "$recorder"
    recorder=
}

# Runs perf, which needs tracefs, without leaving that mounted.
peer() { unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec ./perf "$@"' perf "$@"; }

# Lets the rings overflow.
freeze() { kill -STOP "$recorder"; }
thaw() { kill -CONT "$recorder"; sleep 0.2; }

# Makes a cgroup that has the cpu controller, and sets $cgroup to its folder.
make_cgroup() {
    root=/sys/fs/cgroup
    [ ! -d $root/cpu ] || root=$root/cpu
    cgroup=$root/$(basename "$HOME")-$1
    mkdir "$cgroup"
    cleanup="rmdir '$cgroup'/*/ '$cgroup' 2>/dev/null; $cleanup"
}

in_cgroup() { sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$@"; }
