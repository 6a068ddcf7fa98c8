//! Expands the woven stream of a live recording into perf.data records.

pub mod catalog;
pub mod destination;
mod expand;
pub mod recording;
mod runtime;
pub mod timestamp;
pub mod tracepoints;
pub mod waits;
