//! Runs capture and the pipeline, for `record`, `watch` and `top`.
//!
//! ```text
//! main thread    rings -> merge -> batches        never waits for a disk or for /proc
//! event thread   decode -> sort -> pipeline -> sink
//! write thread   compress -> file
//! scan thread    /proc, once
//! tasks thread   parked tasks of runtimes
//! copy thread    binaries -> build-id cache
//! ```

pub mod descendants;
pub mod marked_sockets;
mod pipeline_thread;
pub mod plan;
pub mod running;
pub mod signals;

use std::time::Duration;

use anyhow::Result;
use perfweave_abi::settings::avoid;

use super::capture::kernel_features;
use super::capture::sampling::{CallGraph, Rate, Scope};
use super::capture::sockets::SocketOptions;
use super::capture::target::Target;
use crate::events::cpus::CpuSet;
use crate::events::perf_data::attr::flag;
use crate::host::kernel_bugs::{STACK_COPY_AT_EXIT, STACK_WALK_RACE};
use crate::programs::uprobes::{Handler, Uprobes};
use crate::recording::pipeline::Sink;
use crate::recording::pipeline::task_table::TaskTable;
use crate::text::say;

/// The shortest block that `--request` and `--full` name.
pub const NAMING_MIN: Duration = Duration::from_millis(1);
/// Wherever blocks are named, the recorder looks this often for those that have lasted this long and have not ended.
pub const HANG: Duration = Duration::from_secs(1);

/// What to capture.
pub struct Capture {
    pub target: Target,
    pub only_target: bool,
    /// The CPUs to record, or `None` for all of them.
    pub cpus: Option<CpuSet>,
    pub event_names: Vec<String>,
    /// The names of the events of `--switch-output-event`. They are not recorded, and each occurrence makes a trigger.
    pub trigger_names: Vec<String>,
    pub rate: Rate,
    pub call_graph: Option<CallGraph>,
    pub scope: Scope,
    pub wants_samples: bool,
    pub wants_scheduler: bool,
    pub times_interrupts: bool,
    /// The shortest block whose stacks are wanted.
    pub off_cpu_min: Option<Duration>,
    /// Blocks of at least this length are named.
    pub watched_block_min: Option<Duration>,
    /// Each tick looks for blocks of at least this length that have not ended. Without it, [`HANG`] applies.
    pub ongoing_block_min: Option<Duration>,
    /// Throttled tasks are looked for just before the end of each period of this length.
    pub throttle_check_gap: Option<Duration>,
    /// Whether [`Self::make_full`] has been called.
    pub is_full: bool,
    /// Whether `--runtimes` is on. It has an effect only where the recorder unwinds.
    pub reads_runtimes: bool,
    /// The uprobes of `--request`.
    pub uprobes: Option<Uprobes>,
    /// What `--sockets` is to do, if it is on. [`Self::follow_sockets`] sets this.
    pub sockets: Option<SocketOptions>,
    /// The size of each data ring, if the user chose one. It is a power of two.
    pub ring_bytes: Option<usize>,
    pub budget: Budget,
    /// The operations to avoid on this kernel, as bits of [`avoid`]. [`Self::avoid_kernel_bugs`] sets them.
    pub avoided: u32,
}

impl Capture {
    fn handlers(&self) -> &[Handler] {
        self.uprobes.as_ref().map_or(&[], |uprobes| &uprobes.handlers)
    }

    /// Returns the length of the shortest block whose resource is named, or `None` if no block is named.
    fn naming_min(&self) -> Option<Duration> {
        let asked = self.off_cpu_min.into_iter().chain(self.watched_block_min).min();
        asked.or((self.is_full || self.uprobes.is_some()).then_some(NAMING_MIN))
    }

    /// Returns whether a block that has not ended gets its stack.
    fn reads_blocked_stacks(&self) -> bool {
        self.off_cpu_min.is_some() || (self.watched_block_min.is_some() && self.wants_samples)
    }

