//! The scheduler model: follows every thread through running, runnable and blocked, and every CPU
//! through whoever holds it. All reports are made from the intervals that it gives out.
//!
//! ```text
//!            switch-out      waking    enqueued         switch-in
//!  running ──────┤  blocked    ├─ wakeup ─┤  wait           ├────── running
//!                              └──────────── delay ─────────┘
//! ```
//!
//! A thread's intervals follow each other without a hole from when it is first met. One that the
//! events cannot vouch for is `Unknown`: it overlaps a loss, or its ends do not fit together.

mod cpu_history;
pub mod kernel_waits;
mod model;
#[cfg(test)]
mod tests;
mod thread_state;
mod wait_causes;

use std::sync::Arc;

pub use cpu_history::{Cause, Histories, IdleCpu, Segment};
pub use model::Model;

use crate::event::perfweave_events::{CgroupFacts, TaskFacts};
use crate::event::{Context, Event, TaskState};
use crate::format::side_band::Comm;

/// A thread as it was at some moment.
#[derive(Clone, Debug)]
pub struct Thread {
    /// Tells it from others that have had its tid.
    pub serial: u64,
    /// `None` until something says.
    pub pid: Option<u32>,
    pub tid: u32,
    pub comm: Comm,
    /// The kernel's: 0 to 99 for real time, and 120 plus the nice value otherwise.
    pub prio: i16,
    pub facts: Option<Arc<TaskFacts>>,
    pub cgroup: Option<Arc<CgroupFacts>>,
}

pub struct Interval<'a> {
    pub thread: &'a Arc<Thread>,
    pub start_ns: u64,
    pub end_ns: u64,
    pub kind: Kind<'a>,
    pub cut: Option<Cut>,
}

/// Why an interval stops short of its true end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The recording or the thread ended first.
    End,
    /// Its CPU's switches went unreported from there on, and one of them let the thread in.
    BrokenChain,
}

pub enum Kind<'a> {
    Running { cpu: u32 },
    Blocked(Block),
    Delay(Delay<'a>),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub state: TaskState,
    pub is_in_io: bool,
    /// `None` if no wake-up was seen.
    pub wake: Option<Wake>,
}

#[derive(Clone, Debug)]
pub struct Wake {
    pub context: Context,
    /// Present only if a task did the waking itself.
    pub waker: Option<Arc<Thread>>,
}

pub struct Delay<'a> {
    /// False for a thread that was preempted or throttled.
    pub is_woken: bool,
    /// When the wake-up was over and the wait on a run queue began.
    pub queued_ns: u64,
    pub cpu: u32,
    /// They cover the interval exactly, in order.
    pub segments: &'a [Segment],
    pub cpus: &'a Histories,
}

/// A delay by its beginning.
#[derive(Clone)]
pub struct Wait {
    pub thread: Arc<Thread>,
    pub cpu: u32,
    pub since_ns: u64,
}

pub trait Observer {
    fn interval(&mut self, _interval: &Interval) {}

    /// In a replay, each event after the model has had it, with the names that came with it: of a
    /// switch's outgoing task, and of the one that comes in or is placed.
    fn event(&mut self, _event: &Event, _comms: [Option<Comm>; 2]) {}

    /// With the kernel's own count of the wait, where the recording has it.
    fn switch_in(
        &mut self,
        _thread: &Arc<Thread>,
        _cpu: u32,
        _time_ns: u64,
        _kernel_wait_ns: Option<u64>,
    ) {
    }
}
