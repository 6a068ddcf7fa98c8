//! Takes a read lease on a file, so that whoever opens the file for writing waits until the lease is dropped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// The libc crate lacks this command of `fcntl`.
const F_SETSIG: i32 = 10;

pub struct ReadLease(File);

impl ReadLease {
    /// Takes the lease. Fails if the file is open for writing, or if another user owns it and we lack CAP_LEASE.
    pub fn take(file: File) -> io::Result<Self> {
        let lease = Self(file);
        // The kernel announces a writer with a signal. The default, SIGIO, would end this process, so we ask for
        // SIGURG, which is ignored.
        lease.control(F_SETSIG, libc::SIGURG)?;
        lease.control(libc::F_SETLEASE, libc::F_RDLCK).map(|_| lease)
    }

    pub fn has_writer_waiting(&self) -> bool {
        self.control(libc::F_GETLEASE, 0).is_ok_and(|kind| kind != libc::F_RDLCK)
    }

    fn control(&self, command: i32, argument: i32) -> io::Result<i32> {
        // SAFETY: the descriptor is open, and each of these commands takes an integer.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) } {
            -1 => Err(io::Error::last_os_error()),
            answer => Ok(answer),
        }
    }
}
