//! Tests that the text of the reports says each thing once, and leaves out what does not matter.

use std::path::Path;

use perfweave_abi::block::{kind, purpose};

use super::stalls::{CONDITION, MUTEX};
use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, US, VICTIM, a_wait_behind_two_tasks, victim};
use crate::analysis::Filter;
use crate::analysis::explain::{Blocks, ExplainedDelay, Subject};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::LatencyReport;
use crate::events::name_pattern::CommPattern;
use crate::events::{BlockClass, Context, TaskState};
use crate::fuzzing::open;
use crate::recording::read::Coverage;
use crate::timeline::Cut;
use crate::views::json;
use crate::views::text::delay_tree::{Style, trees};
use crate::views::text::{latency, not_shown};

fn text_of(delays: &[ExplainedDelay], columns: Option<usize>) -> Vec<String> {
    trees(delays, Coverage::OF_PROBES, Style { depth: None, columns }).paragraphs.concat()
}

impl Trace {
    fn latency_report(&self, filter: &Filter) -> LatencyReport {
        let file = self.file();
        LatencyReport::read(&open(&file).unwrap().opened(), Grouping::Thread, filter, false)
            .unwrap()
    }

    fn latency_text(&self, filter: &Filter, top: usize) -> String {
        let layout = latency::Layout { top, is_wide: false, has_histogram: false };
        let (mut out, input) = (Vec::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
        latency::print(&mut out, &self.latency_report(filter), &layout, filter, input).unwrap();
        console::strip_ansi_codes(str::from_utf8(&out).unwrap()).into_owned()
    }
}

#[test]
fn a_part_under_a_hundredth_of_its_delay_gets_no_line() {
    assert_eq!(
        text_of(&a_wait_behind_two_tasks().victims_delays(false), None)[1..],
        [
            "  1.59 ms  on CPU 0 behind hog/2 (real-time 10)",
            "  1.00 ms  on CPU 0 behind holder/3",
            "  0.30 ms  on CPU 0 behind softirq device",
            "  0.10 ms  on CPU 0 behind irq device",
            "  Note: CPU 1 was idle for 2.99 ms; this file does not show affinity",
        ]
    );
}

/// Two requests queue behind one that sleeps in its handler.
fn a_queue(labels: [&str; 2]) -> Vec<ExplainedDelay> {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(1000..1000, VICTIM, 1, "GET /slow");
    trace.pause(1010..6090, kind::TIMER | purpose::IDLE);
    trace.answer(6110, VICTIM, 1);
    for (id, arrival_us, read_us, label) in [(2, 2000, 6120, labels[0]), (3, 3000, 6140, labels[1])]
    {
        trace.start(arrival_us..read_us, VICTIM, id, label);
        trace.answer(read_us + 10, VICTIM, id);
    }
    trace.served().worst
}

#[test]
fn requests_with_one_story_are_listed_below_the_first() {
    assert_eq!(
        text_of(&a_queue(["GET /a", "GET /a"])[1..], None),
        [
            "victim/1 (real-time 20) took 4.13 ms at 0.002000 on 192.0.2.1:80: GET /a",
            "  4.12 ms  queued for victim/1, behind a request that had it for 5.11 ms: GET /slow",
            "    4.09 ms  victim/1 slept on a timer",
            "  1 more like this:",
            "    victim/1 (real-time 20) took 3.15 ms at 0.003000 on 192.0.2.1:80: GET /a",
        ]
    );
    assert!(!text_of(&a_queue(["GET /a", "GET /b"]), None).concat().contains("like this"));
}

#[test]
fn a_line_that_is_too_long_goes_on_below_and_loses_nothing() {
    let delays = a_queue([&"GET /a long label ".repeat(9), &"x".repeat(150)]);
    let (fitted, whole) = (text_of(&delays, Some(60)), text_of(&delays, None));
    assert!(fitted.iter().all(|line| line.chars().count() <= 60), "{fitted:#?}");
    assert_eq!(fitted.concat().replace(' ', ""), whole.concat().replace(' ', ""));
}

#[test]
fn a_chain_that_an_earlier_delay_has_shown_is_referred_to() {
    let mut trace = Trace::of_two();
    trace.switch(1000, 0, ASLEEP, HOG).block_class = BlockClass(MUTEX);
    trace.block(1, 1100..9000, MUTEX, Context::Task);
    trace.switch(1200, 0, ASLEEP, IDLE);
    trace.wake(8800, 0, HOG, Context::Timer);
    trace.switch(8800, 0, TaskState::RUNNABLE, HOG);
    trace.wake(9100, 1, VICTIM, Context::Task);
    trace.switch(9100, 0, ASLEEP, VICTIM);
    trace.events.sort_by_key(|event| event.time_ns);
    let text = text_of(&trace.explain(Filter::default(), Blocks::Stalls)[..2], None).join("\n");
    assert_eq!(text.matches("hog slept on a timer").count(), 1, "{text}");
    assert!(text.contains("as above for victim/1 at 0.001000"), "{text}");
}

#[test]
fn unknown_time_names_its_threads() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(200, 0, ASLEEP, HOG);
    trace.wake(1000, 0, VICTIM, Context::Task);
    trace.switch_unseen(900..2500, VICTIM);
    let words = trace.latency_text(&victim(), 15).replace('\n', " ");
    assert!(
        words.contains(
            "is unknown, because the kernel reported no events for it: victim/1 (1.50 ms)."
        ),
        "{words}"
    );
    let report = trace.latency_report(&victim());
    let report = serde_json::to_value(json::latency::Report::new(&report)).unwrap();
    let caveats = report["caveats"].as_array().unwrap();
    let unknown = caveats.iter().find(|caveat| caveat["kind"] == "unknown_time").unwrap();
    assert_eq!(
        unknown["threads"],
        serde_json::json!([{"tid": 1, "comm": "victim", "pid": 1, "ns": 1500 * US}])
    );
    let parts = text_of(&trace.victims_delays(true), None).concat();
    assert!(parts.contains("unknown: the recording does not show what hog/2 did"), "{parts}");
}

