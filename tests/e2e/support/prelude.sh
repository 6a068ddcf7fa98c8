set -e
unset DEBUGINFOD_URLS
children=
cleanup=
trap 'set +e; kill -9 $children 2>/dev/null; wait; eval "$cleanup"' EXIT

# Runs a command in the background, until the script ends at the latest. Its pid is $!.
background() {
    "$@" &
    children="$children $!"
}

# Runs a command that must end with the status $1. `set -e` would ignore `! command`.
exits_with() {
    wanted=$1 status=0
    shift
    "$@" || status=$?
    [ $status = "$wanted" ] || { echo "status $status, not $wanted: $*"; exit 1; }
}

# Waits until a command succeeds, for a minute or more, unless the recorder or a workload fails first.
eventually() {
    tries=0
    until "$@"; do
        [ $((tries += 1)) -lt 2000 ] && [ ! -e failed ] || { echo "never true: $*"; exit 1; }
        [ -z "$recorder" ] || kill -0 "$recorder"
        sleep 0.03
    done
}

await() { eventually [ -e "$1" ]; }

# Waits until a file has a line that matches, or $3 of them.
await_line() { eventually has_lines "$@"; }
has_lines() { [ -e "$1" ] && [ "$(grep -c "$2" "$1")" -ge "${3:-1}" ]; }

# Waits until a process is off its CPU, in an interruptible sleep.
await_sleep() { eventually is_asleep "$1"; }
is_asleep() { grep -q ') S ' "/proc/$1/stat" && grep -qv running "/proc/$1/syscall"; }

record() { perfweave record "$@" 2>>log; }

launch() {
    background perfweave "$@" 2>>log
    recorder=$!
}

# Starts recording. The file appears once capture has begun.
start() {
    rm -f perf.data
    launch record "$@"
    await perf.data
}

# Waits until the recorder has done what follows its start, its scan of /proc included.
settle() { eventually is_resting; }
is_resting() { ! grep -qs '(perfweave-scan)\|) [RD] ' /proc/"$recorder"/task/*/stat; }

# Waits until the recorder has written all that has happened so far.
catch_up() { work_a recorded:perf.data; }

# Whether the build-id cache has a copy of the file.
is_copied() { for copy in .debug/*/*/elf; do cmp -s "$1" "$copy" && return; done; false; }

# Starts watching, with incidents in that folder and metrics at $metrics.
watch() {
    : >log
    launch watch --dir incidents --listen 0 "$@"
    await_line log ^Watching
    metrics=$(sed -n 's/.*metrics are at //p' log)
}

fetch() { busybox wget -qO- "$@"; }

# Waits until the watcher's metric $1, named without its prefix, is $2 or more.
await_metric() { eventually has_reached "$@"; }
has_reached() {
    fetch "$metrics" | awk -v name="perfweave_$1" -v least="$2" '$1 == name && $2 >= least { is = 1 } END { exit !is }'
}

# Waits for the recorder to end, with the status $1 or else 0.
finish() {
    exits_with "${1:-0}" wait "$recorder"
    recorder=
}

stop() {
    kill "-${1:-TERM}" "$recorder"
    if [ "$1" = KILL ]; then finish 137; else finish; fi
}

# Runs perf, which needs tracefs, without leaving that mounted.
peer() { unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec ./perf "$@"' perf "$@"; }

# Lets the rings overflow.
freeze() { kill -STOP "$recorder"; eventually is_frozen; }
is_frozen() { ! grep -qs ') [RSD] ' /proc/"$recorder"/task/*/stat; }
thaw() { kill -CONT "$recorder"; catch_up; }

# Makes a cgroup that has the cpu controller or the one named $2, and sets $cgroup to its folder.
make_cgroup() {
    root=/sys/fs/cgroup
    [ ! -d "$root/${2:-cpu}" ] || root=$root/${2:-cpu}
    cgroup=$root/$(basename "$HOME")-$1
    mkdir "$cgroup"
    cleanup="rmdir '$cgroup'/*/ '$cgroup' 2>/dev/null; $cleanup"
}

in_cgroup() { sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$@"; }

# Notes how many milliseconds the hypervisor has taken from the CPUs.
note_steal() { awk '/^cpu / { print $9 * 10 }' /proc/stat >>stolen_ms; }

# Lays out a pod as the kubelet does: namespace $1, name $2, one container $3, and the CPU weight $4. Sets
# $pod and $container to their cgroups' folders. `on_node` runs a command that sees its logs' names.
make_pod() {
    [ -n "$pods" ] || { make_cgroup pods; pods=$cgroup; cleanup="rmdir '$pods'/*/*/; $cleanup"; }
    uid=$(cat /proc/sys/kernel/random/uuid) id=$(echo "$uid" | sha256sum | cut -c-64)
    pod=$pods/pod$uid container=$pods/pod$uid/$id
    mkdir -p "$container" "logs/pods/$1_$2_$uid" logs/containers
    if [ -e "$pod/cpu.shares" ]; then
        echo "$4" >"$pod/cpu.shares"
    else
        for parent in "$pods" "$pod"; do echo +cpu >"$parent/cgroup.subtree_control"; done
        echo "$4" >"$pod/cpu.weight"
    fi
    ln -s "/var/log/pods/$1_$2_$uid/$3/0.log" "logs/containers/$2_$1_$3-$id.log"
}
on_node() { exec unshare -m sh -c 'mkdir -p /var/log; mount --bind logs /var/log; exec "$@"' sh "$@"; }

# Gives the cgroup at $1 a quota of $2 microseconds in each 100 ms.
set_quota() { echo "$2" >"$1/$([ -e "$1/cpu.max" ] && echo cpu.max || echo cpu.cfs_quota_us)"; }

# Starts ./prometheus on the quoted addresses in $1, and sets $query to where it answers.
start_prometheus() {
    echo "scrape_configs: [{job_name: fleet, scrape_interval: 500ms, static_configs: [{targets: [$1]}]}]" >prometheus.yml
    background ./prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:0 \
        --scrape.discovery-reload-interval=100ms 2>prometheus.log
    await_line prometheus.log 'ready to receive'; await_line prometheus.log 'Listening on.*address='
    query="http://$(sed -n 's/.*Listening on.*address=//p' prometheus.log)/api/v1/query"
}
