//! The scheduler model. It takes events in order of time, and gives each thread's [`timeline`] to
//! an [`Observer`]. The state, cause and culprit of every moment are decided here, and nowhere else.

mod causes;
mod cpu_history;
pub mod kernel_waits;
mod model;
mod observer;
#[cfg(test)]
pub mod simulation;
#[cfg(test)]
mod tests;
mod thread_state;
mod thread_table;
mod timeline;

pub use cpu_history::IdleCpu;
pub use model::Model;
pub use observer::{Delay, Interval, Kind, LongWait, Observer, SwitchIn};
pub use timeline::{Cause, CauseName, Cut, Segment, State, Thread};
