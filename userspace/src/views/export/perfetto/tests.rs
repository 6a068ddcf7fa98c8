//! Tests that the CPU tracks of a Perfetto trace agree with `latency`.

use std::collections::BTreeMap;

use proptest::prelude::{any, prop, proptest};
use proptest::test_runner::Config;
use prost::Message;

use super::proto::Packet;
use crate::analysis::Filter;
use crate::analysis::groups::Grouping;
use crate::analysis::latency::LatencyReport;
use crate::analysis::profiles::ProfileKind;
use crate::fuzzing::{no_symbols, open};
use crate::testing::{recording_of, seeded};
use crate::timeline::simulation::{ACTIONS, CPUS, STEP_NS, Scheduler, THREADS};
use crate::views::export;
use crate::views::export::{ExportOptions, Format};

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

/// Returns how long each thread is shown on the CPUs' tracks, keyed by tid.
fn shown_ns(trace: &[u8]) -> BTreeMap<u32, u64> {
    let (mut holders, mut shown_ns) = (BTreeMap::new(), BTreeMap::new());
    for bundle in Trace::decode(trace).unwrap().packets.into_iter().filter_map(|it| it.ftrace) {
        for event in bundle.events {
            let Some(switch) = event.switch else { continue };
            if let Some((tid, since_ns)) =
                holders.insert(bundle.cpu, (switch.next_tid, event.time_ns))
            {
                assert_eq!(switch.prev_tid, tid);
                *shown_ns.entry(tid).or_default() += event.time_ns - since_ns;
            }
        }
    }
    shown_ns
}

proptest! {
    #![proptest_config(Config { cases: 64, ..seeded() })]

    #[test]
    fn the_tracks_have_latencys_run_time_where_switches_are_missing(
        steps in prop::collection::vec((0..ACTIONS, 0..CPUS, 1..=THREADS, 0..60), 20..150),
        has_counts in any::<bool>(),
    ) {
        let mut scheduler = Scheduler { has_unreported_switches: true, has_counts, ..Scheduler::default() };
        scheduler.show_idle_cpus();
        for (action, cpu, tid, roll) in steps {
            scheduler.step((action, cpu, tid, if roll == 0 { 3 } else { 0 }));
        }
        // A file takes a time of zero to mean that there is no time, so every event is shifted by 1 ns.
        scheduler.events.iter_mut().for_each(|event| event.time_ns += 1);
        let memory = recording_of(&scheduler.events, scheduler.truth.len() as u64 * STEP_NS + 1);
        let (file, filter, mut trace) = (open(&memory).unwrap(), Filter::default(), Vec::new());
        let rows = LatencyReport::read(&file.opened(), Grouping::Thread, &filter, false).unwrap().rows;
        let request = ExportOptions { table: Default::default(), shows_blocks: false, closing_notes: &[], file: &file, format: Format::Perfetto, profile: ProfileKind::Wait, event_name: None, filter };
        let mut symbols = no_symbols();
        export::write(&request, &mut symbols, &mut trace).unwrap();
        let shown_ns = shown_ns(&trace);
        for row in rows {
            // A run with no known length is drawn 1 ns long, so both times are rounded to the simulation's steps.
            let steps = |ns: u64| (ns + STEP_NS / 2) / STEP_NS;
            let shown_ns = shown_ns.get(&row.thread.tid).copied().unwrap_or(0);
            assert_eq!(steps(shown_ns), steps(row.run_ns), "thread {}", row.thread.tid);
        }
    }
}
