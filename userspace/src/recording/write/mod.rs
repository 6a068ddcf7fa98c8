//! Writes the stream of a live session as a perf.data, and gives files their names.

pub mod destination;
pub mod encode;
pub mod recording;
mod stat_runtime;
pub mod timestamped_name;
