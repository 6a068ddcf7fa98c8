//! The critical path of a recorded command: the chain of runs, waits and blocks that decided when the command ended,
//! and the CPUs for which the command had no work along it.
//!
//! The path could be found by walking back from the command's exit, but that needs the whole timeline. Instead each
//! thread carries a summary of the path that leads to its present. A new thread starts with its parent's summary, and a
//! woken thread takes its waker's. The summary of the command's last thread is the answer.

mod activity;
mod cpu_use;
mod finder;
mod member;
mod path;
mod result;
#[cfg(test)]
mod tests;

pub use finder::CriticalPathFinder;
pub use path::Step;
pub use result::CriticalPath;
