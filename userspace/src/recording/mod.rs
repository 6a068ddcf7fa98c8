//! Everything about recordings: `pipeline` puts events in order and adds the records that they lack, `write` and `read`
//! handle perf.data files, and `check` and `repair` are the commands of those names.

pub mod check;
pub mod pipeline;
pub mod read;
pub mod repair;
pub mod write;
