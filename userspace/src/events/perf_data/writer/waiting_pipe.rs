//! Writes to a non-blocking pipe, and waits for the reader whenever the pipe is full.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const POLL_TIME: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A reader that takes nothing for this many polls in a row is considered to have stopped.
const POLLS_LIMIT: u32 = 30;

/// Writes all of `bytes`. Once `is_ending` is set, the call fails with [`ErrorKind::TimedOut`] if the reader has
/// stopped.
pub fn write_all(
    mut file: &File,
    mut bytes: &[u8],
    is_ending: Option<&AtomicBool>,
) -> io::Result<()> {
    let mut polls = 0;
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => (bytes, polls) = (&bytes[written..], 0),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if polls >= POLLS_LIMIT => return Err(ErrorKind::TimedOut.into()),
            Err(_) => {
                let timed_out =
                    poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&POLL_TIME)) == Ok(0);
                polls +=
                    u32::from(timed_out && is_ending.is_some_and(|is| is.load(Ordering::Relaxed)));
            }
        }
    }
    Ok(())
}
