//! Everything that traces the running kernel: the capture of events, the session that drives it, and the three
//! commands that consume a session.

pub mod capture;
pub mod doctor;
pub mod live_filter;
#[cfg(feature = "unstable-bench")]
pub mod pipeline_bench;
pub mod record;
pub mod session;
pub mod top;
pub mod watch;
