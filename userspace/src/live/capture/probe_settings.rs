//! What a session asks of the eBPF programs, and how that becomes their settings on this kernel.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Result, bail};
use perfweave_abi::request;
use perfweave_abi::settings::{ABSENT, Settings, target};

use super::kernel_features::LOCK_CONTENTION;
use super::sockets::SocketOptions;
use super::target::Target;
use super::{offsets, sockets, syscalls};
use crate::host::btf::Btf;
use crate::host::cgroup::Hierarchy;
use crate::programs::uprobes::Handler;

const INITIAL_PID_NAMESPACE_INODE: u64 = 0xefff_fffc;

pub struct ProbeOptions<'a> {
    pub target: &'a Target,
    pub wants_scheduler: bool,
    pub only_target: bool,
    pub times_interrupts: bool,
    /// The shortest block whose stacks are wanted.
    pub off_cpu_min: Option<Duration>,
    /// The shortest block to be named. It is given whenever `off_cpu_min` is.
    pub naming_min: Option<Duration>,
    /// Whether the stacks of long blocks are copied, so that the recorder can unwind them.
    pub copies_stacks: bool,
    /// Whether a block that is found going on is reported with its stack.
    pub reads_blocked_stacks: bool,
    /// The operations that the probes must avoid on this kernel, as bits of [`perfweave_abi::settings::avoid`].
    pub avoided: u32,
    /// The size of each CPU's scheduler ring, for every CPU up to the highest possible one. Each size is a power of
    /// two.
    pub ring_bytes: Vec<usize>,
    /// The size of the lifecycle ring, which is a power of two.
    pub lifecycle_bytes: u32,
    pub requests_bytes: u32,
    /// The size of the ring of `--runtimes`, or zero without that option.
    pub runtimes_bytes: u32,
    /// The handlers of `--request`.
    pub handlers: &'a [Handler],
    pub sockets: Option<SocketOptions>,
}

pub(super) fn settings(btf: &Btf, options: &ProbeOptions, can_cast: bool) -> Result<Settings> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino());
    let namespace = namespace.ok().filter(|&inode| inode != INITIAL_PID_NAMESPACE_INODE);
    let (target, target_cgroup_id, target_css_offset) = match options.target {
        Target::Everything => (target::EVERYTHING, 0, ABSENT),
        Target::Cgroup(cgroup) => (target::CGROUP, cgroup.id, css_offset(btf, cgroup.hierarchy)?),
        _ => (target::MARKED, 0, ABSENT),
    };
    let offsets = offsets::find(btf)?;
    // Timing interrupts and naming sockets need the start and end of each soft interrupt anyway.
    let reads_preempt_count = can_cast && !options.times_interrupts && options.naming_min.is_none();
    Ok(Settings {
        target,
        target_cgroup_id,
        target_css_offset,
        only_target: options.only_target.into(),
        copies_stacks: options.copies_stacks.into(),
        reads_blocked_stacks: options.reads_blocked_stacks.into(),
        direct_io_flag: libc::O_DIRECT as u32,
        times_interrupts: options.times_interrupts.into(),
        off_cpu_min_ns: options.off_cpu_min.map_or(0, crate::host::sys::duration_ns),
        cpu_css_offset: Hierarchy::of_cpu()
            .map_or(Ok(ABSENT), |hierarchy| css_offset(btf, hierarchy))?,
        affinity_words: options.ring_bytes.len().div_ceil(64) as u32,
        counts_switches: (!options.only_target && offsets.cfs_rq_rq != ABSENT).into(),
        lifecycle_bytes: options.lifecycle_bytes,
        pid_namespace_inode: namespace.unwrap_or(0) as u32,
        switch_has_state: (btf.tracepoint_arguments("sched_switch") > Some(3)).into(),
        naming_min_ns: options.naming_min.map_or(0, crate::host::sys::duration_ns),
        has_lock_tracepoint: btf.tracepoint_arguments(LOCK_CONTENTION).is_some().into(),
        registers_in_stack: offsets::registers_in_stack(btf)?,
        is_bio_second: (btf.tracepoint_arguments("block_bio_queue") > Some(1)).into(),
        requests_bytes: options.requests_bytes,
        runtimes_bytes: options.runtimes_bytes,
        notes_calls: options
            .handlers
            .iter()
            .any(|handler| handler.reading.call != request::call::NONE)
            .into(),
        preempt_count_distance: offsets::preempt_count_distance(btf)
            .filter(|_| reads_preempt_count)
            .unwrap_or(0),
        avoided: options.avoided,
        worker_flags: offsets::worker_flags(btf),
        sockets_target: options
            .sockets
            .map_or(ABSENT, |sockets| if sockets.needs_marks { target::MARKED } else { target }),
        copies_payloads: options.sockets.is_some_and(|sockets| sockets.has_labels).into(),
        word_type: btf.struct_id("pt_regs").filter(|_| can_cast).unwrap_or(0),
        offsets,
        blocks: offsets::find_for_blocks(btf)?,
        sockets: sockets::offsets(btf),
        syscalls: syscalls::table(),
    })
}

/// Returns the offset in a task's `css_set` of the pointer into a v1 `hierarchy`, or [`ABSENT`] for cgroup v2.
fn css_offset(btf: &Btf, hierarchy: &Hierarchy) -> Result<u32> {
    let Some(options) = &hierarchy.v1_options else { return Ok(ABSENT) };
    let index = |option: &String| {
        btf.enumerator("cgroup_subsys_id", &format!("{}_cgrp_id", option.replace("blkio", "io")))
    };
    match options.iter().find_map(index).zip(btf.offset("css_set.subsys")) {
        Some((index, array)) => Ok(array + 8 * index),
        None => bail!(
            "{} has no controller; give -G a cgroup of another hierarchy",
            hierarchy.mount.display()
        ),
    }
}
