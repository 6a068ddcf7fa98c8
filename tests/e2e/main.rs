//! End-to-end tests: perfweave records on a real kernel, and stock perf is the judge.
//!
//! `cargo xtask test` runs them. With `--all`, those under `kernel` also run on each guest kernel.

mod binaries;
mod command_line;
mod exports;
mod fleet;
mod in_guest;
mod kernel;
mod manual;
mod outputs;
mod peers;
mod promises;
mod readers;
mod reports;
mod rotation;
mod saved;
mod scale;
mod settings;
mod support;
mod survival;
mod targets;
mod watch;
