//! The signals that end a session, and SIGUSR2, which asks for a new file or an incident.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::host::{labelled, read_text};
use crate::sys;

/// Programs such as timeout and sudo may send one signal twice, and the file must be finished.
const FINISH_TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Signals {
    stops: Vec<Signal>,
    trigger: Option<Signal>,
}

pub enum Arrival {
    Stop,
    Trigger,
}

impl Signals {
    /// SIGUSR2 is caught only if `takes_triggers`.
    pub fn catch(takes_triggers: bool) -> io::Result<Self> {
        // Caught and dropped: a limit on file size is then an error from write, like a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let hangup = (!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP);
        let numbers = [libc::SIGINT, libc::SIGTERM].into_iter().chain(hangup);
        let stops =
            numbers.map(|number| signal(SignalKind::from_raw(number))).collect::<Result<_, _>>()?;
        Ok(Self {
            stops,
            trigger: takes_triggers.then(|| signal(SignalKind::user_defined2())).transpose()?,
        })
    }

    pub async fn arrival(&mut self) -> Arrival {
        poll_fn(|context| {
            let mut has_come = |signal: &mut Signal| signal.poll_recv(context).is_ready();
            if self.trigger.as_mut().is_some_and(&mut has_come) {
                Poll::Ready(Arrival::Trigger)
            } else if self.stops.iter_mut().any(has_come) {
                Poll::Ready(Arrival::Stop)
            } else {
                Poll::Pending
            }
        })
        .await
    }

    /// If finishing hangs on a stalled disk or reader, a further signal then kills as usual.
    pub fn release_soon() {
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(FINISH_TIME_LIMIT);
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
