//! One session: the checks before it, its start, the loop that drains the rings, and its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::pipeline_thread::{BatchProcessor, PipelineThread};
use super::plan::Plan;
use super::signals::{Arrival, Signals};
use super::{Budget, Capture, HANG, LiveSink};
use crate::events::catalog::own_tracepoints;
use crate::events::perf_data::writer::Style;
use crate::events::{Body, Event, Trigger};
use crate::host::checks::Status;
use crate::host::kernel::Kallsyms;
use crate::host::process::WantedMaps;
use crate::host::{checks, description, kernel, limits, sys};
use crate::live::capture::bpf_maps::BpfMaps;
use crate::live::capture::decode::{Decoder, Interest};
use crate::live::capture::fact_lookup::FactLookup;
use crate::live::capture::merge_slots::SlotMerger;
use crate::live::capture::off_cpu::BlockSamples;
use crate::live::capture::proc_task_info::ProcTaskInfo;
use crate::live::capture::request_hits::HitDecoder;
use crate::live::capture::rings::Rings;
use crate::live::capture::runtime_source::LiveRuntimes;
use crate::live::capture::runtime_tasks::RuntimeTasks;
use crate::live::capture::target::Target;
use crate::programs::binaries::Binaries;
use crate::recording::pipeline::runtimes::Runtimes;
use crate::recording::pipeline::{Finished, LivePipeline};
use crate::recording::write::recording::{FileTemplate, KernelLayout};
use crate::text::say;

/// The least time between two passes over the rings. Without it, a burst of forks would wake the recorder for every
/// record.
const PASS_GAP: Duration = Duration::from_millis(2);
/// The time between two polls of the rings while processes keep starting but none has mapped a new binary for
/// [`SLOW_AFTER_NS`].
const SLOW_PASS_GAP: Duration = Duration::from_millis(20);
const SLOW_AFTER_NS: u64 = 100_000_000;
/// How long before the end of a period the recorder looks for throttled tasks. The lead is needed because tokio's
/// timers may be a little late.
const THROTTLE_CHECK_LEAD: Duration = Duration::from_millis(4);
/// How often a long-running session gives back its spare memory. Otherwise each buffer would keep the size of the
/// largest burst, and glibc would keep all the memory that has been freed.
const SHRINK_GAP: Duration = Duration::from_secs(2);
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);
const HELD_BINARIES_LIMIT: u64 = 4096;

/// Fails if this machine can record nothing. Otherwise warns of what a recording cannot see, unless `is_quiet`.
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

/// Prepares the process for a command that runs until it is stopped and must use little memory.
pub fn prepare_long_run(takes_triggers: bool, is_quiet: bool) -> Result<Signals> {
    sys::share_heap();
    Signals::catch_unused()?;
    let signals = Signals::catch(takes_triggers)?;
    preflight(is_quiet)?;
    limits::raise();
    Ok(signals)
}

/// What a sink is made from.
pub struct Start {
    pub template: FileTemplate,
    pub kallsyms: Kallsyms,
    pub time_ns: u64,
    /// The binaries that processes map, or `None` where nothing is sampled.
    pub binaries: Option<Arc<Binaries>>,
    pub tables: Arc<BpfMaps>,
}

pub struct Session<O> {
    rings: Rings,
    pipeline_thread: PipelineThread<O>,
    binaries: Option<Arc<Binaries>>,
    budget: Budget,
    /// The time between two looks at the blocks that go on, and how long a block must have lasted for them.
    look_gap: Duration,
    look_min: Duration,
    last_look: Instant,
    throttle_check_gap: Option<Duration>,
    last_pass: Instant,
    last_shrink: Instant,
    /// The bytes that have been taken since the last pass over all the rings. None of them is released before the next
    /// such pass.
    unreleased_bytes: usize,
    /// Triggers that no batch has taken yet.
    triggers: Vec<Event>,
    pub start_ns: u64,
}

