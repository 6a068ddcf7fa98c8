//! Lets a recording into a pipe end although the reader has stopped reading.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

/// Once it is set, the writer no longer waits for long.
pub static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Makes writes return when the pipe is full, for as long as it lives. Others may share the flag.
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
