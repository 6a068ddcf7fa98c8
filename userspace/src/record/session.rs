//! One recording, from the checks before it to the summary after.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process};
use tokio::process::{Child, Command};
use tokio::time::{Instant, MissedTickBehavior};

use super::Options;
use super::plan::Plan;
use super::signals::StopSignals;
use super::summary::{self, Outcome};
use super::weaver::Weaver;
use crate::binaries::Binaries;
use crate::binaries::cache::BuildIdCache;
use crate::binaries::keeper::{self, Kept};
use crate::capture::decode::{Decoder, Interest};
use crate::capture::facts::FactDecoder;
use crate::capture::lanes::Lanes;
use crate::capture::stacks::StackEvents;
use crate::capture::target::Target;
use crate::capture::witness::ProcWitness;
use crate::format::features;
use crate::format::writer::Style;
use crate::host::checks::{self, Status};
use crate::host::kernel::{self, Kallsyms};
use crate::host::{description, limits};
use crate::output::destination::Destination;
use crate::output::recording::{KernelLayout, Opening, Recording};
use crate::output::tracepoints::Tracepoint;
use crate::sys;
use crate::text::{Printable, say};
use crate::weave::deferred::Joiner;
use crate::weave::mend::Mender;

/// The longest between two passes over the rings.
const TICK: Duration = Duration::from_millis(50);
/// The shortest. Without it a storm of forks would wake us for every record.
const BREATHER: Duration = Duration::from_millis(2);
/// Past this much unwoven data, the data rings are left to overflow, and past twice it all are.
const BACKLOG_BYTES_LIMIT: usize = 64 << 20;
const HELD_BINARIES_LIMIT: u64 = 4096;
/// How long a command that we have asked to end is waited for.
const COMMAND_GRACE: Duration = Duration::from_secs(2);

/// Returns the exit status.
pub fn run(options: &Options) -> Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(record(options))
}

async fn record(options: &Options) -> Result<u8> {
    preflight(options)?;
    let former_limits = limits::raise();
    let plan = Plan::new(options)?;
    let destination = Destination::open(&options.output)?;
    // Only now, since opening a FIFO waits for its reader.
    let mut stop_signals = StopSignals::catch()?;
    let command = command(options, former_limits, destination.is_stdout());

    let mut session = Session::start(options, &plan, &destination)?;
    let launch = |mut command: Command| {
        command.spawn().map_err(|error| {
            let program = Printable::path(options.command[0].as_ref());
            anyhow!("cannot run {program}: {}; check its name and permissions", error.kind())
        })
    };
    let mut child = command.map(launch).transpose()?;
    let is_pipe = destination.is_pipe;
    let placed = destination.put_in_place();

    let mut status = None;
    if placed.is_ok() {
        status = session.run(options, &mut stop_signals, child.as_mut()).await?;
    }
    let end_ns = session.stop();
    StopSignals::release_soon();
    if let (Some(child), None) = (&mut child, status) {
        end_command(child).await;
    }
    placed?;
    let outcome = session.finish(end_ns, options, is_pipe)?;
    summary::report(options, &outcome)?;
    Ok(status.map_or(0, |status| {
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
    }))
}

fn preflight(options: &Options) -> Result<()> {
    let checks = checks::all();
    let line = |check: &checks::Check| {
        format!("{}; {}", check.message, check.fix.as_deref().unwrap_or_default())
    };
    if let Some(failed) = checks.iter().find(|check| check.status == Status::Failed) {
        bail!(line(failed));
    }
    for limited in
        checks.iter().filter(|check| check.status == Status::Limited && !options.is_quiet)
    {
        say!("perfweave: {}", line(limited));
    }
    Ok(())
}

fn command(
    options: &Options,
    limits: Vec<(Resource, Rlimit)>,
    is_stdout_taken: bool,
) -> Option<Command> {
    let (program, arguments) = options.command.split_first()?;
    let mut command = Command::new(program);
    command.args(arguments);
    if is_stdout_taken {
        command.stdout(std::io::stderr());
    }
    sys::restore_limits_in_child(&mut command, limits);
    Some(command)
}

