//! `watch` among Prometheus and systemd, which are the judges.

use std::process::Command;

use serde_json::Value;
use xtask::shell::{Run as _, workspace};
use xtask::tools::packaged;

use crate::support::{Place, Run, assert_contains, metric, run};

const CONTAINER: &str = "3f1c9a7be2d04c58a6b1e9f07d2c4a8b5e6f1029384756abcdef0123456789ab";

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn prometheus_scrapes_two_watchers_and_answers_a_p99_query() {
    let (launcher, root) = packaged("prometheus", "prometheus").unwrap();
    let run = Run::new().with_program("prometheus", &launcher, &root, Place::Anywhere).then(Place::Anywhere, &format!(r#"
        make_cgroup 'odd"\name'; mkdir "$cgroup/docker-{CONTAINER}.scope"
        watch --threshold 1h; first=$metrics; mv log first.log
        watch --threshold 1h
        background work_a name:victim cpu:0 "join:$cgroup/docker-{CONTAINER}.scope" touch:ready $(yes receive:go | head -n 900)
        victim=$!
        await ready
        start_prometheus "$(echo "$first, $metrics" | sed 's,http://\([^/]*\)/metrics,"\1",g')"
        answers() {{ fetch $query --post-data "query=$2" >$1; grep -q '"value"' $1; }}
        eventually answers up 'count(sum_over_time(up[1m]) >= 3) == 2'
        burst_shows() {{
            await_sleep $victim; work_b cpu:0 fifo:10 arrive send:go burn:60
            answers p99 'histogram_quantile(0.99, sum by (le, cgroup) (rate(perfweave_cgroup_wait_seconds_bucket{{container_id="{CONTAINER}"}}[1m]))) > 0.05'
        }}
        eventually burst_shows
        await_sleep $victim; cp /proc/$victim/schedstat .
        fetch $metrics >metrics
        kill -USR2 $recorder; await_line log ^Saved"#));
    let results = |name| {
        serde_json::from_str::<Value>(&run.text(name)).unwrap()["data"]["result"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert_eq!(results("up")[0]["value"][1], "2");
    let [p99] = &results("p99")[..] else { panic!("{}", run.text("p99")) };
    assert_contains(p99["metric"]["cgroup"].as_str().unwrap(), r#"odd"\x5cname/docker-"#);
    let seconds: f64 = p99["value"][1].as_str().unwrap().parse().unwrap();
    // The bucket of a burst begins at 50 ms, and none is more than 2.5 times the one below it.
    let waited_seconds = run.numbers("schedstat")[1] as f64 / 1e9;
    assert!((0.05..2.5 * waited_seconds).contains(&seconds), "{seconds} s of {waited_seconds}");

    let metrics = run.text("metrics");
    assert!(metric(&metrics, r#"wait_cause_seconds_total{cause="task"}"#) >= 0.06);
    assert!(
        metric(&metrics, "cpu_seconds_total") > 0.0
            && metric(&metrics, "resident_memory_bytes") > 1e6
    );
    let incident = &run.timestamped("incidents")[0];
    let table = run.perfweave(&format!("latency --by cgroup --comm victim -i {incident}"));
    assert_contains(&table, &format!("container {CONTAINER:.12} "));
}

#[test]
fn clients_that_stall_or_babble_hold_up_nothing() {
    let run = run(r#"
        watch --threshold 1h --after 0
        port=${metrics##*:}; port=${port%/*}
        mkfifo silence; exec 3<>silence
        for client in $(seq 40); do background sh -c "exec busybox nc 127.0.0.1 $port <silence"; done
        head -c 1000000 /dev/urandom | busybox nc 127.0.0.1 $port >/dev/null || true
        printf 'GET /etc/passwd HTTP/1.1\r\n\r\n' | busybox nc 127.0.0.1 $port >answer
        work_a cpu:0 pingpong:5000
        kill -USR2 $recorder; await_line log ^Saved
        fetch $metrics >metrics
        stop"#);
    let metrics = run.text("metrics");
    assert_contains(&run.text("answer"), "404 Not Found");
    assert_contains(&run.text("log"), "http://127.0.0.1:");
    assert!(
        metric(&metrics, r#"events_total{kind="switch"}"#) > 10_000.0
            && metrics.ends_with("# EOF\n")
    );
    assert_eq!(metric(&metrics, r#"lost_records_total{lane="scheduler"}"#), 0.0);
}

#[test]
fn promtool_accepts_the_alert_rules_and_sees_them_fire() {
    let promtool = packaged("prometheus", "promtool").unwrap().0;
    for arguments in
        [["check", "rules", "packaging/alerts.yml"], ["test", "rules", "tests/alerts.yml"]]
    {
        let printed = Command::new(&promtool).args(arguments).current_dir(workspace()).read();
        assert_contains(&printed.unwrap(), "SUCCESS");
    }
}

#[test]
fn systemd_accepts_the_unit_and_rates_it_safe() {
    let (run, (analyze, root)) = (Run::new(), packaged("systemd", "systemd-analyze").unwrap());
    let unit = std::fs::read_to_string(workspace().join("packaging/perfweave.service")).unwrap();
    let path = run.path("perfweave.service");
    std::fs::write(
        &path,
        unit.replace("=perfweave watch", &format!("={} watch", run.program().display())),
    )
    .unwrap();
    for arguments in
        ["verify --man=no --recursive-errors=no", "security --offline=yes --threshold=30"]
    {
        let mut command = Command::new(&analyze);
        command
            .args(arguments.split(' '))
            .arg(&path)
            .env("SYSTEMD_UNIT_PATH", root.join("usr/lib/systemd/system"));
        let output = command.output().unwrap();
        let [printed, complaints] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            output.status.success() && !complaints.contains("perfweave"),
            "{printed}{complaints}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn under_systemd_the_unit_serves_metrics_and_saves_an_incident_with_symbols() {
    let (run, (_, root)) = (Run::new(), packaged("systemd", "systemd-analyze").unwrap());
    Command::new("cp").arg("-a").arg(root).arg(run.path("root")).run().unwrap();
    std::fs::copy(workspace().join("packaging/perfweave.service"), run.path("unit")).unwrap();
    let run = run.then(Place::Guest, r#"
        cd root
        for folder in bin lib lib64; do [ -e $folder ] || ln -s usr/$folder; done
        mkdir -p proc sys dev run tmp var/tmp etc/systemd/system/perfweave.service.d
        cp $BIN/perfweave $BIN/work_a $BIN/work_b usr/bin; cp ../unit etc/systemd/system/perfweave.service
        printf '[Unit]\nDefaultDependencies=no\n[Service]\nStandardError=append:/log\n' >etc/systemd/system/perfweave.service.d/log.conf
        echo root:x:0:0::/:/bin/sh >etc/passwd; echo root:x:0: >etc/group; echo 0123456789abcdef0123456789abcdef >etc/machine-id
        cd ..
        make_cgroup systemd
        init() { cat $cgroup/init.scope/cgroup.procs; }
        inside() { nsenter -t $(init) -m -p -r "$@"; }
        cleanup="inside /usr/bin/systemctl status perfweave; kill -9 \$(init); eventually grep -q 'populated 0' $cgroup/cgroup.events
            cp -r root/log root/var/lib/private/perfweave/. .; rm -r root; find $cgroup -depth -type d -exec rmdir {} +"
        echo 'mount --bind root root; mount --rbind /sys root/sys; mount -t tmpfs none root/dev
            for node in null zero full urandom random tty ptmx; do cp -a /dev/$node root/dev; done
            mount -t proc proc root/proc
            container=test exec chroot root /usr/lib/systemd/systemd --unit=perfweave.service' >boot
        background in_cgroup $cgroup unshare -pfm sh -e boot
        await_line root/log ^Watching
        background inside /usr/bin/work_a name:victim cpu:0 touch:/ready tick:100000
        await root/ready
        inside /usr/bin/work_b name:hog cpu:0 fifo:10 burn:300
        await_line root/log ^Saved
        TRUTH=/truth inside /usr/bin/work_a jit:map spin:100
        kill -USR2 $(pidof perfweave); await_line root/log ^Saved 2
        fetch http://127.0.0.1:9464/metrics >metrics"#);
    assert_contains(&run.text("log"), "(FIFO 10) (running in burn)");
    assert!(!run.text("log").contains("perfweave: "), "{}", run.text("log"));
    assert!(metric(&run.text("metrics"), "long_waits_total") >= 1.0);
    let samples = run.samples_in("6.1", &run.timestamped("incidents")[0]);
    assert!(samples.iter().any(|sample| sample.comm == "hog" && sample.has_frame("burn")));
    assert!(samples.iter().any(|sample| sample.has_frame("do_idle")), "the kernel has symbols too");
    // The unit has a /tmp of its own, and the JIT's list is in another.
    let paths = run.folded(&format!("-i {}", run.timestamped("incidents")[1]));
    assert!(paths.iter().any(|(path, _)| path.contains(&"spin_mapped".into())), "{paths:?}");
}
