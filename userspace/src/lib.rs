//! Records the Linux scheduler cheaply with eBPF, and writes standard perf.data.
//!
//! This crate is the `perfweave` program. Its interface is its command line, not its Rust items.

mod analysis;
mod cli;
mod events;
mod host;
mod live;
mod programs;
mod recording;
mod text;
mod timeline;
mod views;

#[cfg(any(test, fuzzing))]
#[path = "../testing/fuzzing.rs"]
pub mod fuzzing;
#[cfg(test)]
#[path = "../testing/script.rs"]
mod script;
#[cfg(test)]
#[path = "../testing/fixtures.rs"]
mod testing;
#[cfg(test)]
#[path = "../testing/views_agree.rs"]
mod views_agree;

#[doc(hidden)]
pub use cli::main;
#[cfg(feature = "unstable-bench")]
#[doc(hidden)]
pub use live::pipeline_bench;
