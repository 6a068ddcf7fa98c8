//! Stacks of long blocks, and of whoever ends them.
//!
//! Unwinding a kernel stack is the dear part, and a blocked task's stays as it is, so that waits
//! until the block is known to have been long. User frames can be read only from the task itself,
//! so they are saved at each block.

use aya_ebpf::EbpfContext;
use perfweave_abi::lifecycle::{self, Stacks};

use crate::identity::Known;
use crate::kernel::{self, Address, Typed, now_ns, setting};
use crate::maps::{self, BLOCKS, Block};
use crate::output::{Cpu, has_room_for_stacks};

#[inline(always)]
fn block_of(task: Known) -> Option<&'static Block> {
    BLOCKS.get(task.ids.tid % perfweave_abi::BLOCK_ENTRIES)
}

/// Zero unless the task has been blocked for long enough.
#[inline(always)]
fn long_block_ns(task: Known, block: &Block) -> u64 {
    let blocked_ns = now_ns().saturating_sub(block.since_ns.get());
    let is_its = block.tid.get() == task.ids.tid.into();
    if is_its && blocked_ns >= setting!(off_cpu_min_ns) { blocked_ns } else { 0 }
}

#[inline(always)]
pub fn note_block(context: &impl EbpfContext, cpu: Cpu, task: Known) {
    if let Some(block) = block_of(task) {
        // Another blocked task had this entry, and its stacks will never be sent.
        if block.tid.get() != 0 && block.tid.get() != task.ids.tid.into() {
            cpu.control.lost_stacks.increment();
        }
        block.tid.set(task.ids.tid.into());
        block.since_ns.set(now_ns());
        kernel::own_stack(context, block.user_frames.as_ptr(), true);
    }
}

#[inline(always)]
pub fn report_waker(context: &impl EbpfContext, cpu: Cpu, waker: Known, woken: Known) {
    let Some(block) = block_of(woken) else { return };
    let blocked_ns = long_block_ns(woken, block);
    if blocked_ns != 0 {
        send(cpu, |record| {
            describe(record, cpu, lifecycle::WAKER_STACKS, waker, woken, blocked_ns);
            kernel::own_stack(context, &raw mut record.kernel_frames, false);
            kernel::own_stack(context, &raw mut record.user_frames, true);
        });
    }
}

/// Without `parked`, the task is already running, and its kernel frames are gone.
#[inline(always)]
pub fn report_block(cpu: Cpu, known: Known, parked: Option<Typed>) {
    let Some(block) = block_of(known).filter(|block| block.tid.get() == known.ids.tid.into())
    else {
        return;
    };
    let blocked_ns = long_block_ns(known, block);
    if blocked_ns != 0 {
        send(cpu, |record| {
            describe(record, cpu, lifecycle::BLOCK_STACKS, known, known, blocked_ns);
            match parked {
                Some(task) => kernel::parked_stack(task, &mut record.kernel_frames),
                None => record.kernel_frames[0] = 0,
            }
            Address(block.user_frames.as_ptr() as u64).copy_to(&mut record.user_frames);
        });
    }
    block.tid.set(0);
}

#[inline(always)]
fn describe(
    record: &mut Stacks,
    cpu: Cpu,
    kind: u32,
    owner: Known,
    blocked: Known,
    blocked_ns: u64,
) {
    (record.header, record.ids) = (cpu.header(kind), owner.ids);
    (record.blocked_tid, record.blocked_ns) = (blocked.ids.tid.into(), blocked_ns);
}

#[inline(always)]
fn send(cpu: Cpu, fill: impl FnOnce(&mut Stacks)) {
    if !has_room_for_stacks(cpu) || !maps::send_in_place(fill) {
        cpu.control.lost_stacks.increment();
    }
}
