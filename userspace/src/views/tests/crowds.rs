//! Tests in which hundreds of threads take turns on one CPU, so that each wait spans too many turns to list.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::US;
use crate::analysis::Filter;
use crate::analysis::blame::{BlameReport, Counted};
use crate::analysis::explain::{Blocks, Explanation, Query};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::LatencyReport;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{Fact, TaskFacts};
use crate::events::{Body, Change, Event, Switch, TaskState};
use crate::fuzzing::{no_symbols, open};
use crate::testing;
use crate::timeline::replay::Replay;
use crate::timeline::{CauseName, describe};
use crate::views::export::parquet;

/// This thread gets a turn after every three turns of the others.
const HOG: u32 = 9;
const FIRST_TID: u32 = 1000;
const TURN_NS: u64 = 10 * US;
const ROUNDS: usize = 4;

/// A function that gives the pid, the name and the cgroup id for a tid.
type Identity = fn(u32) -> (u32, String, u64);

/// Makes a third of the threads a pool in one process, and the rest processes of one name in another cgroup.
fn pool_and_builds(tid: u32) -> (u32, String, u64) {
    match tid {
        HOG => (HOG, "hog".into(), 1),
        _ if tid.is_multiple_of(3) => (500, "pool".into(), 2),
        _ => (tid, "cc".into(), 3),
    }
}

struct Crowd {
    /// The tid that has each turn. Turn N lasts from `(N + 1) * TURN_NS` until the next turn.
    turns: Vec<u32>,
    file: std::fs::File,
}

impl Crowd {
    fn new(threads: u32, identity: Identity) -> Self {
        let tids = Vec::from_iter(FIRST_TID..FIRST_TID + threads);
        let turns = tids
            .chunks(3)
            .flat_map(|three| [three, &[HOG]].concat())
            .collect::<Vec<_>>()
            .repeat(ROUNDS);
        let (mut events, task) = (Vec::new(), |tid| TaskId { pid: identity(tid).0, tid });
        for &tid in tids.iter().chain(&[HOG]) {
            let (_, name, cgroup_id) = identity(tid);
            let bodies = [
                Body::Fact(Fact::Cgroup(
                    testing::cgroup(cgroup_id, &format!("/{cgroup_id}")).into(),
                )),
                Body::Change(Change::Comm {
                    task: task(tid),
                    comm: Comm::new(name.as_bytes()),
                    is_exec: false,
                }),
                Body::Fact(Fact::Task(Arc::new(TaskFacts {
                    tid,
                    policy: 0,
                    cgroup_id,
                    affinity: None,
                }))),
            ];
            events.extend(bodies.map(|body| Event { time_ns: 1, cpu: 0, body }));
        }
        let leaving = [TaskId::IDLE].into_iter().chain(turns.iter().map(|&tid| task(tid)));
        for ((number, prev), &next_tid) in (1..).zip(leaving).zip(&turns) {
            let body = Body::Switch(Switch::plain(prev, TaskState::RUNNABLE, next_tid));
            events.push(Event { time_ns: number * TURN_NS, cpu: 0, body });
        }
        Self { file: testing::recording_of(&events, (turns.len() as u64 + 1) * TURN_NS), turns }
    }

    /// Returns how long the thread waited in `window` behind the threads of each group. The thread's waiting begins
    /// only after its first turn.
    fn true_waits<K: Ord>(
        &self,
        tid: u32,
        window: &Range<u64>,
        group: impl Fn(u32) -> K,
    ) -> BTreeMap<K, u64> {
        let mut waits = BTreeMap::new();
        let later = (1..).zip(&self.turns).skip_while(|(_, holder)| **holder != tid);
        for (number, &holder) in later.filter(|(_, holder)| **holder != tid) {
            let ns = ((number + 1) * TURN_NS)
                .min(window.end)
                .saturating_sub((number * TURN_NS).max(window.start));
            *waits.entry(group(holder)).or_default() += ns;
        }
        waits
    }

    fn blamed(&self, grouping: Grouping, filter: &Filter) -> BTreeMap<String, u64> {
        let file = open(&self.file).unwrap().opened();
        let victim =
            BlameReport::read(&file, grouping, filter, Counted::Waits).unwrap().victims.remove(0);
        let mut blamed = BTreeMap::new();
        for edge in &victim.edges {
            let name =
                crate::views::text::rows::group(grouping, &edge.culprit.as_ref().unwrap().1, 0);
            *blamed.entry(name).or_default() += edge.ns;
        }
        blamed
    }
}

#[test]
fn a_crowd_is_blamed_exactly_by_name_and_cgroup_in_any_window_and_its_hog_is_named() {
    let (crowd, tid) = (Crowd::new(600, pool_and_builds), FIRST_TID + 300);
    for window in [0..u64::MAX, 9_876_543..20_000_001] {
        let filter = Filter { tids: vec![tid], window: window.clone(), ..Filter::default() };
        assert_eq!(
            crowd.blamed(Grouping::Comm, &filter),
            crowd.true_waits(tid, &window, |of| pool_and_builds(of).1)
        );
        let by_cgroup = crowd.true_waits(tid, &window, |of| format!("/{}", pool_and_builds(of).2));
        assert_eq!(crowd.blamed(Grouping::Cgroup, &filter), by_cgroup);
        assert_eq!(crowd.blamed(Grouping::Thread, &filter)["hog/9"], by_cgroup["/1"]);
    }

    let filter = Filter { tids: vec![tid], ..Filter::default() };
    let query = Query { filter, worst: 1, per_thread: None, blocks: Blocks::None };
    let explanation =
        Explanation::read(&Replay::new(&open(&crowd.file).unwrap()), &query, &mut no_symbols())
            .unwrap();
    let parts = explanation.delays[0]
        .parts
        .iter()
        .map(|part| (describe::thread(part.thread().unwrap()), part.ns / TURN_NS));
    let expected =
        [("several cc tasks", 399), ("hog/9", 200), ("several pool threads of process 500", 200)];
    assert_eq!(Vec::from_iter(parts), expected.map(|(name, turns)| (name.to_owned(), turns)));
}

#[test]
fn totals_stay_exact_when_no_two_tasks_have_anything_in_common() {
    let crowd = Crowd::new(300, |tid| (tid, format!("t{tid}"), tid.into()));
    let (file, filter) = (open(&crowd.file).unwrap().opened(), Filter::default());
    let rows = LatencyReport::read(&file, Grouping::Thread, &filter, false).unwrap().rows;
    assert_eq!(rows.len(), 301);
    for row in rows {
        let wait_ns = crowd.true_waits(row.thread.tid, &filter.window, |_| ()).into_values().sum();
        assert_eq!(Vec::from_iter(row.by_cause_ns()), [(CauseName::Task, wait_ns)]);
    }
}

#[test]
fn the_number_of_segments_grows_with_the_events_and_not_with_their_square() {
    let rows = |threads| {
        let file = open(&Crowd::new(threads, pool_and_builds).file).unwrap();
        parquet::rows(&Replay::new(&file), &Filter::default()).len()
    };
    // Listing every turn would take 16 times as many rows for four times as many threads.
    assert!(rows(1200) < 5 * rows(300), "{} and {}", rows(1200), rows(300));
}
