//! Records the Linux scheduler cheaply with eBPF, and writes standard perf.data.
//!
//! This crate is the `perfweave` program. Its interface is its command line, not its Rust items.

mod binaries;
mod capture;
mod cli;
mod event;
mod export;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod host;
mod live;
mod nearest;
mod output;
mod pipeline;
#[cfg(feature = "unstable-bench")]
#[doc(hidden)]
pub mod pipeline_bench;
mod progress;
mod record;
mod report;
mod saved;
mod sched;
mod symbols;
mod sys;
#[cfg(test)]
mod testing;
mod text;
mod top;
mod unwind;
mod uprobes;
#[cfg(test)]
mod views_agree;
mod watch;

#[doc(hidden)]
pub use cli::main;
