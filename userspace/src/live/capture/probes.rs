//! Loads the eBPF programs and attaches them. Nothing is pinned, so the programs end with this process.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::kprobe::KProbeLink;
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{
    BtfTracePoint, Iter, KProbe, PerfEvent, RawTracePoint, RawTracePointRunOptions, TestRun,
};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use perfweave_abi::request::{self, Reading};
use perfweave_abi::ring::Control;
use perfweave_abi::settings::{avoid, target};
use perfweave_abi::slot::Slot;
use perfweave_abi::{BLOCK_ENTRIES, DISK_ENTRIES, PROGRAM_START_ENTRIES, marks, runtime, socket};
use zerocopy::{FromZeros, IntoBytes};

use super::bpf_maps::BpfMaps;
use super::function_probes::FunctionProbes;
use super::kernel_features::{self, RESUMED};
use super::looks::Looks;
use super::probe_choice::{LIFECYCLE, SOFT_INTERRUPTS, common_programs, hooks, scheduler_programs};
use super::probe_settings::{ProbeOptions, settings};
use super::probed_files::{MappingListener, ProbedFiles};
use super::request_probes::RequestPrograms;
use super::runtimes::RuntimeTables;
use super::slot_rings::SlotRings;
use super::target::Target;
use super::walkers::{self, Hook};
use super::{object, sockets};
use crate::events::Lane;
use crate::events::perf_data::record::TaskId;
use crate::events::tracepoint::Recorded;
use crate::host::btf::Btf;
use crate::host::kernel::Kallsyms;
use crate::host::kernel_bugs::{Bug, KernelDescription, SLEEPING_RING_LOCK};
use crate::host::process::Proc;
use crate::host::sys::memory::SharedMemory;
use crate::host::{btf, labelled, read_text, sys};
use crate::programs::uprobes::Uprobes;
use crate::text::say;

/// A kernel without [`RESUMED`] gets a kprobe on this function. The compiler may add a suffix to its name.
const RESUMED_FUNCTION: &str = "finish_task_switch";

const CURRENT_TASK: &str = "current_task";
const WAITING_TASKS: &str = "waiting_tasks";
const THROTTLED_TASKS: &str = "throttled_tasks";
const BLOCKED_TASKS: &str = "blocked_tasks";

pub struct Probes {
    links: Vec<BtfTracePointLink>,
    resumed_link: Option<KProbeLink>,
    /// Whether the probes of [`SOFT_INTERRUPTS`] are loaded, and wait to be attached until a storm of soft interrupts
    /// comes.
    awaits_storm: bool,
    function_probes: FunctionProbes,
    known_sockets: SharedMemory,
    uprobes: Option<ProbedFiles>,
    /// This field must be dropped after `uprobes`, since some kernels can free a uprobe's program while the program
    /// runs.
    ebpf: Ebpf,
    scheduler: Vec<String>,
    /// The shortest block that is named, if any is.
    pub(super) naming_min: Option<Duration>,
    looks_at_blocks: bool,
    reports_current_tasks: bool,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    pub(super) slots: SlotRings,
    pub(super) lifecycle: RingBuf<MapData>,
    pub(super) requests: RingBuf<MapData>,
    pub(super) runtime_records: RingBuf<MapData>,
    pub tables: Arc<BpfMaps>,
    /// The tables of `--runtimes`, if that is on.
    pub runtimes: Option<Arc<RuntimeTables>>,
    /// The program that keeps a target's samples, where there is a target.
    pub sample_filter: Option<OwnedFd>,
    /// The perf event array through which the probes send copies of stacks, where copies are wanted.
    pub stack_events: Option<OwnedFd>,
}

impl Probes {
    /// Loads every program, and attaches all but the scheduler's.
    pub fn load(options: &ProbeOptions) -> Result<Self> {
        Self::try_load(options).map_err(explain_refusal)
    }