impl<O: LiveSink> Session<O> {
    pub fn start(
        capture: &Capture,
        plan: &Plan,
        open: impl FnOnce(Start) -> Result<O>,
    ) -> Result<Self> {
        let mut perf_rings = plan.open_side_band(capture)?;
        let kernel_reader = (!capture.budget.runs_long).then(|| std::thread::spawn(read_kernel));
        let probes = plan.load_probes(capture)?;
        let mut catalog = plan.open_events(capture, &probes, &mut perf_rings)?;
        let block_samples = BlockSamples::add_to(
            &mut catalog,
            capture.off_cpu_min.is_some(),
            capture.reads_blocked_stacks(),
        );
        let runtime_tasks = probes.runtimes.as_ref().filter(|_| capture.sockets.is_some());
        let runtime_tasks =
            runtime_tasks.map(|tables| RuntimeTasks::start(tables, &mut catalog)).transpose()?;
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
        let wanted = WantedMaps {
            with_data: plan.sampling.is_unwound_later(),
            count_limit: capture.budget.mappings / 2,
        };
        let mut task_info = ProcTaskInfo::new(tables.clone(), binaries.clone(), wanted);
        task_info.runtimes = probes.runtimes.clone();
        let interest = match capture.target {
            Target::Everything => Interest::Everyone,
            Target::Cgroup(_) => Interest::Sampled,
            _ => Interest::Marked,
        };
        let attrs = catalog.attrs();
        let features = description::features(&plan.possible, &plan.online);

        let rings = Rings::start(probes, perf_rings, capture.uprobes.as_ref())?;
        let start_ns = rings.start_ns;
        let decoder = Decoder {
            attrs: attrs.clone(),
            own_pid: std::process::id(),
            interest,
            block_samples,
            runtime_tasks,
            facts: FactLookup::new(plan.possible.clone(), capture.times_interrupts),
            hits: capture.uprobes.as_ref().map(HitDecoder::new).unwrap_or_default(),
            probed_files: rings.probes.mapping_listener(),
            tables,
            binaries: binaries.clone(),
            follows_mappings: needs_mappings || capture.naming_min().is_some(),
            recent_binaries: Default::default(),
            modules: kernel.images[1..].to_vec(),
        };
        let snapshots = task_info.scan(if needs_mappings {
            capture.target.running_pids()
        } else {
            Vec::new()
        })?;

        let template = FileTemplate { style: Style::default(), catalog, features, kernel };
        let sink = open(Start {
            template,
            kallsyms,
            time_ns: start_ns,
            binaries: binaries.clone(),
            tables: decoder.tables.clone(),
        })?;
        let unwinder = plan.unwinder(capture, &attrs, decoder.block_samples.ongoing);
        let runtimes = rings.probes.runtimes.clone().map(|tables| {
            Runtimes::new(
                tables.builds.clone(),
                LiveRuntimes::new(tables),
                capture.budget.function_names_bytes,
            )
        });
        let mut pipeline =
            LivePipeline::new(attrs, task_info, sink).unwinding(unwinder).reading(runtimes);
        let slot_merger = SlotMerger::new(start_ns);
        pipeline.mappings_limit = capture.budget.mappings;
        pipeline.limit_connections(capture.budget.connections);
        let pipeline_thread =
            PipelineThread::start(BatchProcessor { decoder, slot_merger, pipeline, snapshots })?;
        Ok(Self {
            rings,
            pipeline_thread,
            binaries,
            budget: capture.budget,
            look_gap: match capture.ongoing_block_min {
                Some(_) => Duration::ZERO,
                None => capture.naming_min().map_or(Duration::MAX, |_| HANG),
            },
            look_min: capture.ongoing_block_min.unwrap_or(HANG),
            last_look: Instant::now(),
            throttle_check_gap: capture.throttle_check_gap,
            last_pass: Instant::now(),
            last_shrink: Instant::now(),
            unreleased_bytes: 0,
            triggers: Vec::new(),
            start_ns,
        })
    }

