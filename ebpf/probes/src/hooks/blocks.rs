//! What a task does just before it blocks, that its registers do not show: it finds a kernel lock taken,
//! reclaims memory, or faults on a file.

use aya_ebpf::programs::BtfTracePointContext as Context;
use perfweave_abi::lifecycle;
use perfweave_abi::resource::{Reclaim, lock};
use perfweave_abi::settings::ABSENT;

use super::tracepoints;
use crate::identity::Known;
use crate::kernel::{Address, block_offset, now_us, setting};
use crate::naming::{faults_of, naming_of};
use crate::output::{Cpu, send_if_roomy};
use crate::target::{group_cgroup_id, is_target};

// The flags of `contention_begin`.
const SPINS: u32 = 1;
const READ_OR_WRITE: u32 = 2 | 4;
const RT_OR_PER_CPU: u32 = 8 | 16;
const MUTEX: u32 = 32;

tracepoints! {
    // `contention_end` has no probe: it runs inside every contended spinlock, and would lengthen that.
    contention_begin => on_contention;
    mm_vmscan_direct_reclaim_begin => on_reclaim(lifecycle::RECLAIM_BEGIN, false);
    mm_vmscan_direct_reclaim_end => on_reclaim(lifecycle::RECLAIM_END, false);
    mm_vmscan_memcg_reclaim_begin => on_reclaim(lifecycle::RECLAIM_BEGIN, true);
    mm_vmscan_memcg_reclaim_end => on_reclaim(lifecycle::RECLAIM_END, false);
    mm_filemap_fault => on_file_fault(false);
    // In place of the one above, which came with Linux 6.11. It misses a page that is already being read.
    mm_filemap_add_to_page_cache => on_file_fault(true);
}

#[inline(always)]
fn on_contention(context: &Context, _: Cpu) -> Option<()> {
    let flags: u32 = context.arg(1);
    if flags & SPINS != 0 {
        return None;
    }
    let task = Known::current()?;
    task.memo.contended_us.set(now_us());
    if setting!(naming_min_ns) != 0 {
        let kind = match flags {
            MUTEX => lock::MUTEX,
            _ if flags & RT_OR_PER_CPU == 0 && flags & READ_OR_WRITE != 0 => lock::RWSEM,
            _ => lock::OTHER,
        };
        let naming = naming_of(task)?;
        naming.lock.set(kind as u8);
        naming.object.set(context.arg(0));
    }
    Some(())
}

#[inline(always)]
fn on_reclaim(_: &Context, cpu: Cpu, kind: u32, has_cgroup: bool) -> Option<()> {
    let (task, address) = (Known::current()?, Address::current_task());
    if setting!(only_target) != 0 && !is_target(task.ids, || address) {
        return None;
    }
    let mut cgroup_id = 0;
    if has_cgroup && block_offset!(scan_cgroup) != ABSENT {
        // The task points into the `scan_control` of its reclaim. Most kernels pass no cgroup.
        let state = address.follow(block_offset!(task_reclaim_state));
        let scan = Address(state.0.wrapping_sub(block_offset!(scan_reclaim_state).into()));
        cgroup_id = group_cgroup_id(scan.follow(block_offset!(scan_cgroup)));
    }
    if !send_if_roomy(&Reclaim { header: cpu.header(kind), ids: task.ids, cgroup_id }) {
        cpu.control.lost_lifecycle.increment();
    }
    Some(())
}

#[inline(always)]
fn on_file_fault(context: &Context, _: Cpu, is_given_page: bool) -> Option<()> {
    let (naming, argument) = (naming_of(Known::current()?)?, Address(context.arg(0)));
    let mapping =
        if is_given_page { argument.follow(block_offset!(page_mapping)) } else { argument };
    naming.fault_mapping.set(mapping.0);
    naming.faults.set(faults_of(Address::current_task()));
    Some(())
}
