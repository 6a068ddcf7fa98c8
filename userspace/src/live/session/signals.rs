//! The signals that end a session, and SIGUSR2, which asks for a new file or an incident.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::host::sys::signals::{is_ignored, restore_default_action};

/// How long further stop signals have no effect after capture ends. Programs such as timeout and sudo may send one
/// signal twice, and the file must still be finished.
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
    /// Keeps the signals that mean nothing to perfweave from ending the process. They are caught rather than ignored,
    /// so that a command which perfweave launches gets their usual actions.
    pub fn catch_unused() -> io::Result<()> {
        // With SIGXFSZ caught, reaching the limit on file size is an error from `write`, like a full disk.
        let named = [
            libc::SIGXFSZ,
            libc::SIGUSR1,
            libc::SIGUSR2,
            libc::SIGIO,
            libc::SIGSTKFLT,
            libc::SIGVTALRM,
            libc::SIGPROF,
        ];
        let unused = named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        unused
            .filter(|&number| !is_ignored(number))
            .try_for_each(|number| signal(SignalKind::from_raw(number)).map(drop))
    }

    /// Catches the signals that stop a session. SIGUSR2 is passed on as a trigger only if `takes_triggers` is true.
    pub fn catch(takes_triggers: bool) -> io::Result<Self> {
        let others = [libc::SIGHUP, libc::SIGALRM, libc::SIGXCPU, libc::SIGPWR];
        let others = others.into_iter().filter(|&number| !is_ignored(number));
        let numbers = [libc::SIGINT, libc::SIGTERM].into_iter().chain(others);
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

    /// Restores the default actions of SIGINT and SIGTERM after [`FINISH_TIME_LIMIT`]. If finishing hangs on a stalled
    /// disk or reader, a further signal then kills the process as usual.
    pub fn release_soon() {
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(FINISH_TIME_LIMIT);
            [libc::SIGINT, libc::SIGTERM].into_iter().for_each(restore_default_action);
        });
    }
}
