//! Recordings. The pipeline puts events in order and repairs them, and the rest writes and reads perf.data.

pub mod check;
pub mod pipeline;
pub mod read;
pub mod repair;
pub mod write;