#[test]
fn a_table_has_no_row_of_zeros_nor_of_the_recorder_nor_a_footer_that_says_all_is_well() {
    let mut trace = a_wait_behind_two_tasks();
    let text = trace.latency_text(&Filter::default(), 15);
    let first_words = Vec::from_iter(text.lines().map(|line| line.split(' ').next().unwrap()));
    assert_eq!(first_words[1..], ["THREAD", "victim/1", "and", "Next:"], "{text}");
    assert!(trace.latency_text(&Filter::default(), 0).contains("\nholder/3 "));
    trace.rename(50, VICTIM, "perfweave-copy");
    trace.events.sort_by_key(|event| event.time_ns);
    assert!(trace.latency_text(&Filter::default(), 15).contains("No thread waited for a CPU."));
}

#[test]
fn a_table_leads_to_report_unless_the_user_has_named_the_threads() {
    let trace = a_wait_behind_two_tasks();
    let next =
        |filter: Filter| trace.latency_text(&filter, 15).split_once("Next: ").unwrap().1.to_owned();
    let whole = next(Filter { cpus: "0".parse().ok(), ..Filter::default() });
    assert!(whole.contains("perfweave report ") && whole.ends_with(" -C 0\n"), "{whole}");
    let named = next(Filter { comms: vec![CommPattern::new(b"*i*,h*")], ..Filter::default() });
    assert!(
        named.contains("perfweave explain ") && named.ends_with(" -t 1 --comm '*i*,h*'\n"),
        "{named}"
    );
}

#[test]
fn blind_spots_take_one_line() {
    let (mut out, coverage) = (Vec::new(), Coverage::default());
    not_shown::print(&mut out, &coverage.blind_spots_for(true), coverage).unwrap();
    let text = String::from_utf8(out).unwrap();
    assert_eq!(text.lines().count(), 1, "{text}");
    assert!(
        text.starts_with("Not shown: CPUs") && text.ends_with(" more. Record with --full.\n"),
        "{text}"
    );
}

#[test]
fn idle_lists_a_block_that_never_ended() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.switch(1000, 0, ASLEEP, IDLE).block_class = BlockClass(CONDITION);
    assert!(trace.explain(Filter::default(), Blocks::Stalls).is_empty());
    let [delay] = &trace.explain(Filter::default(), Blocks::StallsAndIdle)[..] else { panic!() };
    assert_eq!((delay.span.clone(), delay.cut), (1000 * US..10_000 * US, Some(Cut::End)));
    assert_ne!(delay.subject, Subject::Stall);
}

#[test]
fn a_queue_is_a_threads_only_if_another_request_had_that_thread() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(1000..3000, VICTIM, 1, "");
    trace.answer(3010, VICTIM, 1);
    trace.start(4000..5000, VICTIM, 2, "").is_unread = true;
    let text = text_of(&trace.served().worst, None).join("\n");
    assert!(text.contains("6.00 ms  queued, and no thread read it\n"), "{text}");
    assert!(text.contains("2.00 ms  queued until victim/1 took it up\n"), "{text}");
}
