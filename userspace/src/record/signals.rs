//! The signals that end a recording.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::host::{labelled, read_text};
use crate::sys;

/// Programs such as timeout and sudo may send one signal twice, and the file must be finished.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        // Caught and dropped: a limit on file size is then an error from write, like a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let hangup = (!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP);
        let numbers = [libc::SIGINT, libc::SIGTERM].into_iter().chain(hangup);
        numbers
            .map(|number| signal(SignalKind::from_raw(number)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub async fn arrival(&mut self) {
        poll_fn(|context| {
            if self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// If finishing hangs on a stalled disk or reader, a further signal then kills as usual.
    pub fn release_soon() {
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(PATIENCE);
            [libc::SIGINT, libc::SIGTERM].into_iter().for_each(sys::restore_default_action);
        });
    }
}

/// As nohup leaves it.
fn is_ignored(number: i32) -> bool {
    let mask = read_text("/proc/self/status")
        .and_then(|status| u64::from_str_radix(labelled(&status, "SigIgn")?, 16).ok());
    mask.is_some_and(|mask| mask >> (number - 1) & 1 == 1)
}
