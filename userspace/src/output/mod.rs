//! Expands the woven stream of a live session into a perf.data, and gives files their names.

pub mod destination;
mod encode;
pub mod recording;
mod stat_runtime;
pub mod timestamp;
