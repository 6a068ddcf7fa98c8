//! Launches and ends the command that `record` was given.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::host::sys;
use crate::text::{Printable, say};

/// How long the recorder waits for the command to exit after sending it SIGTERM.
const COMMAND_GRACE: Duration = Duration::from_secs(2);

/// Starts the command in `words`, or returns `None` if `words` is empty.
pub fn launch(
    words: &[OsString],
    limits: Vec<(Resource, Rlimit)>,
    is_stdout_taken: bool,
) -> Result<Option<Child>> {
    let Some((program, arguments)) = words.split_first() else { return Ok(None) };
    let mut command = Command::new(program);
    command.args(arguments);
    if is_stdout_taken {
        command.stdout(std::io::stderr());
    }
    sys::restore_limits_in_child(&mut command, limits);
    command.spawn().map(Some).map_err(|error| {
        let program = Printable::path(program.as_ref());
        anyhow!("cannot run {program}: {}; check its name and permissions", error.kind())
    })
}

/// Ends a command that outlasts the recording, as perf does.
pub async fn end(child: &mut Child) {
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        let _ = kill_process(pid, Signal::TERM);
        if tokio::time::timeout(COMMAND_GRACE, child.wait()).await.is_err() {
            say!(
                "perfweave: the command (pid {}) was sent SIGTERM and is still running",
                pid.as_raw_nonzero()
            );
        }
    }
}
