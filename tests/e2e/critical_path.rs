//! The critical paths of commands on a real kernel.

use serde_json::Value;

use crate::support::{Run, assert_contains, assert_near, number, run};

impl Run {
    pub fn findings_of_kind(&self, kind: &str) -> Vec<Value> {
        let report = self.json("report --top 0");
        let findings = report["findings"].as_array().unwrap().iter();
        findings.filter(|finding| finding["kind"] == kind).cloned().collect()
    }
}

fn serial_steps(command: &str) -> Vec<Value> {
    run(&format!("record -- {command}")).findings_of_kind("serial")
}

#[test]
fn a_sleep_between_two_steps_of_a_script_costs_its_whole_length() {
    let steps =
        serial_steps("sh -c 'work_a fifo:1 burn:30; work_b sleep:300; work_a fifo:1 burn:30'");
    let sleep = steps.iter().find(|step| step["summary"].as_str().unwrap().starts_with("work_b"));
    assert_near("the cost", number(&sleep.unwrap()["lost_ns"]), 300e6, 0.2, 0.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_program_that_runs_again_and_again_is_one_step() {
    let steps = serial_steps("sh -c 'for job in 1 2 3 4 5 6; do work_a fifo:1 burn:100; done'");
    let [step] = &steps[..] else { panic!("{steps:?}") };
    assert_contains(step["summary"].as_str().unwrap(), "6 times");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn one_task_one_cpu_and_a_timed_run_have_no_serial_step() {
    for command in [
        "sh -c 'work_a burn:600; true'",
        "work_a cpu:0 exec:/bin/sh -c 'work_a burn:300; work_b burn:300'",
        "sh -c 'work_a burn:100; work_a await:over & work_b sleep:2000 touch:over; wait'",
    ] {
        assert_eq!(serial_steps(command), [] as [Value; 0], "{command}");
    }
}
