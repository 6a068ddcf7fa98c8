//! Tests of the data of the HTML report.

use perfweave_abi::block::kind;
use serde_json::{Value, json};

use super::sockets::CALLS;
use super::stalls::MUTEX;
use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, US, VICTIM, a_wait_behind_two_tasks, victim};
use crate::analysis::Filter;
use crate::events::{BlockClass, Context, TaskState};
use crate::fuzzing::{no_symbols, open};
use crate::testing::{export_options, page_data};
use crate::timeline::replay::Replay;
use crate::views::export::Format;
use crate::views::html;

impl Trace {
    fn page(&mut self, filter: &Filter) -> Value {
        self.events.sort_by_key(|event| event.time_ns);
        let (memory, mut page) = (self.file(), Vec::new());
        let file = open(&memory).unwrap();
        let (options, mut replay) =
            (export_options(&file, Format::Html, filter), Replay::new(&file));
        replay.follows_sockets = true;
        html::write(&options, &replay, &mut no_symbols(), &mut page).unwrap();
        page_data(str::from_utf8(&page).unwrap())
    }
}

fn all(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Returns the microseconds at which a slice begins and ends.
fn span_us(slice: &Value) -> String {
    let [start, length] = [0, 1].map(|at| slice[at].as_i64().unwrap() / US as i64);
    format!("{start}..{}", start + length)
}

/// Returns a line for each step of an example, indented by its depth, with its tone and its slices.
fn waterfall(example: &Value) -> Vec<String> {
    let line = |step: &Value| {
        let spans = Vec::from_iter(all(&step["slices"]).map(span_us)).join(" ");
        let indent = " ".repeat(step["depth"].as_u64().unwrap() as usize);
        format!("{indent}{} {spans}", step["tone"].as_str().unwrap())
    };
    all(&example["steps"]).map(line).collect()
}

/// Returns the name and the span of each slice of a lane.
fn lane(page: &Value, lane: &Value) -> Vec<String> {
    let name = |slice: &Value| page["names"][slice[2].as_u64().unwrap() as usize][0].as_str();
    all(&lane["slices"])
        .map(|slice| format!("{} {}", name(slice).unwrap(), span_us(slice)))
        .collect()
}

#[test]
fn a_request_is_its_queueing_its_work_and_its_call_with_the_callee_inside() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.start(500..1000, VICTIM, 1, "GET /cart");
    trace.start(1400..1400, VICTIM, CALLS, "select ?").key = 77;
    trace.pause(1400..4990, kind::SOCKET);
    trace.start(1400..2000, HOLDER, 2, "select ?").key = 77;
    trace.answer(5000, HOLDER, 2);
    trace.reply(5000..5000, VICTIM, CALLS);
    trace.answer(5500, VICTIM, 1);
    let page = trace.page(&Filter::default());
    let example = all(&page["examples"]).find(|it| it["title"] == "GET /cart").unwrap();
    assert_eq!(
        waterfall(example),
        [
            "whole 0..5000",
            " queue 0..500",
            "  run 0..500",
            " run 500..900 4500..5000",
            " call 900..4490",
            "  whole 900..4500",
            "   queue 900..1500",
            "    run 900..1500",
            "   run 1500..4500"
        ]
    );
    assert_eq!(page["requests"]["groups"][1]["example"], example["id"]);
}

#[test]
fn interrupts_do_not_cut_a_wait_and_its_parts_are_at_their_own_times() {
    let page = a_wait_behind_two_tasks().page(&victim());
    let example = &page["examples"][0];
    assert_eq!(
        waterfall(example),
        [
            "whole 0..3000",
            " wait 10..2000",
            " wait 400..500",
            " wait 700..1000",
            " wait 2000..3000"
        ]
    );
    assert_eq!(example["steps"][1]["slices"][0][3], json!({ "merged": { "wait": 1590 * US } }));
    assert!(
        lane(&page, &example["threads"][0])
            .contains(&"waiting: hog/2 (real-time 10) and others 0..3000".to_owned())
    );
}

#[test]
fn a_slice_that_reaches_beyond_the_picture_is_whole_or_says_that_it_is_not() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.switch(200, 0, ASLEEP, HOG);
    trace.wake(5000, 0, VICTIM, Context::Timer);
    trace.switch(5500, 0, ASLEEP, VICTIM);
    let page = trace.page(&victim());
    let example = &page["examples"][0];
    assert_eq!(example["window"], json!([-500_000, 1_000_000]));
    let (own, slices) = (&example["threads"][0], &example["threads"][0]["slices"]);
    assert!(lane(&page, own)[0].ends_with(" -4800..0") && slices[0][3].is_null());
    assert_eq!(all(slices).last().unwrap()[3], json!({ "is_partial": true }));
}

#[test]
fn a_stall_is_in_the_threads_and_on_its_own_row_of_the_heat_map_without_being_asked_for() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.switch(1000, 0, ASLEEP, IDLE).block_class = BlockClass(MUTEX);
    trace.wake(8000, 1, VICTIM, Context::Task);
    trace.switch(8100, 0, TaskState::RUNNABLE, VICTIM);
    let page = trace.page(&victim());
    assert_eq!(page["subject"]["filter"], " --comm victim");
    assert_eq!(page["threads"]["rows"][0]["stalled_ns"], 7000 * US);
    let heat = all(&page["heat"]).find(|heat| heat["kind"] == "stall").unwrap();
    let (cell, row) = (&heat["cells"][0], heat["cells"][0][1].as_u64().unwrap() as usize);
    assert_eq!([&heat["bounds_ns"][row - 1], &heat["bounds_ns"][row]], [5_623_413, 10_000_000]);
    assert_eq!(
        (&cell[4], &page["examples"][0]["kind"]),
        (&page["examples"][0]["id"], &json!("stall"))
    );
}

#[test]
fn each_label_leads_to_its_slowest_request_though_others_are_slower() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    for id in 1..=20 {
        let start_us = u64::from(id) * 400;
        trace.start(start_us..start_us, VICTIM, id, if id > 2 { "GET /slow" } else { "GET /fast" });
        trace.answer(start_us + u64::from(id) * 10, VICTIM, id);
    }
    let page = trace.page(&Filter::default());
    let fast = all(&page["requests"]["groups"]).find(|it| it["name"] == "GET /fast").unwrap();
    let example = all(&page["examples"]).find(|it| it["id"] == fast["example"]).unwrap();
    assert_eq!(example["duration_ns"], 20 * US);
}
