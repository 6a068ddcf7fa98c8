//! The scheduler model. It takes events in order of time, and gives each thread's timeline of
//! [`Segment`]s to an [`Observer`]. The state, cause and culprit of every moment are decided here,
//! and nowhere else.

mod after_loss;
mod blocks;
mod causes;
mod cpu_history;
mod crowd;
pub mod describe;
mod disk_uses;
mod idle_cpu;
mod interval;
mod losses;
mod model;
mod observer;
mod open_intervals;
mod outlet;
mod real_time_limit;
pub mod replay;
mod request_events;
mod requests;
mod resources;
mod segments;
mod shares;
#[cfg(test)]
pub mod simulation;
#[cfg(test)]
mod tests;
mod thread_state;
mod thread_table;
mod turns;
mod unreported;
pub mod wait_summary;

pub use idle_cpu::{Affinity, IdleCpu};
pub use interval::{Delay, Interval, Kind, LongWait, SwitchIn};
pub use model::Model;
pub use observer::{Needs, Observer, ObserverSet};
pub use requests::{ACTIVITIES, Activation, Request, RequestSpan, RequestTime};
pub use segments::{
    Block, Cause, CauseName, Cut, DiskUser, Resource, ResourceDetails, Segment, State, Thread,
    Verdict,
};
pub use turns::count_before;
