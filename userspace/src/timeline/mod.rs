//! The scheduler model. It takes events in order of time, and gives each thread's timeline of
//! [`Segment`]s to an [`Observer`]. The state, cause and culprit of every moment are decided here,
//! and nowhere else.

mod after_loss;
mod causes;
mod cpu_history;
mod cpu_shares;
mod cpu_turns;
mod crowded_wait;
mod deadlocks;
mod demand;
pub mod describe;
mod disk_uses;
mod enqueues;
mod found_blocks;
mod holders;
mod holdings;
mod idle_cpu;
mod interpreter_locks;
mod interval;
mod loss_spans;
mod memory_pressure;
mod model;
mod observer;
mod open_intervals;
mod open_turns;
mod outlet;
mod real_time_limit;
pub mod replay;
mod request_events;
mod requests;
mod resource;
mod segments;
mod shortages;
#[cfg(test)]
pub mod simulation;
mod sockets;
mod stalls;
mod steal;
mod switches;
#[cfg(test)]
mod tests;
mod thread;
mod thread_state;
mod thread_table;
mod transactions;
mod unreported;

pub use cpu_turns::count_before;
pub use idle_cpu::{Affinity, IdleCpu};
pub use interval::{Delay, Interval, Kind, LongWait, SwitchIn};
pub use model::Model;
pub use observer::{Needs, Observer, ObserverSet};
pub use requests::{
    ACTIVITIES, Activation, Activity, Behind, Call, CallGroup, Doing, OtherRequests, Parking,
    Request, RequestSpan, RequestTime, Server, WaitReason,
};
pub use resource::{DeadlockLink, DiskUser, MemoryLimit, Resource, ResourceDetails, Transaction};
pub use segments::{Block, Cause, CauseName, Cut, Segment, State, Verdict};
pub use thread::Thread;
