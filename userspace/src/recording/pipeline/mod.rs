//! The stages between the kernel or a file and a [`Sink`]. Each is a plain synchronous type.
//!
//! ```text
//! rings ─► sorter ─► LivePipeline ─┐
//!                                  ├─► synthesize ─► deferred_callchains ─► Sink
//! file ──► sorter ─► FilePipeline ─┘
//! ```

mod blocks;
pub mod cpu_merge;
mod deferred_callchains;
mod exits;
mod file;
mod live;
mod marked_requests;
mod open_requests;
mod open_turns;
mod run_queues;
pub mod runtimes;
mod sink;
mod sockets;
pub mod sorter;
pub mod stream_state;
mod synthesize;
pub mod task_info;
pub mod task_table;
#[cfg(test)]
mod tests;

pub use deferred_callchains::MergeCounts;
pub use file::FilePipeline;
pub use live::LivePipeline;
pub use sink::{Curiosity, SchedEvent, SchedEventKind, Sink};
pub use synthesize::{Finished, Repairs};
