//! Tests of `blame`: victims and culprits, their weights and names, and where chains of stalls end.

use std::sync::Arc;

use perfweave_abi::block::{kind, purpose};
use serde_json::{Value, json};

use super::{ASLEEP, HOG, HOLDER, IDLE, QUOTA, Trace, US, VICTIM, victim};
use crate::analysis::Filter;
use crate::analysis::blame::{BlameReport, Counted};
use crate::analysis::groups::Grouping;
use crate::events::cgroup_pattern::CgroupPattern;
use crate::events::perfweave_events::{CgroupFacts, Fact, TaskFacts};
use crate::events::{BlockClass, Body, Context, Limit, TaskState};
use crate::fuzzing::open;
use crate::testing::cgroup;
use crate::timeline::describe;
use crate::views::text::blame as text;

const MUTEX: u8 = kind::FUTEX | purpose::RESOURCE;
const DISK: u8 = kind::DISK | purpose::RESOURCE;

impl Trace {
    pub(super) fn join(&mut self, time_us: u64, tid: u32, cgroup: CgroupFacts) {
        let facts = TaskFacts { tid, policy: 0, cgroup_id: cgroup.id, affinity: None };
        self.fact(time_us, Fact::Cgroup(Arc::new(cgroup)));
        self.fact(time_us, Fact::Task(Arc::new(facts)));
    }

    /// Puts the events in order, and gives every thread the normal priority.
    pub(super) fn without_priorities(mut self) -> Self {
        self.events.sort_by_key(|event| event.time_ns);
        for event in &mut self.events {
            match &mut event.body {
                Body::Switch(switch) => (switch.prev_prio, switch.next_prio) = (120, 120),
                Body::Enqueue(enqueue) => enqueue.prio = 120,
                _ => {}
            }
        }
        self
    }

    fn blame(&self, grouping: Grouping, filter: &Filter, counted: Counted) -> BlameReport {
        let file = self.file();
        BlameReport::read(&open(&file).unwrap().opened(), grouping, filter, counted).unwrap()
    }
}

/// Returns the facts of a container's cgroup. `names` has the form `NAMESPACE/POD/CONTAINER`.
pub(super) fn container(id: u64, path: &str, weights: &[u32], names: &str) -> CgroupFacts {
    let [namespace, pod, container] =
        names.split('/').map(Vec::from).collect::<Vec<_>>().try_into().unwrap();
    CgroupFacts { weights: weights.into(), namespace, pod, container, ..cgroup(id, path) }
}

fn in_words(report: &BlameReport) -> Vec<String> {
    let reasons = text::reasons(&report.victims[0], report.grouping, 5).into_iter();
    reasons.map(|reason| format!("{} {}", reason.ns / US, reason.in_words())).collect()
}

/// Returns a trace in which the victim waits behind the hog for 3000 µs, is throttled for 2000 µs, and waits for 1000
/// µs behind the holder, which is in the victim's own cgroup.
fn three_reasons() -> Trace {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    let api = |names| CgroupFacts {
        quota_ns: QUOTA.quota_ns,
        period_ns: QUOTA.period_ns,
        ..container(7, "/pods/api/web", &[900, 10, 77], names)
    };
    trace.join(50, VICTIM, api("shop/api-7d9/"));
    trace.join(50, HOLDER, api("shop/api-7d9/"));
    trace.join(50, HOG, container(8, "/pods/reindex/job", &[900, 400, 5], "batch/reindex/job"));
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    trace.switch(4000, 0, ASLEEP, VICTIM);
    trace.fact(4500, Fact::Cgroup(Arc::new(api("shop/api-7d9/web"))));
    trace.switch(5000, 0, TaskState::RUNNABLE, IDLE).limit = Some(Limit::Cgroup);
    trace.switch(7000, 0, TaskState::RUNNABLE, VICTIM);
    trace.switch(8000, 0, TaskState::RUNNABLE, HOLDER);
    trace.switch(9000, 0, ASLEEP, VICTIM);
    trace
}

#[test]
fn a_neighbour_a_quota_and_own_threads_are_told_apart_with_the_weights_where_the_paths_part() {
    let trace = three_reasons().without_priorities();
    let report = trace.blame(Grouping::Cgroup, &Filter::default(), Counted::Waits);
    assert_eq!(
        in_words(&report),
        [
            "3000 batch/reindex/job (weight 400 against 10)",
            "2000 its own quota (20 ms per 100 ms)",
            "1000 its own threads"
        ]
    );
    let edges =
        serde_json::to_value(crate::views::json::blame::Report::new(&report)).unwrap()["edges"]
            .take();
    let web = json!({
        "cgroup": "/pods/api/web", "namespace": "shop", "pod_name": "api-7d9", "container_name": "web", "weight": 77,
    });
    let keys = ["relation", "cause", "victim_weight", "culprit_weight"];
    let outline = |edge: &Value| json!([keys.map(|key| &edge[key]), edge["culprit"]["pod_name"]]);
    assert!(
        edges.as_array().unwrap().iter().all(|edge| edge["victim"] == web),
        "a late name is for the whole row"
    );
    assert_eq!(
        json!(edges.as_array().unwrap().iter().map(outline).collect::<Vec<_>>()),
        json!([
            [["neighbour", "task", 10, 400], "reindex"],
            [["quota", "throttled", null, null], null],
            [["own", "task", null, null], "api-7d9"],
        ])
    );
    let cgroups = vec![CgroupPattern::new(b"shop/api-*", Vec::new())];
    let by_thread =
        trace.blame(Grouping::Thread, &Filter { cgroups, ..Filter::default() }, Counted::Waits);
    assert_eq!(in_words(&by_thread)[0], "3000 hog/2 of batch/reindex/job (weight 400 against 10)");
}

