//! Lets a recording that writes to a pipe end even if the pipe's reader has stopped reading.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

/// Whether the recording is ending. Once this is set, the writer no longer waits long for the pipe's reader.
pub static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// A guard that makes writes return when the pipe is full. Dropping it restores the pipe's flags, which other processes
/// may share.
pub struct Nonblocking {
    pipe: File,
    former: OFlags,
}

impl Nonblocking {
    pub fn set(pipe: File) -> io::Result<Self> {
        let former = fcntl_getfl(&pipe)?;
        fcntl_setfl(&pipe, former | OFlags::NONBLOCK)?;
        Ok(Self { pipe, former })
    }
}

impl Drop for Nonblocking {
    fn drop(&mut self) {
        let _ = fcntl_setfl(&self.pipe, self.former);
    }
}