    fn try_load(options: &ProbeOptions) -> Result<Self> {
        // Each reading of the BTF takes some 20 MB, so this block frees ours before Aya reads its own.
        let (settings, cast_id, always, scheduler, functions) = {
            let bytes = btf::read()?;
            let btf = Btf::parse(&bytes)?;
            if SLEEPING_RING_LOCK.may_be_in(&KernelDescription::of_running(&btf)) {
                let Bug { effect, reference, action, .. } = SLEEPING_RING_LOCK;
                bail!(
                    "this kernel cannot be traced safely, since {effect} ({reference}); {action}"
                );
            }
            warn_of_lacking_features(&btf, options);
            let always = common_programs(&btf);
            // Only programs that the JIT compiles can call a kernel function.
            let is_compiled = kernel_features::compiles_probes();
            let cast_id = btf.function_id("bpf_rdonly_cast").filter(|_| is_compiled);
            let settings = settings(&btf, options, cast_id.is_some())?;
            let scheduler = if options.wants_scheduler {
                scheduler_programs(&btf, options, &settings)
            } else {
                Vec::new()
            };
            let functions = options.sockets.map(|_| sockets::probed_functions(&btf));
            (settings, cast_id, always, scheduler, functions.unwrap_or_default())
        };
        let slots = u32::try_from(options.ring_bytes.iter().sum::<usize>() / size_of::<Slot>())
            .map_err(|_| anyhow!("the rings are too large; give -m less"))?;
        let has_marks = [settings.target, settings.sockets_target].contains(&target::MARKED);
        let mark_pages = if has_marks { marks::PAGES } else { 1 };
        let known_sockets = if options.sockets.is_some() { socket::KNOWN_ENTRIES } else { 1 };
        let if_naming = |entries| if options.naming_min.is_some() { entries } else { 1 };
        let reads_runtimes = options.runtimes_bytes != 0;
        let if_runtimes = |entries| if reads_runtimes { entries } else { 1 };
        let log_level = log::max_level() as u8;
        let mut readings = [Reading::new_zeroed(); request::PROGRAMS];
        for (reading, handler) in readings.iter_mut().zip(options.handlers) {
            *reading = handler.reading;
        }
        // Aya's two readings of the BTF are the peak of the start-up's memory, which `--max-memory` must cover.
        sys::memory::release_code_pages();
        let mut ebpf = EbpfLoader::new()
            .override_global("READINGS", readings.as_bytes(), true)
            .override_global("SETTINGS", settings.as_bytes(), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("SLOTS", slots)
            .map_max_entries("CONTROLS", options.ring_bytes.len() as u32)
            .map_max_entries("LIFECYCLE", settings.lifecycle_bytes)
            .map_max_entries("REQUESTS", settings.requests_bytes)
            .map_max_entries(
                "OPEN_CALLS",
                if settings.notes_calls != 0 { request::CALL_ENTRIES } else { 1 },
            )
            .map_max_entries("MARKS", mark_pages)
            .map_max_entries("KNOWN_SOCKETS", known_sockets)
            .map_max_entries(
                "BLOCKS",
                if options.off_cpu_min.is_some() { BLOCK_ENTRIES } else { 1 },
            )
            .map_max_entries("NAMINGS", if_naming(BLOCK_ENTRIES))
            .map_max_entries("DISK_TALLIES", if_naming(DISK_ENTRIES))
            .map_max_entries("DIRTIERS", if_naming(DISK_ENTRIES))
            .map_max_entries(
                "RUNTIME_RECORDS",
                options.runtimes_bytes.max(rustix::param::page_size() as u32),
            )
            .map_max_entries("RECIPES", if_runtimes(runtime::PROCESS_ENTRIES))
            .map_max_entries("DESCRIBED", if_runtimes(runtime::DESCRIBED_ENTRIES))
            .map_max_entries("THREAD_STATES", if_runtimes(runtime::THREAD_ENTRIES))
            .map_max_entries("SERVING", if_runtimes(runtime::SERVING_ENTRIES))
            .map_max_entries("WALK_ROOMS", if_runtimes(2 * options.ring_bytes.len() as u32))
            .load(&object::for_kernel(&settings, cast_id)?)?;

        sys::memory::release_code_pages();
        let aya_btf = aya::Btf::from_sys_fs()?;
        let awaits_storm = options.wants_scheduler && settings.preempt_count_distance != 0;
        let for_storm = SOFT_INTERRUPTS.into_iter().filter(|_| awaits_storm);
        for name in
            always.iter().copied().chain(scheduler.iter().map(String::as_str)).chain(for_storm)
        {
            tracepoint(&mut ebpf, name)?
                .load(name, &aya_btf)
                .with_context(|| format!("the kernel refused the {name} probe"))?;
        }
        // Under `--only-target`, current tasks are not reported, because the switch that ends the turn of a task
        // outside the target may go unrecorded.
        let reports_current_tasks = options.wants_scheduler && !options.only_target;
        if reports_current_tasks {
            current_task(&mut ebpf)?.load().context("the kernel refused the current-task probe")?;
        }
        for name in [WAITING_TASKS, THROTTLED_TASKS].into_iter().filter(|_| options.wants_scheduler)
        {
            task_iterator(&mut ebpf, name)?
                .load("task", &aya_btf)
                .context("the kernel refused the waiting-tasks probe")?;
        }
        // A command has no block that is older than the recording.
        let looks_at_blocks = options.wants_scheduler
            && (options.naming_min.is_some() || !matches!(options.target, Target::Command));
        if looks_at_blocks {
            task_iterator(&mut ebpf, BLOCKED_TASKS)?
                .load("task", &aya_btf)
                .context("the kernel refused the blocked-tasks probe")?;
        }
        let function_probes = FunctionProbes::load(&mut ebpf, functions, &aya_btf)?;
        let mut sample_filter = None;
        if settings.target != target::EVERYTHING
            || reads_runtimes
            || options.avoided & avoid::STACK_COPY_AT_EXIT != 0
        {
            let program: &mut PerfEvent =
                ebpf.program_mut("keep_target").context("no sample filter")?.try_into()?;
            program.load().context("the kernel refused the sample filter")?;
            sample_filter = Some(program.fd()?.as_fd().try_clone_to_owned()?);
        }

        let (mut resumed_link, mut stack_events) = (None, None);
        if options.copies_stacks {
            if !scheduler.iter().any(|name| name == RESUMED) {
                resumed_link = Some(attach_resumed_kprobe(&mut ebpf).map_err(|error| {
                    log::debug!("{error:#}");
                    anyhow!(
                        "--off-cpu with --call-graph unwind needs Linux 6.15, or kprobes; use -g"
                    )
                })?);
            }
            let Some(Map::PerfEventArray(map)) = ebpf.map("STACK_EVENTS") else {
                bail!("no stack events")
            };
            stack_events = Some(map.fd().as_fd().try_clone_to_owned()?);
        }

        let of_blocks =
            [Hook::Wakers, if resumed_link.is_some() { Hook::Kprobes } else { Hook::Blocks }];
        let of_blocks = of_blocks.into_iter().filter(|_| options.copies_stacks);
        for hook in of_blocks.chain([Hook::Samples]).filter(|_| reads_runtimes) {
            walkers::load(&mut ebpf, hook, &aya_btf)?;
        }

        let map = |name, bytes| map_array(&ebpf, name, bytes);
        let tables = Arc::new(BpfMaps {
            program_starts: map("PROGRAM_STARTS", PROGRAM_START_ENTRIES as usize * 8)?,
            marks: map("MARKS", (mark_pages * marks::PAGE_BYTES) as usize)?,
            looks: Looks::new(map("LOOK", Looks::BYTES)?),
        });
        let controls = map("CONTROLS", options.ring_bytes.len() * size_of::<Control<u64>>())?;
        let mut probes = Self {
            slots: SlotRings::new(
                map("SLOTS", slots as usize * size_of::<Slot>())?,
                controls,
                &options.ring_bytes,
            ),
            lifecycle: ebpf.take_map("LIFECYCLE").context("no lifecycle lane")?.try_into()?,
            requests: ebpf.take_map("REQUESTS").context("no requests lane")?.try_into()?,
            uprobes: None,
            function_probes,
            known_sockets: map_array(&ebpf, "KNOWN_SOCKETS", known_sockets as usize * 8)?,
            logger: log::log_enabled!(log::Level::Debug)
                .then(|| EbpfLogger::init(&mut ebpf))
                .transpose()?,
            runtime_records: ebpf
                .take_map("RUNTIME_RECORDS")
                .context("no runtimes lane")?
                .try_into()?,
            runtimes: reads_runtimes.then(|| runtime_tables(&mut ebpf, &tables)).transpose()?,
            tables,
            links: Vec::new(),
            resumed_link,
            awaits_storm,
            naming_min: options.naming_min,
            looks_at_blocks,
            sample_filter,
            stack_events,
            scheduler,
            reports_current_tasks,
            ebpf,
        };
        probes.mark_targets(options.target);
        for name in always {
            probes.attach(name)?;
            if name == LIFECYCLE[0] && settings.pid_namespace_inode != 0 {
                rustix::thread::set_name(&rustix::thread::name()?)?;
            }
        }
        if let Target::Processes(pids) = options.target {
            probes.mark_running_descendants(pids);
        }
        Ok(probes)
    }

    /// Marks the running descendants of `pids`. The fork probe marks only the children of marked processes, so /proc is
    /// read again to find processes that were forked while it was being read.
    fn mark_running_descendants(&self, pids: &[u32]) {
        for _ in 0..3 {
            let mut family = Proc::mounted().with_descendants(pids);
            family.retain(|&pid| !self.tables.is_marked(TaskId::main_thread(pid)));
            if family.is_empty() {
                return;
            }
            family.into_iter().for_each(|pid| self.tables.mark(pid, marks::PROCESS));
        }
    }

    fn mark_targets(&self, target: &Target) {
        match target {
            Target::Processes(pids) => {
                pids.iter().for_each(|&pid| self.tables.mark(pid, marks::PROCESS))
            }
            Target::Threads(tids) => {
                tids.iter().for_each(|&tid| self.tables.mark(tid, marks::THREAD))
            }
            // The recorder's main thread launches the command.
            Target::Command => self.tables.mark(std::process::id(), marks::LAUNCHER),
            Target::Everything | Target::Cgroup(_) => {}
        }
    }

    fn attach(&mut self, name: &str) -> Result<()> {
        let program = tracepoint(&mut self.ebpf, name)?;
        let link = program.attach().with_context(|| format!("cannot attach to {name}"))?;
        self.links.push(program.take_link(link)?);
        Ok(())
    }

    pub(super) fn attach_scheduler(&mut self) -> Result<()> {
        self.function_probes.attach(&mut self.ebpf)?;
        self.scheduler.clone().into_iter().try_for_each(|name| self.attach(&name))
    }

    /// Has the probes describe each socket again when it is next used.
    pub(super) fn forget_sockets(&self) {
        let words = self.known_sockets.as_slice::<AtomicU64>().iter();
        words
            .filter(|word| word.load(Ordering::Relaxed) != 0)
            .for_each(|word| word.store(0, Ordering::Relaxed));
    }

    /// Attaches the probes on soft interrupts once a storm of them has been seen. These probes cost something for each
    /// packet, so they are left off until soft interrupts prove to matter.
    pub(super) fn time_soft_interrupts_in_storm(&mut self) {
        if self.awaits_storm && self.slots.has_seen_storm() {
            self.awaits_storm = false;
            if let Err(error) = SOFT_INTERRUPTS.into_iter().try_for_each(|name| self.attach(name)) {
                log::debug!("cannot time soft interrupts: {error:#}");
            }
        }
    }

    pub(super) fn attach_uprobes(&mut self, uprobes: &Uprobes) -> Result<()> {
        let programs = RequestPrograms::load(&mut self.ebpf, &uprobes.handlers)?;
        self.uprobes = Some(ProbedFiles::attach(programs, uprobes.files.take())?);
        Ok(())
    }

    /// Returns the listener for mappings of probed files, or `None` without `--request`.
    pub fn mapping_listener(&self) -> Option<MappingListener> {
        self.uprobes.as_ref().map(ProbedFiles::listener)
    }

    pub fn bystander_hits(&self) -> u64 {
        self.slots.bystander_hits()
    }

    /// Runs a program on `cpu` that sends the CPU's current task through the lifecycle ring.
    pub(super) fn report_current_task(&mut self, cpu: u32) -> Result<()> {
        self.run_on(cpu, false)
    }

    /// Runs a program on `cpu` that reports any switches there that the kernel has not reported.
    pub(super) fn report_last_switches(&mut self, cpu: u32) -> Result<()> {
        self.run_on(cpu, true)
    }

    fn run_on(&mut self, cpu: u32, is_end: bool) -> Result<()> {
        if self.reports_current_tasks {
            let mut there = RawTracePointRunOptions { cpu: Some(cpu), ..Default::default() };
            there.args[0] = is_end.into();
            current_task(&mut self.ebpf)?.test_run(there)?;
        }
        Ok(())
    }

    /// Runs a program for each task, which sends the tasks that wait for a CPU through the lifecycle ring.
    pub(super) fn report_waiting_tasks(&mut self) -> Result<()> {
        if self.scheduler.is_empty() { Ok(()) } else { self.run_for_each_task(WAITING_TASKS) }
    }

    /// Runs a program for each task, which reports the waiting tasks that a CPU limit holds back.
    pub fn report_throttled_tasks(&mut self) {
        if !self.scheduler.is_empty()
            && let Err(error) = self.run_for_each_task(THROTTLED_TASKS)
        {
            log::debug!("cannot list the tasks that are throttled: {error:#}");
        }
    }

    /// Runs a program for each task, which reports the blocks that began before the probes did. If blocks are named, it
    /// also reports those that have lasted for `least`.
    pub fn look_at_blocks(&mut self, least: Duration) {
        self.tables.looks.prepare(least);
        if self.looks_at_blocks
            && let Err(error) = self.run_for_each_task(BLOCKED_TASKS)
        {
            log::debug!("cannot list the tasks that are blocked: {error:#}");
        }
    }

    fn run_for_each_task(&mut self, name: &str) -> Result<()> {
        let program = task_iterator(&mut self.ebpf, name)?;
        let link = program.attach()?;
        program.take_link(link)?.into_file()?.read_to_end(&mut Vec::new())?;
        Ok(())
    }

    /// Detaches the probes, in the reverse of the order in which they were attached.
    pub(super) fn detach(&mut self) {
        self.links.drain(..).rev().for_each(drop);
        (self.resumed_link, self.awaits_storm) = (None, false);
        self.function_probes.detach();
        self.uprobes = None;
    }

    pub(super) fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }

