//! The options of `watch`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::analysis::Filter;
use crate::live::capture::sampling::CallGraph;
use crate::live::capture::sockets::SocketOptions;

pub struct Options {
    pub rules: Rules,
    pub folder: PathBuf,
    pub max_disk_bytes: u64,
    pub max_memory_bytes: u64,
    pub listen: Option<SocketAddr>,
    pub hertz: u64,
    pub call_graph: CallGraph,
    pub times_interrupts: bool,
    pub is_full: bool,
    pub marks_requests: bool,
    pub sockets: Option<SocketOptions>,
    pub duration: Option<Duration>,
    pub build_id_cache: Option<PathBuf>,
}

/// The rules that decide what counts as an incident, and how much time around it is saved.
#[derive(Clone, Default)]
pub struct Rules {
    pub filter: Filter,
    pub threshold_ns: u64,
    /// The threshold for a stall, which `--blocked` sets.
    pub blocked_ns: Option<u64>,
    pub slow_request_ns: Option<u64>,
    pub before_ns: u64,
    pub after_ns: u64,
    pub cooldown_ns: u64,
}
