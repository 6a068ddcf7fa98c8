//! Finds the periodic threads that missed their periods.
//!
//! No event says that a thread has a deadline, so the evidence is in how the thread sleeps. A thread that keeps a period
//! wakes on a grid: the longer a cycle takes, the shorter the *rest* that follows. A thread that merely pauses between
//! jobs rests equally long each time, and its wake-ups shift. Housekeeping can keep a grid too, but does almost no work
//! on it, or does it among other work, and has no real-time policy.
//!
//! `rests.rs` picks the blocks that could be rests, `grid.rs` finds the period in a batch of them, and `cycles.rs`
//! counts the cycles and judges the thread.

mod cycles;
mod finder;
mod grid;
mod rests;
#[cfg(test)]
mod tests;

pub use cycles::Overruns;
pub use finder::OverrunFinder;