    /// Returns, for each lane, how often the kernel skipped a probe that would have interrupted itself.
    pub(super) fn skipped_runs(&self) -> [(Lane, u64); 3] {
        let skipped = |name: &str| {
            let fd = self.ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd();
            labelled(&read_text(format!("/proc/self/fdinfo/{fd}"))?, "recursion_misses")?
                .parse::<u64>()
                .ok()
        };
        [
            (Lane::Scheduler, hooks(Recorded::WithScheduler).filter_map(skipped).sum()),
            (Lane::Requests, hooks(Recorded::WithSockets).filter_map(skipped).sum()),
            (Lane::Lifecycle, LIFECYCLE.into_iter().filter_map(skipped).sum()),
        ]
    }
}

fn warn_of_lacking_features(btf: &Btf, options: &ProbeOptions) {
    let names = options.naming_min.map(|_| kernel_features::of_block_names(btf));
    let reads_strings = options.handlers.iter().any(|handler| handler.reading.copies_string != 0);
    let labels = reads_strings.then(kernel_features::untouched_labels);
    if let Some(warning) = kernel_features::warning(names.into_iter().flatten().chain(labels)) {
        say!("perfweave: {warning}");
    }
}

fn attach_resumed_kprobe(ebpf: &mut Ebpf) -> Result<KProbeLink> {
    let function = Kallsyms::full_name_of(RESUMED_FUNCTION).context("no function to probe")?;
    let program: &mut KProbe =
        ebpf.program_mut(RESUMED_FUNCTION).context("no kprobe")?.try_into()?;
    program.load()?;
    let link = program.attach(function, 0)?;
    Ok(program.take_link(link)?)
}