    /// Adds what `--full` stands for: unwound stacks with runtimes' frames, the stacks and names of blocks of `block_min` or more, and
    /// interrupts. Any choice that has already been made is kept.
    pub fn make_full(&mut self, block_min: Duration) -> Result<()> {
        (self.is_full, self.times_interrupts) = (true, true);
        let is_unwound =
            matches!(self.call_graph.get_or_insert(CallGraph::UNWIND), CallGraph::Unwind { .. });
        if is_unwound {
            self.read_runtimes();
        }
        match if is_unwound { kernel_features::warning_of_unwound_blocks()? } else { None } {
            Some(warning) => say!("perfweave: {warning}"),
            None => self.off_cpu_min = self.off_cpu_min.or(Some(block_min)),
        }
        Ok(())
    }

    /// Turns `--runtimes` on, or says that this kernel cannot read runtimes.
    pub fn read_runtimes(&mut self) {
        match kernel_features::warning([kernel_features::runtimes()]) {
            Some(warning) => say!("perfweave: {warning}"),
            None => self.reads_runtimes = true,
        }
    }

    /// Turns `--sockets` on, or says that this kernel cannot follow sockets.
    pub fn follow_sockets(&mut self, options: SocketOptions) -> Result<()> {
        match kernel_features::warning_of_sockets()? {
            Some(warning) => say!("perfweave: {warning}"),
            None => self.sockets = Some(options),
        }
        Ok(())
    }

    /// Returns whether anything is sent through the requests ring.
    fn has_requests(&self) -> bool {
        self.uprobes.is_some() || self.sockets.is_some()
    }

    /// Changes how stacks are taken, if the way that was asked for could crash this kernel. Call this after every other
    /// change to the options.
    pub fn avoid_kernel_bugs(&mut self) {
        let has_user_frames = self.scope.excluded & flag::EXCLUDE_CALLCHAIN_USER == 0;
        let has_stacks = self.call_graph.is_some() || self.off_cpu_min.is_some();
        if (has_stacks || self.uprobes.is_some()) && STACK_WALK_RACE.may_be_in_running_kernel() {
            self.avoided |= avoid::USER_STACK_WALK;
            let walks = matches!(
                self.call_graph,
                None | Some(CallGraph::FramePointers | CallGraph::Deferred)
            );
            if has_stacks && has_user_frames && walks {
                self.call_graph = Some(CallGraph::UNWIND);
                say!(
                    "perfweave: this kernel may crash as it follows frame pointers, so copies of stacks are unwound instead; `perfweave doctor` has the bug"
                );
            }
            if self.uprobes.is_some() {
                say!(
                    "perfweave: warning: another profiler that takes call chains could crash this kernel when a thread that --request has probed exits"
                );
            }
        }
        let copies =
            matches!(self.call_graph, Some(CallGraph::Unwind { .. } | CallGraph::Dwarf { .. }));
        if copies && STACK_COPY_AT_EXIT.may_be_in_running_kernel() {
            self.avoided |= avoid::STACK_COPY_AT_EXIT;
        }
    }

    /// Returns whether the kernel may follow the frame pointers of user code.
    fn walks_user_stacks(&self) -> bool {
        self.avoided & avoid::USER_STACK_WALK == 0
    }
}

#[derive(Clone, Copy)]
pub struct Budget {
    /// The memory for the rings of one kind, on all CPUs together.
    pub rings_bytes: usize,
    /// The limit on the batches that wait for the event thread. Past half of it, stacks are no longer unwound. Past the
    /// limit, the data rings are left to overflow. Once as much again has been taken from the other rings, they are
    /// left to overflow too.
    pub backlog_bytes: usize,
    /// The limit on the total number of mappings kept for those processes that announce very many.
    pub mappings: usize,
    /// The most connections that `--sockets` follows at once.
    pub connections: usize,
    /// The memory for the tables of `--call-graph unwind`.
    pub unwind_tables_bytes: u64,
    /// The memory for the names of the functions that `--runtimes` finds.
    pub function_names_bytes: usize,
    /// The longest time between two passes over the rings.
    pub tick: Duration,
    /// Whether memory matters more than speed. Start-up then runs its steps one at a time, and spare memory is given
    /// back.
    pub runs_long: bool,
}

/// The sink of a live session.
pub trait LiveSink: Sink + Send + 'static {
    /// Tells the sink, after each batch, that no event older than `time_ns` is still to come, apart from samples that
    /// wait for a call chain.
    fn catch_up(&mut self, time_ns: u64, tasks: &TaskTable);

    /// Gives back the memory that a burst has left. It is called only under [`Budget::runs_long`].
    fn shrink(&mut self) {}
}
