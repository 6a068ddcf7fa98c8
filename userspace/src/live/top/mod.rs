//! `perfweave top`: a live session whose sink sums the timeline for one period at a time.
//!
//! ```text
//!                                        ┌─► plain    lines of text or JSON
//! pipeline ─► scheduler model ─► period ─┤
//!                                        └─► screen ◄── keys, signals
//! ```
//!
//! Output has a thread of its own, so a reader that stalls holds up neither the rings nor a signal.

mod period;
mod plain;
mod process_names;
mod row_sums;
mod screen;
mod sink;
mod table;
mod terminal;
mod view;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use period::{Options, Output};
use sink::{Message, PeriodSink};
use terminal::Terminal;
use tokio::sync::oneshot;

use super::capture::sampling::Rate;
use super::capture::sockets::SocketOptions;
use super::capture::target::Target;
use super::session::marked_sockets::SocketMarker;
use super::session::plan::Plan;
use super::session::running::Session;
use super::session::{Budget, Capture, running};
use crate::host::sys;

const LONGEST_TICK: Duration = Duration::from_millis(250);
/// Under `--blocked`, stalls of at least this length get the names of their resources.
const NAMING_MIN: Duration = Duration::from_millis(10);
/// Further periods are dropped while this many messages wait for the output thread.
const BACKLOG_LIMIT: usize = 16;
const QUIT_TIME_LIMIT: Duration = Duration::from_secs(2);

pub async fn run(mut options: Options) -> Result<()> {
    let mut signals = running::prepare_long_run(false, true)?;
    let mut capture = capture(&options);
    let needs_marks = options.filter.has_thread_filter();
    if options.counts_stalls {
        capture.follow_sockets(SocketOptions { has_labels: false, needs_marks })?;
    }
    options.has_sockets = capture.sockets.is_some();
    let (plan, (sender, messages)) = (Plan::new(&capture)?, mpsc::sync_channel(BACKLOG_LIMIT));
    let mut session = Session::start(&capture, &plan, |start| {
        let marker = (options.has_sockets && needs_marks)
            .then(|| SocketMarker::new(&options.filter, start.tables));
        Ok(PeriodSink::new(options.clone(), marker, start.time_ns, sender.clone()))
    })?;
    sys::trim_heap();

    let (report_outcome, outcome) = oneshot::channel();
    let is_on_screen = options.output == Output::Screen;
    if is_on_screen {
        terminal::forward_signals(&sender)?;
    }
    let keys = sender.clone();
    let output = std::thread::Builder::new().name("perfweave-top".into()).spawn(move || {
        let _ = report_outcome.send(match options.output {
            Output::Screen => {
                Terminal::open(keys).and_then(|open| screen::run(open, &options, messages))
            }
            _ => plain::run(&options, messages),
        });
    })?;
    let outcome = session.run(&mut signals, None, outcome, || true).await;
    session.stop();
    if is_on_screen {
        // The output thread restores the terminal, unless the terminal has stopped taking output.
        let deadline = Instant::now() + QUIT_TIME_LIMIT;
        while !output.is_finished() && Instant::now() < deadline {
            let _ = sender.try_send(Message::Quit);
            std::thread::sleep(Duration::from_millis(5));
        }
        terminal::restore_modes();
    }
    session.finish();
    match outcome? {
        Some(reported) => Ok(reported.context("the output thread has failed")??),
        None => Ok(()),
    }
}

/// Returns what `top` captures. It takes no samples, and so follows no mappings.
fn capture(options: &Options) -> Capture {
    Capture {
        target: Target::Everything,
        only_target: false,
        cpus: None,
        event_names: Vec::new(),
        trigger_names: Vec::new(),
        rate: Rate::Hertz(1),
        call_graph: None,
        scope: Default::default(),
        wants_samples: false,
        wants_scheduler: true,
        times_interrupts: options.times_interrupts,
        off_cpu_min: None,
        watched_block_min: options.counts_stalls.then_some(NAMING_MIN),
        ongoing_block_min: options.counts_stalls.then_some(NAMING_MIN),
        is_full: false,
        reads_runtimes: false,
        uprobes: None,
        sockets: None,
        ring_bytes: None,
        avoided: 0,
        throttle_check_gap: Some(options.interval),
        budget: Budget {
            connections: 1 << 14,
            rings_bytes: 16 << 20,
            backlog_bytes: 16 << 20,
            mappings: 1 << 11,
            unwind_tables_bytes: 0,
            function_names_bytes: 0,
            tick: (options.interval / 4).min(LONGEST_TICK),
            runs_long: true,
        },
    }
}

/// Runs the events through `top`'s sink. Returns each whole period, with each thread's tid, run time and wait time.
#[cfg(test)]
pub fn periods_of(
    events: &[crate::events::Event],
    interval_ns: u64,
    output: Output,
) -> Vec<(std::ops::Range<u64>, Vec<[u64; 3]>)> {
    use crate::recording::pipeline::Sink;

    let options = Options {
        grouping: crate::analysis::groups::Grouping::Thread,
        filter: Default::default(),
        interval: Duration::from_nanos(interval_ns),
        count: None,
        rows: 0,
        counts_stalls: true,
        has_sockets: true,
        times_interrupts: false,
        output,
    };
    let (sender, messages) = mpsc::sync_channel(1000);
    let mut sink = PeriodSink::new(options, None, 0, sender);
    events.iter().for_each(|event| sink.accept(event.clone(), &Default::default()));
    let figures = |message| {
        let Message::Period(period) = message else { return None };
        let of_json = period
            .sums
            .latency
            .iter()
            .flat_map(|report| &report.rows)
            .map(|row| (row.run_ns, row.wait_ns));
        let of_table = period
            .sums
            .rows
            .iter()
            .flat_map(|sums| &sums.rows)
            .map(|row| (row.run_ns, row.wait_ns));
        let rows = period.sums.threads().zip(of_json.chain(of_table));
        Some((
            period.span.clone(),
            rows.map(|(thread, (run_ns, wait_ns))| [thread.tid.into(), run_ns, wait_ns]).collect(),
        ))
    };
    messages.try_iter().filter_map(figures).collect()
}
