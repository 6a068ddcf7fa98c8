//! The DaemonSet and the dashboard, judged by Kubernetes' schema, an OCI runtime and Prometheus.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use xtask::shell::{Run as _, workspace};
use xtask::{tools, viewers};

use crate::support::pods::TWO_PODS;
use crate::support::{Place, Run, assert_contains, elements};

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn prometheus_answers_each_query_of_the_dashboard() {
    let dashboard = fs::read_to_string(workspace().join("packaging/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let (launcher, root) = tools::packaged("prometheus", "prometheus").unwrap();
    let run = Run::new().with_program("prometheus", &launcher, &root, Place::Anywhere);
    let panels = elements(&dashboard["panels"]);
    for panel in panels {
        // As Grafana fills them in.
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        let query = query.replace("$instance", ".*").replace("$namespace", "(shop|batch)");
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        fs::write(run.path(&format!("{}.query", panel["id"])), format!("query={encoded}")).unwrap();
    }
    let run = run.then(Place::Anywhere, &format!(r#"{TWO_PODS}
        name_api; start_pods
        background on_node perfweave watch --dir incidents --listen 0 --threshold 1h -N 2>log; recorder=$!
        await_line log ^Watching; target=$(sed -n 's,.*http://\(.*\)/metrics,\1,p' log)
        start_prometheus "\"$target\""
        has_answer() {{ fetch $query --post-data "$(cat $1.query)" >$1.json; grep -q "$2" $1.json; }}
        eventually has_answer 1 'victim":"shop'; touch alone; eventually has_answer 3 'victim":"shop'
        for file in *.query; do eventually has_answer ${{file%.*}} '"value"'; done"#));
    for panel in panels {
        let answer: Value =
            serde_json::from_str(&run.text(&format!("{}.json", panel["id"]))).unwrap();
        let labels = panel["targets"][0]["legendFormat"].as_str().unwrap().split("{{").skip(1);
        for label in labels.map(|rest| rest.split_once("}}").unwrap().0) {
            let has_it = |series: &Value| series["metric"][label].is_string();
            assert!(elements(&answer["data"]["result"]).iter().all(has_it), "{label} in {answer}");
        }
    }
    assert_contains(
        &run.text("1.json"),
        r#"{"culprit":"batch/reindex-2xk","victim":"shop/api-7d9"}"#,
    );
}

/// The DaemonSet's pod, once the manifest has passed the strict schema of an old and a new Kubernetes.
fn validated_pod(run: &Run) -> Value {
    let program = "
import copy, json, sys, yaml, kubernetes_validate
documents = list(yaml.safe_load_all(open(sys.argv[1])))
for version in ['1.30', '1.37']:
    for document in documents:
        kubernetes_validate.validate(document, version, strict=True)
misspelt = copy.deepcopy(documents[-1])
misspelt['spec']['template']['spec']['hostPid'] = True
try:
    kubernetes_validate.validate(misspelt, '1.37', strict=True)
except kubernetes_validate.ValidationError:
    print(json.dumps(documents[-1]['spec']['template']['spec']))";
    let manifest = workspace().join("packaging/daemonset.yml");
    run.python(&viewers::kubernetes_validate().unwrap(), program, &[manifest.to_str().unwrap()])
}

/// What a container runtime makes of a seccomp profile: the rules for these capabilities and this processor.
fn seccomp_for(capabilities: &[String]) -> Value {
    let path = tools::seccomp_profile().unwrap();
    let profile: Value = serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    let applies = |rule: &&Value| {
        let list =
            |pointer| rule.pointer(pointer).and_then(Value::as_array).cloned().unwrap_or_default();
        let is_held = |name: &Value| capabilities.iter().any(|held| name == held);
        let processors = list("/includes/arches");
        list("/includes/caps").iter().all(is_held)
            && !list("/excludes/caps").iter().any(is_held)
            && (processors.is_empty()
                || processors.contains(&Place::architecture().debian_name().into()))
    };
    let rules: Vec<_> = elements(&profile["syscalls"]).iter().filter(applies).collect();
    json!({"defaultAction": profile["defaultAction"], "defaultErrnoRet": profile["defaultErrnoRet"], "syscalls": rules})
}

/// An OCI configuration as a kubelet's runtime makes one. The script fills in `@CGROUP@`.
fn container(arguments: Value, uid: &Value, capabilities: &[String], has_host_pid: bool) -> Value {
    let namespaces = ["mount", "network", "ipc", "uts", "cgroup", "pid"];
    let namespaces = namespaces.iter().filter(|&&kind| kind != "pid" || !has_host_pid);
    json!({
        "ociVersion": "1.0.2",
        "hostname": "some-pod",
        "root": {"path": "/image", "readonly": true},
        "process": {
            "args": arguments, "cwd": "/", "user": {"uid": uid, "gid": uid}, "noNewPrivileges": true,
            "env": ["PATH=/usr/bin", "HOME=/var/lib/perfweave", "TMPDIR=/var/lib/perfweave"],
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "rlimits": [{"type": "RLIMIT_MEMLOCK", "hard": 65536, "soft": 65536}],
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
        ],
        "linux": {
            "cgroupsPath": "@CGROUP@",
            "namespaces": namespaces.map(|kind| json!({"type": kind})).collect::<Vec<_>>(),
            "maskedPaths": ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/interrupts", "/sys/firmware"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"],
            "seccomp": seccomp_for(capabilities),
        },
    })
}

fn watcher_of(pod: &Value) -> Value {
    let [watch] = elements(&pod["containers"]) else { panic!("{pod}") };
    let context = &watch["securityContext"];
    assert_eq!(context["capabilities"]["drop"], json!(["ALL"]));
    let added = elements(&context["capabilities"]["add"]).iter();
    let capabilities: Vec<_> =
        added.map(|name| format!("CAP_{}", name.as_str().unwrap())).collect();
    let arguments = [&[json!("perfweave")], elements(&watch["args"])].concat();
    let mut config =
        container(arguments.into(), &context["runAsUser"], &capabilities, pod["hostPID"] == true);
    let mebibytes: u64 =
        watch["resources"]["limits"]["memory"].as_str().unwrap().replace("Mi", "").parse().unwrap();
    config["linux"]["resources"] = json!({"memory": {"limit": mebibytes << 20}});
    let node_name = format!("{}=node-7", watch["env"][0]["name"].as_str().unwrap());
    config["process"]["env"].as_array_mut().unwrap().push(node_name.into());
    for mount in elements(&watch["volumeMounts"]) {
        let volume =
            elements(&pod["volumes"]).iter().find(|of| of["name"] == mount["name"]).unwrap();
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        config["mounts"].as_array_mut().unwrap().push(json!({
            "destination": mount["mountPath"], "type": "bind", "source": volume["hostPath"]["path"], "options": ["rbind", access],
        }));
    }
    config
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn under_an_oci_runtime_the_daemonsets_watcher_names_the_container_that_delays_another() {
    let run = Run::new();
    Command::new("cp")
        .arg("-a")
        .arg(tools::packaged("crun", "crun").unwrap().1)
        .arg(run.path("node"))
        .run()
        .unwrap();
    let workload = |steps: &str| container(steps.split(' ').collect(), &1000.into(), &[], false);
    for (name, config) in [
        ("watch", watcher_of(&validated_pod(&run))),
        ("web", workload("work_a name:api cpu:0 spin:100000")),
        ("job", workload("work_b name:reindex cpu:0 spin:100000")),
    ] {
        fs::write(run.path(&format!("{name}.json")), config.to_string()).unwrap();
    }
    // The runtime starts copies of itself, so it runs in a root of its own libraries.
    let run = run.then(Place::OwnGuest { kernel: "6.12", arguments: "" }, r#"
        for folder in lib lib64; do [ -e node/$folder ] || ln -s usr/$folder node; done
        mkdir -p node/proc node/sys node/dev node/run node/var/log node/var/lib/perfweave node/image/usr/bin logs
        cp $BIN/perfweave $BIN/work_a $BIN/work_b node/image/usr/bin; cp -r /lib* node/image
        echo +memory >/sys/fs/cgroup/cgroup.subtree_control
        mount --bind node node; mount --bind logs node/var/log
        for folder in proc sys dev; do mount --rbind /$folder node/$folder; done
        cleanup='cp -r node/var/lib/perfweave/. .; umount -l node; rm -r node'
        crun() { chroot node /usr/bin/crun "$@"; }
        start_container() {
            make_pod "$@"; mkdir node/$3
            sed "s,@CGROUP@,${container#/sys/fs/cgroup}," $3.json >node/$3/config.json
            crun run --detach --no-pivot --bundle /$3 $3 </dev/null >>log 2>&1
        }
        start_container batch reindex-2xk job 400
        start_container perfweave perfweave-b7x2c watch 100; await_line log ^Watching
        watcher=$(pidof perfweave); grep -E '^(CapEff|Seccomp|NoNewPrivs):' /proc/$watcher/status >privileges
        start_container shop api-7d9 web 10
        await_line log '^Saved.* of shop/api-7d9/web waited'
        has_series() {
            nsenter -t $watcher -n wget -qO- http://127.0.0.1:9464/metrics >metrics
            grep -q '^perfweave_blame_seconds_total.*"web",culprit_.*"job",relation="neighbour"' metrics
        }
        nsenter -t $watcher -n ip link set lo up; eventually has_series
        crun kill watch TERM; await_line log ^Watched
        for name in web job watch; do crun delete --force $name; done"#);
    println!("{}", run.text("log"));
    assert_eq!(run.text("privileges"), "CapEff:\t000000c400080000\nNoNewPrivs:\t1\nSeccomp:\t2\n");
    let incident = &run.timestamped("incidents")[0];
    assert_contains(&run.text("log"), " of batch/reindex-2xk/job (");
    let blame = run.perfweave(&format!("blame --by cgroup -G shop -i {incident}"));
    assert_contains(&blame, "% batch/reindex-2xk/job (weight 400 against 10)");
    assert_contains(
        &run.perf("6.12", &format!("report --header-only -i {incident}")),
        "hostname : node-7",
    );
    assert!(
        run.samples_in("6.1", incident).iter().any(|sample| sample.has_frame("do_idle")),
        "kernel symbols"
    );
}
