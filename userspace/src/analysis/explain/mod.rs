//! `perfweave explain`: the worst delays, or a span of one thread's time, each split into parts that add
//! up to it.
//!
//! Memory stays flat because the file is read again for each step: once to find the delays, once
//! for each step back along their chains of wakers, and once for the stacks. Where very many delays
//! are asked for, that is repeated for each page of them.

mod breakdown;
pub mod delays;
pub mod known_waits;
mod own_time;
pub mod parts;
mod spans;
mod stacks;
mod wakers;
mod worst;

pub use delays::{Delays, explain, requests};
#[cfg(test)]
pub use parts::Subject;
pub use parts::{ExplainedDelay, Part};
pub use worst::{Blocks, Query};