/// As perf does, ends a command that outlasts the recording.
async fn end_command(child: &mut Child) {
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

struct Session {
    lanes: Lanes,
    weaver: Weaver,
    keeper: std::thread::JoinHandle<Kept>,
    start_ns: u64,
}

impl Session {
    fn start(options: &Options, plan: &Plan, destination: &Destination) -> Result<Self> {
        let mut perf_lanes = plan.open_side_band(options)?;
        let kernel_reader = std::thread::spawn(read_kernel);
        let probes = plan.load_probes(options)?;
        let mut catalog = plan.open_events(options, &probes, &mut perf_lanes)?;
        let stack_events = options.off_cpu_min.map(|_| StackEvents::add_to(&mut catalog));
        let needs_mappings = !plan.sampling.is_empty() || stack_events.is_some();
        let (kallsyms, kernel) =
            kernel_reader.join().map_err(|_| anyhow!("cannot read the kernel's symbols"))?;

        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let binaries = Arc::new(Binaries::new((descriptors / 4).min(HELD_BINARIES_LIMIT) as usize));
        let tables = probes.tables.clone();
        let witness = ProcWitness::new(
            tables.clone(),
            needs_mappings.then(|| binaries.clone()),
            plan.sampling.is_unwound_later(),
        );
        let interest = match options.target {
            Target::Everything => Interest::Everyone,
            Target::Cgroup(_) => Interest::Sampled,
            _ => Interest::Marked,
        };
        let attrs = catalog.attrs();
        let (on_hit, keeper) =
            keeper::start(options.build_id_cache.clone().map(BuildIdCache::new), kallsyms)?;
        let features = description::features(&plan.possible, &plan.online);

        let lanes = Lanes::start(probes, perf_lanes)?;
        let start_ns = sys::monotonic_ns();
        let decoder = Decoder {
            attrs: attrs.clone(),
            start_ns,
            interest,
            stack_events,
            facts: FactDecoder::new(plan.possible.clone()),
            tables,
            binaries,
            modules: kernel.images[1..].to_vec(),
        };
        let snapshots = witness.scan(if needs_mappings {
            options.target.running_pids()
        } else {
            Vec::new()
        })?;
        let style = Style { is_pipe: destination.is_pipe, is_compressed: options.is_compressed };
        let opening =
            Opening { style, catalog, features, kernel, start_ns, on_hit: Box::new(on_hit) };
        let recording = Recording::start(destination.file()?, opening)
            .map_err(|error| summary::unwritable(options, &error))?;
        let stages = Mender::new(attrs.clone(), witness, Joiner::new(attrs, recording));
        Ok(Self { lanes, weaver: Weaver::start(decoder, stages, snapshots)?, keeper, start_ns })
    }

    /// Drains until there is a reason to stop. Returns the command's status if that was it.
    async fn run(
        &mut self,
        options: &Options,
        signals: &mut StopSignals,
        mut child: Option<&mut Child>,
    ) -> Result<Option<ExitStatus>> {
        let wakeups = sys::watch_readable(self.lanes.wakeups().try_clone_to_owned()?)?;
        let deadline = options.duration.and_then(|duration| Instant::now().checked_add(duration));
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let meter = summary::Meter::new(options);
        loop {
            tokio::select! {
                biased;
                Some(status) = async { Some(child.as_mut()?.wait().await) } => return Ok(Some(status?)),
                () = signals.arrival() => return Ok(None),
                Some(()) = async { tokio::time::sleep_until(deadline?).await; Some(()) } => return Ok(None),
                _ = tick.tick() => {
                    let progress = self.weaver.progress();
                    if progress.has_failed || options.target.has_ended() {
                        return Ok(None);
                    }
                    meter.show(&progress);
                    self.drain();
                }
                ready = wakeups.readable() => {
                    ready?.clear_ready();
                    self.drain();
                    // Not the runtime's sleep, which each further wake-up would interrupt.
                    std::thread::sleep(BREATHER);
                }
            }
        }
    }

    fn drain(&mut self) {
        let backlog_bytes = self.weaver.backlog_bytes();
        if backlog_bytes < 2 * BACKLOG_BYTES_LIMIT {
            let mut batch = self.weaver.empty_batch();
            self.lanes.drain(&mut batch, backlog_bytes < BACKLOG_BYTES_LIMIT);
            self.weaver.send(batch);
        }
    }

    fn stop(&mut self) -> u64 {
        let mut batch = self.weaver.empty_batch();
        let end_ns = self.lanes.stop(&mut batch);
        self.weaver.send(batch);
        end_ns
    }

    fn finish(self, end_ns: u64, options: &Options, is_pipe: bool) -> Result<Outcome> {
        let (stages, stragglers) = self.weaver.finish();
        let (mended, tasks, mut joiner) = stages.finish();
        joiner.finish(&tasks);
        let (joined, mut recording) = (joiner.counts, joiner.sink);
        recording.stop_reporting_hits();
        let waiters = recording.waits.take_longest();
        let kept = self.keeper.join().map_err(|_| anyhow!("cannot keep the binaries"))?;
        let late = [(features::id::BUILD_ID, kept.section())].into();
        let file = recording
            .finish(end_ns, &tasks, late)
            .map_err(|error| summary::unwritable(options, &error))?;
        Ok(Outcome {
            file,
            is_pipe,
            duration_ns: end_ns - self.start_ns,
            mended,
            joined,
            stragglers,
            waiters,
            uncopied: kept.failures,
        })
    }
}

fn read_kernel() -> (Kallsyms, KernelLayout) {
    let kallsyms = Kallsyms::read();
    let functions: Vec<_> =
        Tracepoint::ALL.iter().map(|tracepoint| tracepoint.function()).collect();
    let (proper, bpf_programs, tracepoint_ips) = kallsyms.layout(&functions);
    let images = [proper].into_iter().chain(kernel::modules()).collect();
    (kallsyms, KernelLayout { images, bpf_programs, tracepoint_ips })
}
