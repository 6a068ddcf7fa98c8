//! Stacks of long blocks, and of whoever ends them.
//!
//! Unwinding a kernel stack is the dear part, and a blocked task's stays as it is, so that waits
//! until the block is known to have been long. User frames can be read only from the task itself,
//! so they are saved at each block.
//!
//! Where the recorder unwinds, a probe has perf_event sample the current task instead. A task's user
//! stack is unchanged when it resumes, so it is sampled then, and a short block costs no copy.

use aya_ebpf::EbpfContext;
use aya_ebpf::maps::ProgramArray;
use perfweave_abi::lifecycle::{self, Header, Ids, LongBlock, Stacks};
use perfweave_abi::ring::context::is_tasks_own;

use crate::identity::Known;
use crate::kernel::{self, Address, Typed, now_ns, setting};
use crate::maps::{BLOCKS, Block, STACK_EVENTS};
use crate::output::{Cpu, send_off_cpu};
use crate::runtimes;
use crate::target::is_target;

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
fn begin_block(cpu: Cpu, task: Known) -> Option<&'static Block> {
    let block = block_of(task)?;
    // Another blocked task had this entry, and its stacks will never be sent.
    if block.tid.get() != 0 && block.tid.get() != task.ids.tid.into() {
        cpu.control.lost_stacks.increment();
    }
    block.tid.set(task.ids.tid.into());
    block.since_ns.set(now_ns());
    Some(block)
}

#[inline(always)]
pub fn note_block(context: &impl EbpfContext, cpu: Cpu, task: Known) {
    if let Some(block) = begin_block(cpu, task)
        && setting!(copies_stacks) == 0
    {
        kernel::own_stack(context, block.user_frames.as_ptr(), true);
    }
}

/// Notes a block whose start no probe saw. Its user frames cannot be walked from another task.
#[inline(always)]
pub fn note_older_block(cpu: Cpu, task: Known) {
    begin_block(cpu, task).inspect(|block| kernel::clear_frames(block.user_frames.as_ptr()));
}

/// Returns the time of the waker's sample if its stack was copied, or else zero.
#[inline(always)]
pub fn report_waker(context: &impl EbpfContext, cpu: Cpu, waker: Known, woken: Known) -> u64 {
    let Some(block) = block_of(woken) else { return 0 };
    let blocked_ns = long_block_ns(woken, block);
    if blocked_ns == 0 {
        return 0;
    }
    let block = describe(cpu, lifecycle::WAKER_STACKS, waker, woken, blocked_ns);
    // The task that an interrupt cut into had no part in it, so its stack is not copied.
    if setting!(copies_stacks) != 0
        && is_tasks_own(cpu.control.context.get())
        && kernel::may_copy_own_stack()
    {
        STACK_EVENTS.output(context, block, 0);
        return block.header.time_ns;
    }
    send_off_cpu(cpu, |record: &mut Stacks| {
        record.block = block;
        kernel::own_stack(context, &raw mut record.kernel_frames, false);
        match setting!(copies_stacks) {
            0 => kernel::own_stack(context, &raw mut record.user_frames, true),
            _ => record.user_frames[0] = 0,
        }
    });
    0
}

/// Reports what the current thread's runtime adds to the copy of its stack that was taken at `time_ns`.
#[inline(always)]
pub fn report_runtime(
    context: &impl EbpfContext,
    walker: &ProgramArray,
    cpu: Cpu,
    ids: Ids,
    time_ns: u64,
) {
    if runtimes::are_read() && time_ns != 0 && is_target(ids, Address::current_task) {
        runtimes::report(
            context,
            walker,
            Header { kind: lifecycle::WALK_AT_BLOCK, cpu: cpu.number, time_ns },
            ids,
        );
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
        send_off_cpu(cpu, |record: &mut Stacks| {
            record.block = describe(cpu, lifecycle::BLOCK_STACKS, known, known, blocked_ns);
            match parked {
                Some(task) => kernel::parked_stack(task, &mut record.kernel_frames),
                None => record.kernel_frames[0] = 0,
            }
            Address(block.user_frames.as_ptr() as u64).copy_to(&mut record.user_frames);
        });
    }
    block.tid.set(0);
}

/// Runs in each task that has just been switched in.
#[inline(always)]
pub fn report_resumed(context: &impl EbpfContext, cpu: Cpu, walker: &ProgramArray) -> Option<()> {
    let task = Known::current().filter(|task| !task.is_idle())?;
    let block = block_of(task).filter(|block| block.tid.get() == task.ids.tid.into())?;
    let blocked_ns = long_block_ns(task, block);
    block.tid.set(0);
    if blocked_ns != 0 && kernel::may_copy_own_stack() {
        let record = describe(cpu, lifecycle::BLOCK_STACKS, task, task, blocked_ns);
        STACK_EVENTS.output(context, record, 0);
        report_runtime(context, walker, cpu, task.ids, record.header.time_ns);
    }
    Some(())
}

#[inline(always)]
pub fn describe(cpu: Cpu, kind: u32, owner: Known, blocked: Known, blocked_ns: u64) -> LongBlock {
    let (header, blocked_tid) = (cpu.header(kind), blocked.ids.tid.into());
    LongBlock { header, ids: owner.ids, blocked_tid, blocked_ns }
}
