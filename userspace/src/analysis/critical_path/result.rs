//! The critical path as data, and the rule for which of its steps are a problem.

use std::cmp::Reverse;

use super::path::{Path, Step};
use crate::timeline::Activity;

/// A step is a problem only if it cost this much, and if its serial time is the path's length divided by
/// [`STEP_DIVISOR`] or more. Waits for a CPU count toward neither.
const LEAST_LOST_NS: u64 = 100_000_000;
const STEP_DIVISOR: u64 = 10;
/// A command has only one task if all else took less than this, or less than the path's length divided by
/// [`OTHER_WORK_DIVISOR`].
const LEAST_OTHER_WORK_NS: u64 = 20_000_000;
const OTHER_WORK_DIVISOR: u64 = 200;

#[derive(Clone, Debug)]
pub struct CriticalPath {
    /// The time from the command's exec to its exit, as far as the filter admits it.
    pub length_ns: u64,
    pub shape: Shape,
    /// Whether the command is a job that could use all of the machine's CPUs, and on average had work for three
    /// quarters of them.
    pub fills_machine: bool,
    /// The programs on the path, the costliest first.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The command is several tasks, and ended because they were done.
    Job,
    /// One thread did all that the command did, so the recording shows nothing that could have run beside it.
    OneTask,
    /// The command served requests, waited for input, or ran for a set time. Its work did not decide when it ended.
    Service,
}

/// What all of the command's threads did, on the path or off it.
#[derive(Default)]
pub struct Work {
    pub ran_ns: u64,
    pub busiest_thread_ns: u64,
    /// The time from the first request that the command served to the last.
    pub serving_ns: u64,
}

impl CriticalPath {
    pub(super) fn new(path: Path, work: &Work, machine_cpus: u32) -> Self {
        let Path { length_ns, standby_ns, .. } = path;
        let mut steps = path.into_steps();
        steps.sort_by_key(|step| (Reverse(step.lost_ns), Reverse(step.on_path_ns), step.program));
        let other_steps_ns = steps.iter().skip(1).map(Step::own_serial_ns).sum();
        let other_work_ns = (work.ran_ns - work.busiest_thread_ns).max(other_steps_ns);
        let shape = if standby_ns.max(work.serving_ns) > length_ns / 2 {
            Shape::Service
        } else if other_work_ns < LEAST_OTHER_WORK_NS.max(length_ns / OTHER_WORK_DIVISOR) {
            Shape::OneTask
        } else {
            Shape::Job
        };
        let fills_machine = shape == Shape::Job
            && steps.iter().all(|step| step.cpus == machine_cpus)
            && steps.iter().map(Step::spare_ns).sum::<u64>() <= length_ns / 4;
        Self { length_ns, shape, fills_machine, steps }
    }

    /// Returns the steps that deserve a finding, the costliest first.
    pub fn serial_steps(&self) -> impl Iterator<Item = &Step> {
        let waiting_ns: u64 =
            self.steps.iter().map(|step| step.activity_ns(Activity::Waiting)).sum();
        self.steps.iter().filter(move |step| {
            self.shape == Shape::Job
                && step.lost_ns >= LEAST_LOST_NS
                && step.own_serial_ns() >= (self.length_ns - waiting_ns) / STEP_DIVISOR
                && step.main_activity() != Activity::Unknown
        })
    }
}

impl Step {
    fn spare_ns(&self) -> u64 {
        (self.spare_cpus() / f64::from(self.cpus) * self.serial_ns as f64) as u64
    }

    fn own_serial_ns(&self) -> u64 {
        self.serial_ns - self.activity_ns(Activity::Waiting)
    }
}
