//! The blocks that go on. No event says anything of them until they end, so the recorder has the kernel run this for each
//! task: as the recording begins, and from time to time where blocks are named.

use core::ffi::c_void;

use aya_ebpf::programs::BtfTracePointContext;
use perfweave_abi::block::{look, purpose};
use perfweave_abi::lifecycle;
use perfweave_abi::resource::{Blocked, BlockedStack};
use perfweave_abi::settings::ABSENT;

use crate::block_class::{self, Sight, UNINTERRUPTIBLE};
use crate::identity::Known;
use crate::kernel::{self, PF_KTHREAD, Typed, block_offset, offset, setting};
use crate::maps::{LOOK, Naming};
use crate::naming::{self, naming_of};
use crate::off_cpu;
use crate::output::{Cpu, is_lane_roomy, send_off_cpu};
use crate::syscall::{Syscall, has_own_registers};
use crate::target::is_target;

#[expect(unsafe_code, reason = "aya has no attribute for an iterator")]
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn blocked_tasks(context: *mut c_void) -> i32 {
    let task = Typed(BtfTracePointContext::new(context).arg(1));
    if !task.is_null() && is_blocked(task) {
        look_at(task);
    }
    0
}

#[inline(always)]
fn is_blocked(task: Typed) -> bool {
    task.read::<u32>(offset!(task_state)) != 0
        && task.read::<u32>(offset!(task_exit_state)) == 0
        && (offset!(task_on_cpu) == ABSENT || task.read::<u8>(offset!(task_on_cpu)) == 0)
}

#[inline(always)]
fn look_at(task: Typed) -> Option<()> {
    if !is_lane_roomy() {
        LOOK.get(look::IS_UNFINISHED)?.set(1);
        return None;
    }
    let (cpu, known) = (Cpu::this()?, Known::task(task)?);
    if setting!(naming_min_ns) == 0 {
        return adopt(cpu, known, task);
    }
    let naming = naming_of(known)?;
    match naming.tid.get() {
        0 => adopt(cpu, known, task),
        tid if tid == known.ids.tid => report(cpu, known, task, naming),
        _ => None,
    }
}

/// Classes a block whose start no probe saw, and follows it from now on like any other. Unless blocks are named, only a
/// block on a resource is worth a record.
#[inline(always)]
fn adopt(cpu: Cpu, known: Known, task: Typed) -> Option<()> {
    let is_selected = Cpu::numbered(task.read(offset!(task_cpu)))?.control.deselected.get() == 0;
    let is_kernels = task.read::<u32>(block_offset!(task_flags)) & PF_KTHREAD != 0;
    if is_kernels || !is_selected || !is_target(known.ids, || task.address()) {
        return None;
    }
    let blocking = block_class::of(cpu, known, task, task.read(offset!(task_state)), Sight::Late);
    if setting!(naming_min_ns) == 0 && blocking.class & purpose::RESOURCE == 0 {
        return None;
    }
    known.introduce(cpu, || task.address());
    announce(cpu, known, task, blocking.class, 0)?;
    if setting!(naming_min_ns) != 0 {
        naming::note_block(known, blocking);
        if setting!(off_cpu_min_ns) != 0 {
            off_cpu::note_older_block(cpu, known);
        }
    }
    Some(())
}

/// Reports a long wait once in each round, however often it times out and is begun again.
#[inline(always)]
fn report(cpu: Cpu, known: Known, task: Typed, naming: &Naming) -> Option<()> {
    let (round, least_ns) = (LOOK.get(look::ROUND)?.get() as u8, LOOK.get(look::LEAST_NS)?.get());
    let blocked_ns = kernel::now_ns().saturating_sub(naming.first_try_ns.get());
    if naming.round.get() == round || blocked_ns < least_ns {
        return None;
    }
    let (class, flags) = (naming.class.get(), task.read(block_offset!(task_flags)));
    if class & purpose::RESOURCE == 0 && !has_own_registers(flags) {
        return None;
    }
    announce(cpu, known, task, class, naming.since_ns.get())?;
    naming.round.set(round);
    if setting!(reads_blocked_stacks) != 0 {
        send_off_cpu(cpu, |record: &mut BlockedStack| {
            record.block =
                off_cpu::describe(cpu, lifecycle::BLOCKED_STACK, known, known, blocked_ns);
            (record.has_registers, record.may_be_lock) = (0, 0);
            if has_own_registers(flags) && !task.bit(block_offset!(task_is_32_bit)) {
                let syscall = Syscall::of(task);
                (record.has_registers, record.thread_pointer) =
                    (1, task.address().thread_pointer());
                record.may_be_lock = block_class::may_be_lock(syscall, class).into();
                syscall.copy_registers(&mut record.registers);
            }
            kernel::parked_stack(task, &mut record.kernel_frames);
        });
    }
    naming::report_ongoing(cpu, known, task, naming)
}

/// Says that the task is blocked, unless it no longer is. `since_ns` is when it left its CPU, or zero.
#[inline(always)]
fn announce(cpu: Cpu, known: Known, task: Typed, class: u8, since_ns: u64) -> Option<()> {
    // The time is read first, so a wake-up after the task is looked at has a later one.
    let header = cpu.header(lifecycle::BLOCKED);
    let state: u32 = task.read(offset!(task_state));
    if state == 0 {
        return None;
    }
    send_off_cpu(cpu, |record: &mut Blocked| {
        (record.header, record.ids, record.class, record.state) =
            (header, known.ids, class.into(), state);
        record.is_in_io =
            (state & UNINTERRUPTIBLE != 0 && task.bit(offset!(task_in_iowait_bit))).into();
        record.elapsed_ns =
            if since_ns == 0 { u64::MAX } else { header.time_ns.saturating_sub(since_ns) };
    });
    Some(())
}
