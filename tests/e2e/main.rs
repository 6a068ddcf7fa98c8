//! End-to-end tests: perfweave records on a real kernel, and stock perf is the judge.
//!
//! `cargo xtask test` runs them. With `--all`, those under `kernel` also run on each guest kernel.

mod archive;
mod binaries;
mod blame;
mod chains;
mod cluster;
mod command_line;
mod critical_path;
mod debug_files;
mod debuginfod;
mod diff;
mod exports;
mod fleet;
mod guidance;
mod harm;
mod in_guest;
mod incomplete;
mod innocents;
mod kernel;
mod manual;
mod names;
mod outputs;
mod overruns;
mod peers;
mod promises;
mod readers;
mod report;
mod reports;
mod requests;
mod rotation;
mod runtimes;
mod saved;
mod scale;
mod settings;
mod sockets;
mod stacks;
mod stock;
mod stock_requests;
mod stock_sockets;
mod stock_stalls;
mod support;
mod survival;
mod targets;
mod top;
mod watch;
