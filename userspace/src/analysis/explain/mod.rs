//! `perfweave explain`: the worst delays, or a span of one thread's time, each split into parts that add up to it.
//!
//! A first pass finds the subjects. Each step back along their chains of wakers then revisits the few parts of the file
//! that the step concerns, for all subjects together. A last pass over the samples finds the stacks.

mod breakdown;
mod complete;
pub mod frames;
pub mod parts;
mod report;
mod request_waits;
mod span;
mod span_index;
mod stacks;
mod worst;

pub use complete::complete;
pub use frames::StackFrame;
pub use parts::{ExplainedDelay, Part, Reach, RequestWait, Subject};
pub use report::Explanation;
pub use worst::{Blocks, Query, WorstDelays};
