//! Tests of findings in text and in JSON, and of the advice about known servers.

use perfweave_abi::block::kind;

use super::{HOG, Trace, US, VICTIM};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::LatencyReport;
use crate::events::{Context, TaskState};
use crate::fuzzing::open;
use crate::timeline::replay::Replay;
use crate::views::json;
use crate::views::text::delay_tree;

#[test]
fn a_known_lock_has_the_same_name_in_text_in_the_finding_and_in_json() {
    let mut trace = Trace::of_two();
    trace.show_lock(2000, VICTIM, "XactLockTableWait");
    trace.block(0, 1000..9000, kind::POLL, Context::Task);
    let stall = trace.victims_delays(true).remove(0);
    let clause = "blocked on a row lock of PostgreSQL, woken by holder/3";
    assert_eq!(
        delay_tree::lines(&stall, Default::default(), Default::default())[1],
        format!("  8.00 ms  {clause}")
    );
    let json = serde_json::to_value(json::explain::delay(&stall, None)).unwrap();
    let lock = serde_json::json!({"software": "PostgreSQL", "name": "row_lock", "description": "a row lock of PostgreSQL"});
    let summary = "holder/3 ran for 8.00 ms, and held up victim/1 (real-time 20), which was blocked on a row lock of PostgreSQL for 8.01 ms";
    assert_eq!(
        json["finding"],
        serde_json::json!({"kind": "lock", "summary": summary, "lost_ns": 8010 * US, "known_wait": lock})
    );
    assert_eq!(json["parts"][0]["known_wait"], lock);
}

#[test]
fn a_server_is_known_only_if_the_recording_has_a_thread_of_it() {
    for (name, expected) in
        [("nginx", vec![]), ("postgres", vec!["PostgreSQL"]), ("redis-server", vec!["Redis"])]
    {
        let mut trace = Trace::of_two();
        trace.rename(500, VICTIM, name);
        trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
        let file = open(&trace.file()).unwrap();
        let unindexed =
            LatencyReport::read(&file.opened(), Grouping::Thread, &Default::default(), true)
                .unwrap();
        for coverage in [unindexed.coverage, Replay::new(&file).coverage] {
            assert_eq!(
                Vec::from_iter(coverage.servers.iter().map(|server| server.title)),
                expected
            );
        }
    }
}
