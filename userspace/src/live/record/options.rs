//! The options of `record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::rotation::Policy;
use crate::live::session::Capture;

pub struct Options {
    pub capture: Capture,
    pub output: PathBuf,
    /// The zstd level, or `None` for no compression.
    pub compression_level: Option<u8>,
    pub rotation: Option<Policy>,
    pub duration: Option<Duration>,
    pub command: Vec<OsString>,
    pub build_id_cache: Option<PathBuf>,
    pub is_quiet: bool,
}
