//! `perfweave record`: a live session whose sink is a file, or a series of them.

mod command;
mod files;
mod options;
mod pipe;
mod progress;
mod rotation;
mod summary;
mod targets;

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use files::Files;
pub use options::Options;
use pipe::{IS_ENDING, Nonblocking};
use progress::Progress;
pub use rotation::{Limit, Policy};
use summary::Outcome;

use super::session::plan::Plan;
use super::session::running::Session;
use super::session::signals::Signals;
use super::session::{Budget, running};
use crate::host::limits;
use crate::recording::pipeline::Finished;
use crate::recording::write::destination::Destination;

pub const BUDGET: Budget = Budget {
    rings_bytes: 256 << 20,
    backlog_bytes: 64 << 20,
    tick: Duration::from_millis(200),
    mappings: 1 << 18,
    connections: 1 << 17,
    unwind_tables_bytes: 128 << 20,
    function_names_bytes: 64 << 20,
    runs_long: false,
};

/// Records as `options` ask, and returns the exit status.
pub async fn run(options: &Options) -> Result<u8> {
    Signals::catch_unused()?;
    running::preflight(options.is_quiet)?;
    let former_limits = limits::raise();
    let plan = Plan::new(&options.capture)?;
    let destination =
        Destination::open(&options.output)?.refuse_terminal("pipe it into `perf script -i -`")?;
    ensure!(
        options.rotation.is_none() || destination.is_regular_file(),
        "only a regular file can be switched for another; give -o a file name"
    );
    // Stop signals are caught only now, since opening a FIFO waits for its reader and must stay interruptible.
    let mut signals = Signals::catch(options.rotation.is_some())?;

    let nonblocking =
        destination.is_pipe.then(|| Nonblocking::set(destination.file()?)).transpose()?;
    let progress = Progress::new(options);
    let mut session = Session::start(&options.capture, &plan, |start| {
        Files::open(start, options, &destination, progress.clone())
    })?;
    let mut child = command::launch(&options.command, former_limits, destination.is_stdout())?;
    let is_pipe = destination.is_pipe;
    let placed = destination.put_in_place();

    let mut status = None;
    if placed.is_ok() {
        let exit = async {
            match &mut child {
                Some(child) => child.wait().await,
                None => std::future::pending().await,
            }
        };
        let goes_on = || !options.capture.target.has_ended();
        status = session.run(&mut signals, options.duration, exit, goes_on).await?.transpose()?;
    }
    IS_ENDING.store(true, Ordering::Relaxed);
    let end_ns = session.stop();
    if let (Some(child), None) = (&mut child, status) {
        session.catch_up();
        command::end(child).await;
    }
    placed?;
    let (start_ns, bystander_hits) = (session.start_ns, session.bystander_hits());
    progress.clear();
    let finishing =
        (!options.is_quiet).then(|| crate::text::progress::spinner("Finishing the file"));
    let (Finished { sink, tasks, repairs, merges, stacks, runtimes }, late_events) =
        session.finish();
    let files = sink.finish(end_ns, &tasks)?;
    drop(finishing);
    let kept_until_ns =
        if files.failure.is_some() { files.written.last_sample_ns.min(end_ns) } else { end_ns };
    let duration_ns = kept_until_ns.saturating_sub(start_ns);
    if files.failure.is_some() {
        // The pipe is left nonblocking, because the final messages may go to the same stalled pipe.
        std::mem::forget(nonblocking);
    }
    summary::report(
        options,
        &Outcome {
            files,
            is_pipe,
            duration_ns,
            repairs,
            merges,
            stacks,
            runtimes,
            late_events,
            bystander_hits,
        },
    )?;
    Ok(status.map_or(0, |status| {
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
    }))
}
