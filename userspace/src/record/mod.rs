//! `perfweave record`: puts capture, weave and output together, and runs them.
//!
//! ```text
//! main thread    rings -> batches                 never waits for a disk or for /proc
//! weave thread   decode -> order -> mend -> join -> perf.data
//! scan thread    /proc, once
//! keep thread    binaries -> build-id cache
//! ```

mod plan;
mod session;
mod signals;
mod summary;
mod weaver;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use session::run;

use crate::capture::sampling::{CallGraph, Rate};
use crate::capture::target::Target;
use crate::host::cpus::CpuSet;

pub struct Options {
    pub output: PathBuf,
    pub is_compressed: bool,
    pub target: Target,
    pub only_target: bool,
    /// `None` for all.
    pub cpus: Option<CpuSet>,
    pub duration: Option<Duration>,
    pub command: Vec<OsString>,
    pub event_names: Vec<String>,
    pub rate: Rate,
    pub call_graph: Option<CallGraph>,
    pub wants_samples: bool,
    pub wants_scheduler: bool,
    pub times_interrupts: bool,
    /// The shortest block whose stacks are wanted.
    pub off_cpu_min: Option<Duration>,
    /// The size of each data ring; a power of two.
    pub ring_bytes: Option<usize>,
    pub build_id_cache: Option<PathBuf>,
    pub is_quiet: bool,
}