fn tracepoint<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut BtfTracePoint> {
    Ok(ebpf.program_mut(name).with_context(|| format!("no {name} probe"))?.try_into()?)
}

fn current_task(ebpf: &mut Ebpf) -> Result<&mut RawTracePoint> {
    Ok(ebpf.program_mut(CURRENT_TASK).context("no current-task probe")?.try_into()?)
}

fn task_iterator<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Iter> {
    Ok(ebpf.program_mut(name).with_context(|| format!("no {name} probe"))?.try_into()?)
}

fn runtime_tables(ebpf: &mut Ebpf, tasks: &Arc<BpfMaps>) -> Result<Arc<RuntimeTables>> {
    let recipes = ebpf.take_map("RECIPES").context("no table of recipes")?.try_into()?;
    let described = map_array(ebpf, "DESCRIBED", runtime::DESCRIBED_ENTRIES as usize * 8)?;
    let serving_bytes = runtime::SERVING_ENTRIES as usize * size_of::<runtime::Serving<u64>>();
    let serving = map_array(ebpf, "SERVING", serving_bytes)?;
    Ok(Arc::new(RuntimeTables::new(tasks.clone(), recipes, described, serving)))
}

fn map_array(ebpf: &Ebpf, name: &str, bytes: usize) -> Result<SharedMemory> {
    let Some(Map::Array(array)) = ebpf.map(name) else { bail!("no array {name}") };
    SharedMemory::map(array.fd().as_fd(), bytes).with_context(|| format!("cannot map {name}"))
}

/// Adds a remedy to the kernel's errors that have one. Only the first line of a kernel error is shown, because a
/// verifier's log can run to megabytes.
fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    log::debug!("{error:#}");
    let errno =
        error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error());
    let headline = error.to_string();
    let headline = headline.lines().next().unwrap_or_default();
    match errno {
        Some(libc::EPERM) => anyhow!(
            "the kernel does not permit BPF here ({headline}); run as root outside any user namespace or seccomp filter, and on Linux 5.10 raise `ulimit -l`"
        ),
        Some(libc::E2BIG)
            if error.chain().any(|cause| cause.is::<aya::programs::ProgramError>()) =>
        {
            anyhow!(
                "{headline}: it is too complex for this kernel's verifier; leave out an option, such as --only-target"
            )
        }
        Some(libc::ENOMEM | libc::E2BIG) => {
            anyhow!("there is not enough memory for the probes' rings; give -m less")
        }
        Some(errno) => anyhow!(
            "{headline}: {}; -v shows the details",
            std::io::Error::from_raw_os_error(errno).kind()
        ),
        None => error,
    }
}
