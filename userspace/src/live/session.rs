//! One session: the checks before it, its start, the loop that drains the rings, and its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, MissedTickBehavior};

use super::pipeline_thread::Weaver;
use super::plan::Plan;
use super::signals::{Arrival, Signals};
use super::{Budget, Capture, Outlet};
use crate::binaries::Binaries;
use crate::capture::decode::{Decoder, Interest};
use crate::capture::fact_decoder::FactDecoder;
use crate::capture::off_cpu::StackEvents;
use crate::capture::proc_task_info::ProcWitness;
use crate::capture::rings::Lanes;
use crate::capture::target::Target;
use crate::event::tracepoint::Tracepoint;
use crate::event::{Body, Cue, Event};
use crate::format::writer::Style;
use crate::host::checks::{self, Status};
use crate::host::description;
use crate::host::kernel::{self, Kallsyms};
use crate::output::recording::{KernelLayout, Opening};
use crate::pipeline::deferred_callchains::{Joined, Joiner};
use crate::pipeline::synthesize::{Mended, Mender};
use crate::pipeline::task_table::TaskTable;
use crate::sys;
use crate::text::say;

/// The least between two passes over the rings, or a storm of forks would wake us for every record.
const BREATHER: Duration = Duration::from_millis(2);
const HELD_BINARIES_LIMIT: u64 = 4096;

/// Fails if nothing can be recorded, and otherwise says what cannot be seen.
pub fn preflight(is_quiet: bool) -> Result<()> {
    let checks = checks::all();
    let line = |check: &checks::Check| {
        format!("{}; {}", check.message, check.fix.as_deref().unwrap_or_default())
    };
    if let Some(failed) = checks.iter().find(|check| check.status == Status::Failed) {
        bail!(line(failed));
    }
    for limited in checks.iter().filter(|check| check.status == Status::Limited && !is_quiet) {
        say!("perfweave: {}", line(limited));
    }
    Ok(())
}

/// What an outlet is made from.
pub struct Start {
    pub opening: Opening,
    pub kallsyms: Kallsyms,
    pub time_ns: u64,
}

/// What is left when the stream has ended.
pub struct Ending<O> {
    pub outlet: O,
    pub tasks: TaskTable,
    pub mended: Mended,
    pub joined: Joined,
    /// Events that came too late to keep their time.
    pub stragglers: u64,
}

pub struct Session<O> {
    lanes: Lanes,
    weaver: Weaver<O>,
    budget: Budget,
    /// Cues that no batch has taken yet.
    cues: Vec<Event>,
    pub start_ns: u64,
}

impl<O: Outlet> Session<O> {
    pub fn start(
        capture: &Capture,
        plan: &Plan,
        open: impl FnOnce(Start) -> Result<O>,
    ) -> Result<Self> {
        let mut perf_lanes = plan.open_side_band(capture)?;
        let kernel_reader = capture.budget.starts_quickly.then(|| std::thread::spawn(read_kernel));
        let probes = plan.load_probes(capture)?;
        let mut catalog = plan.open_events(capture, &probes, &mut perf_lanes)?;
        let stack_events = capture.off_cpu_min.map(|_| StackEvents::add_to(&mut catalog));
        let needs_mappings = plan.needs_mappings(capture);
        let (kallsyms, kernel) = match kernel_reader {
            Some(reader) => {
                reader.join().map_err(|_| anyhow!("cannot read the kernel's symbols"))?
            }
            None => {
                sys::trim_heap();
                read_kernel()
            }
        };

        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let held_limit = (descriptors / 4).min(HELD_BINARIES_LIMIT) as usize;
        let binaries = needs_mappings.then(|| Arc::new(Binaries::new(held_limit)));
        let tables = probes.tables.clone();
        let witness =
            ProcWitness::new(tables.clone(), binaries.clone(), plan.sampling.is_unwound_later());
        let interest = match capture.target {
            Target::Everything => Interest::Everyone,
            Target::Cgroup(_) => Interest::Sampled,
            _ => Interest::Marked,
        };
        let attrs = catalog.attrs();
        let features = description::features(&plan.possible, &plan.online);

        let lanes = Lanes::start(probes, perf_lanes)?;
        let start_ns = lanes.start_ns;
        let decoder = Decoder {
            attrs: attrs.clone(),
            own_pid: std::process::id(),
            interest,
            stack_events,
            facts: FactDecoder::new(plan.possible.clone()),
            tables,
            binaries,
            modules: kernel.images[1..].to_vec(),
        };
        let snapshots = witness.scan(if needs_mappings {
            capture.target.running_pids()
        } else {
            Vec::new()
        })?;

        let opening = Opening { style: Style::default(), catalog, features, kernel };
        let outlet = open(Start { opening, kallsyms, time_ns: start_ns })?;
        let stages = Mender::new(attrs.clone(), witness, Joiner::new(attrs, outlet));
        let weaver = Weaver::start(start_ns, decoder, stages, snapshots)?;
        Ok(Self { lanes, weaver, budget: capture.budget, cues: Vec::new(), start_ns })
    }