    /// Drains the rings until a stop signal comes, `duration` is over, the sink fails, `goes_on` returns false, or
    /// `ending` completes. Returns the value of `ending` in the last case. `goes_on` is called at each tick.
    pub async fn run<T>(
        &mut self,
        signals: &mut Signals,
        duration: Option<Duration>,
        ending: impl Future<Output = T>,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<Option<T>> {
        let wakeups = sys::watch_readable(self.rings.wakeups().try_clone_to_owned()?)?;
        let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
        let time_up = async {
            tokio::time::sleep_until(deadline?).await;
            Some(())
        };
        let (mut time_up, mut ending) = (pin!(time_up), pin!(ending));
        let mut tick = tokio::time::interval(self.budget.tick);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut throttle_check = self.throttle_checks();
        loop {
            let poll_gap = self.poll_gap();
            let woken = async {
                let readable =
                    async { wakeups.readable().await.map(|mut guard| guard.clear_ready()) };
                match poll_gap {
                    Some(gap) => tokio::time::timeout(gap, readable).await.unwrap_or(Ok(())),
                    None => readable.await,
                }
            };
            tokio::select! {
                biased;
                value = &mut ending => return Ok(Some(value)),
                arrival = signals.arrival() => match arrival {
                    Arrival::Stop => return Ok(None),
                    Arrival::Trigger => {
                        let time_ns = sys::monotonic_ns();
                        self.triggers.push(Event { time_ns, cpu: 0, body: Body::Trigger(Trigger::Signal) });
                    }
                },
                _ = &mut time_up, if deadline.is_some() => return Ok(None),
                Some(_) = async { Some(throttle_check.as_mut()?.tick().await) } => self.rings.probes.report_throttled_tasks(),
                _ = tick.tick() => {
                    if self.pipeline_thread.has_failed() || !goes_on() {
                        return Ok(None);
                    }
                    if self.last_look.elapsed() >= self.look_gap || self.rings.probes.tables.looks.is_due() {
                        self.last_look = Instant::now();
                        self.rings.probes.look_at_blocks(self.look_min);
                    }
                    self.drain();
                }
                woken = woken => {
                    woken?;
                    // This blocks the thread on purpose, because each further wake-up would interrupt tokio's sleep.
                    std::thread::sleep(PASS_GAP.saturating_sub(self.last_pass.elapsed()));
                    self.drain();
                }
            }
        }
    }

    /// Returns a timer that fires just before the end of each period of `throttle_check_gap`. The periods are counted
    /// from the session's start.
    fn throttle_checks(&self) -> Option<Interval> {
        let (gap, age) =
            (self.throttle_check_gap?, Duration::from_nanos(sys::monotonic_ns() - self.start_ns));
        let mut checks = tokio::time::interval_at(
            (Instant::now() + gap).checked_sub(age + THROTTLE_CHECK_LEAD)?,
            gap,
        );
        checks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Some(checks)
    }

    /// Returns the longest time to wait for a wake-up, if a new mapping could fail to cause one.
    fn poll_gap(&self) -> Option<Duration> {
        let last_new_ns = self.binaries.as_ref()?.last_new_ns();
        let is_slow = sys::monotonic_ns() > last_new_ns + SLOW_AFTER_NS;
        self.rings.has_silent_doorbell().then_some(if is_slow { SLOW_PASS_GAP } else { PASS_GAP })
    }

    fn drain(&mut self) {
        self.last_pass = Instant::now();
        let backlog_bytes = self.pipeline_thread.backlog_bytes();
        let takes_data = backlog_bytes < self.budget.backlog_bytes;
        if takes_data || self.unreleased_bytes < self.budget.backlog_bytes {
            let mut batch = self.pipeline_thread.empty_batch();
            let stacks_bytes = (self.budget.backlog_bytes / 2).saturating_sub(backlog_bytes);
            self.rings.drain(&mut batch, takes_data, stacks_bytes);
            self.unreleased_bytes =
                if takes_data { 0 } else { self.unreleased_bytes + batch.bytes() };
            batch.notes.append(&mut self.triggers);
            if self.budget.runs_long && self.last_shrink.elapsed() >= SHRINK_GAP {
                (self.last_shrink, batch.asks_to_shrink) = (self.last_pass, true);
                self.rings.shrink();
            }
            self.pipeline_thread.send(batch);
        }
    }

    /// Ends capture, and returns the time at which it ended.
    pub fn stop(&mut self) -> u64 {
        let mut batch = self.pipeline_thread.empty_batch();
        let end_ns = self.rings.stop(&mut batch);
        batch.notes.append(&mut self.triggers);
        self.pipeline_thread.send(batch);
        Signals::release_soon();
        end_ns
    }

    /// Waits until the event thread has handled all that was captured, or for [`CATCH_UP_LIMIT`]. The threads that were
    /// blocked at the end must stay so until then, for their stacks to be read.
    pub fn catch_up(&self) {
        let start = Instant::now();
        while self.pipeline_thread.backlog_bytes() > 0 && start.elapsed() < CATCH_UP_LIMIT {
            std::thread::sleep(PASS_GAP);
        }
    }

    /// Returns how often tasks outside the target have hit the request probes.
    pub fn bystander_hits(&self) -> u64 {
        self.rings.probes.bystander_hits()
    }

    /// Waits for the event thread. Returns the finished pipeline, and how many events came too late to keep their own
    /// time.
    pub fn finish(self) -> (Finished<O>, u64) {
        self.pipeline_thread.finish()
    }
}

fn read_kernel() -> (Kallsyms, KernelLayout) {
    let kallsyms = Kallsyms::read();
    let functions: Vec<_> = own_tracepoints().map(|tracepoint| tracepoint.function).collect();
    let (proper, mut bpf_programs, tracepoint_ips) = kallsyms.layout(&functions);
    kernel::trim_bpf_programs(&mut bpf_programs);
    let images = [proper].into_iter().chain(kernel::modules()).collect();
    (kallsyms, KernelLayout { images, bpf_programs, tracepoint_ips })
}