#[test]
fn a_real_time_thread_has_a_priority_and_no_weight() {
    let reasons = in_words(&three_reasons().blame(Grouping::Comm, &victim(), Counted::Waits));
    assert_eq!(reasons[0], "3000 hog (real-time 10 against real-time 20)");
}

#[test]
fn a_unit_is_named_by_its_path_unless_it_is_a_containers_scope() {
    let docker = format!("/system.slice/docker-{}.scope", "ab".repeat(32));
    let paths = [
        "/system.slice/nginx.service",
        "/user.slice/user@1000.service/app.slice/db.service/workers",
        "/system.slice",
        &docker,
    ];
    assert_eq!(
        paths.map(|path| describe::cgroup(Some(&cgroup(1, path)))),
        ["nginx.service", "db.service/workers", "/system.slice", "container abababababab"]
    );
    assert_eq!(cgroup(1, &docker).unit(), None);
}

fn bottlenecks(trace: &Trace, filter: &Filter) -> Vec<(u64, String)> {
    let report = trace.blame(Grouping::Thread, filter, Counted::WaitsAndStalls);
    report.bottlenecks.iter().map(|total| (total.ns / US, text::bottleneck(total))).collect()
}

#[test]
fn a_stall_ends_where_its_wakers_own_stall_of_that_time_does() {
    let mut trace = Trace::of_two();
    trace.block(1, 200..900, DISK, Context::HardIrq);
    trace.block(1, 2000..8000, DISK, Context::HardIrq);
    trace.block(0, 1000..10_000, MUTEX, Context::Task);
    let report = trace.blame(Grouping::Thread, &victim(), Counted::WaitsAndStalls);
    assert_eq!(in_words(&report), ["9000 holder/3 (futex)"]);
    assert_eq!(
        bottlenecks(&trace, &victim()),
        [
            (6000, "disk: 1 waiter, 100% through others such as holder/3".into()),
            (3000, "holder/3: 1 waiter".into())
        ]
    );
    assert_eq!(
        bottlenecks(&trace, &Filter::default())[0],
        (12_700, "disk: 2 waiters, 47% through others such as holder/3".into())
    );
}

#[test]
fn a_waker_with_more_stalls_than_are_kept_apart_is_still_followed() {
    let mut trace = Trace { end_us: 1_000_000, ..Trace::of_two() };
    trace.switch(400_000, 0, ASLEEP, IDLE).block_class = BlockClass(MUTEX);
    // While the victim stalls, and never before, the holder is blocked on disk for 80 µs in every 100 µs.
    for start_us in (400_000..900_000).step_by(100) {
        trace.switch(start_us + 1, 1, ASLEEP, IDLE).block_class = BlockClass(DISK);
        trace.wake(start_us + 81, 1, HOLDER, Context::HardIrq);
        trace.switch(start_us + 82, 1, TaskState::RUNNABLE, HOLDER);
    }
    trace.wake(900_000, 1, VICTIM, Context::Task);
    let found = bottlenecks(&trace, &victim());
    assert_eq!((found[0].0, &found[0].1[..4], found[1].0), (400_000, "disk", 100_000));
}

#[test]
fn a_sidecar_is_no_neighbour_and_one_name_can_be_both_own_and_a_neighbour() {
    let mut trace = three_reasons().without_priorities();
    trace.join(60, HOLDER, container(9, "/pods/api/proxy", &[900, 10, 5], "shop/api-7d9/proxy"));
    trace.rename(70, HOLDER, "hog");
    let trace = trace.without_priorities();
    let report = trace.blame(Grouping::Cgroup, &victim(), Counted::Waits);
    assert_eq!(in_words(&report)[2], "1000 shop/api-7d9/proxy (weight 5 against 77)");
    for report in [report, trace.blame(Grouping::Comm, &victim(), Counted::Waits)] {
        let edges = report.victims[0]
            .edges
            .iter()
            .map(|edge| (edge.ns / US, edge.relation.unwrap().as_str()));
        assert_eq!(Vec::from_iter(edges), [(3000, "neighbour"), (2000, "quota"), (1000, "own")]);
    }
}
