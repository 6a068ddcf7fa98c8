//! Expands the woven stream of a live session into a perf.data, and gives files their names.

pub mod destination;
mod expand;
pub mod recording;
mod runtime;
pub mod timestamp;
pub mod waits;