    /// Drains until a signal, the end of `duration`, a failure, or `ending`, whose value it returns.
    /// `goes_on` is asked at each tick.
    pub async fn run<T>(
        &mut self,
        signals: &mut Signals,
        duration: Option<Duration>,
        ending: impl Future<Output = T>,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<Option<T>> {
        let wakeups = sys::watch_readable(self.lanes.wakeups().try_clone_to_owned()?)?;
        let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
        let time_up = async {
            tokio::time::sleep_until(deadline?).await;
            Some(())
        };
        let (mut time_up, mut ending) = (pin!(time_up), pin!(ending));
        let mut tick = tokio::time::interval(self.budget.tick);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_silent_doorbell = self.lanes.has_silent_doorbell();
            let woken = async {
                if has_silent_doorbell {
                    tokio::task::yield_now().await;
                } else {
                    wakeups.readable().await?.clear_ready();
                }
                std::io::Result::Ok(())
            };
            tokio::select! {
                biased;
                value = &mut ending => return Ok(Some(value)),
                arrival = signals.arrival() => match arrival {
                    Arrival::Stop => return Ok(None),
                    Arrival::Cue => {
                        let time_ns = sys::monotonic_ns();
                        self.cues.push(Event { time_ns, cpu: 0, body: Body::Cue(Cue::Signal) });
                    }
                },
                _ = &mut time_up, if deadline.is_some() => return Ok(None),
                _ = tick.tick() => {
                    if self.weaver.has_failed() || !goes_on() {
                        return Ok(None);
                    }
                    self.drain();
                }
                woken = woken => {
                    woken?;
                    self.drain();
                    // Not the runtime's sleep, which each further wake-up would interrupt.
                    std::thread::sleep(BREATHER);
                }
            }
        }
    }

    fn drain(&mut self) {
        let backlog_bytes = self.weaver.backlog_bytes();
        if backlog_bytes < 2 * self.budget.backlog_bytes {
            let mut batch = self.weaver.empty_batch();
            self.lanes.drain(&mut batch, backlog_bytes < self.budget.backlog_bytes);
            batch.notes.append(&mut self.cues);
            self.weaver.send(batch);
        }
    }

    /// Ends capture, and returns when it ended.
    pub fn stop(&mut self) -> u64 {
        let mut batch = self.weaver.empty_batch();
        let end_ns = self.lanes.stop(&mut batch);
        batch.notes.append(&mut self.cues);
        self.weaver.send(batch);
        Signals::release_soon();
        end_ns
    }

    pub fn finish(self) -> Ending<O> {
        let (stages, stragglers) = self.weaver.finish();
        let (mended, tasks, mut joiner) = stages.finish();
        joiner.finish(&tasks);
        Ending { outlet: joiner.sink, tasks, mended, joined: joiner.counts, stragglers }
    }
}

fn read_kernel() -> (Kallsyms, KernelLayout) {
    let kallsyms = Kallsyms::read();
    let functions: Vec<_> =
        Tracepoint::ALL.iter().map(|tracepoint| tracepoint.function()).collect();
    let (proper, mut bpf_programs, tracepoint_ips) = kallsyms.layout(&functions);
    kernel::trim_bpf_programs(&mut bpf_programs);
    let images = [proper].into_iter().chain(kernel::modules()).collect();
    (kallsyms, KernelLayout { images, bpf_programs, tracepoint_ips })
}
