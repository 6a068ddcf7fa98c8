//! The hot path: switches, wake-ups and migrations, a slot each.
//!
//! Tasks are described before the clock is read, so a name is never younger than its first use.

use aya_ebpf::programs::BtfTracePointContext as Context;
use perfweave_abi::slot::{self, Slot, enqueue, switch};

use super::tracepoints;
use crate::block_class::{Sight, UNINTERRUPTIBLE};
use crate::identity::Known;
use crate::kernel::{Address, Typed, now_ns, offset, opaque, setting};
use crate::maps::WALKER_OF_WAKERS;
use crate::output::Cpu;
use crate::target::{inherit, is_target};
use crate::{
    block_class, naming, off_cpu, requests, run_delay, softirq, steal, throttle, unreported,
};

const DEAD: u32 = 0x80;
/// Of `task->on_rq`, while a waiting task is moved.
const MIGRATING: u8 = 2;

tracepoints! {
    sched_switch => on_switch;
    sched_waking => on_enqueue(slot::WAKING);
    sched_wakeup_new => on_enqueue(slot::WAKEUP_NEW);
    sched_migrate_task => on_enqueue(slot::MIGRATE);
}

#[inline(always)]
fn on_switch(context: &Context, cpu: Cpu) -> Option<()> {
    let (prev_task, next_task) = (Typed(context.arg(1)), Typed(context.arg(2)));
    let (prev, next) = (Known::task(prev_task)?, Known::task(next_task)?);
    // Taken even for a switch that is filtered out, or its wait would be added to the next.
    let stored_wait = if next.is_idle() { 0 } else { run_delay::take(next, next_task) };
    let wait_has_sleep = run_delay::take_has_sleep(next, stored_wait);
    // A block ends here whether or not this CPU is selected.
    if setting!(off_cpu_min_ns) != 0 && setting!(copies_stacks) == 0 && !next.is_idle() {
        off_cpu::report_block(cpu, next, Some(next_task));
    }
    if cpu.control.deselected.get() != 0 {
        return None;
    }
    cpu.control.hard_end_ns.set(0);
    if setting!(counts_switches) != 0 {
        let run_queue = next_task.run_queue();
        unreported::check_at_switch(cpu, prev, prev_task, run_queue);
        steal::check_at_switch(cpu, run_queue);
    }
    throttle::real_time::check_end(cpu, || next_task.address());
    let is_filtered = setting!(only_target) != 0;
    let prev_is_bystander = is_filtered && !is_target(prev.ids, || prev_task.address());
    let next_is_bystander = is_filtered && !is_target(next.ids, || next_task.address());
    if prev_is_bystander && next_is_bystander {
        return None;
    }
    let unknown = cpu.control.head.get();
    let flags = Slot([0; 4])
        .with(switch::WAIT_HAS_SLEEP, wait_has_sleep.into())
        .with(switch::CURRENT_IS_BYSTANDER, prev_is_bystander.into())
        .with(switch::SUBJECT_IS_BYSTANDER, next_is_bystander.into());
    let (flags, stored_wait) = (opaque_flags(flags, unknown), opaque(stored_wait, unknown));
    let flags = opaque_flags(switch_out(context, cpu, prev, flags), unknown);
    // On a real-time kernel a soft interrupt can be preempted.
    cpu.control.context.set(0);

    prev.refresh(cpu, prev_task);
    if stored_wait > throttle::WORTH_A_LOOK_NS {
        next.refresh(cpu, next_task);
        throttle::report(cpu, next, next_task, stored_wait - 1);
    } else {
        next.introduce(cpu, || next_task.address());
    }

    let exit_state: u32 = prev_task.read(offset!(task_exit_state));
    let mut slot = begin(slot::SWITCH, prev, next, next_task);
    (slot.0[1], slot.0[2]) = (slot.0[1] | flags.0[1], slot.0[2] | flags.0[2]);
    cpu.control.checked_ns.set(slot.get(slot::TIME_NS));
    cpu.submit(
        slot.with(switch::EXIT_STATE, (exit_state >> 4).into())
            .with(switch::CURRENT_PRIO, stored_prio(prev_task))
            .with(switch::WAIT_NS, stored_wait),
    );
    Some(())
}

/// The flags of a switch lie in the two middle words of its slot.
#[inline(always)]
fn opaque_flags(Slot([_, first, second, _]): Slot, unknown: u64) -> Slot {
    Slot([0, opaque(first, unknown), opaque(second, unknown), 0])
}

/// Adds to `flags` why the outgoing task leaves its CPU, and notes the start of its block.
#[inline(always)]
fn switch_out(context: &Context, cpu: Cpu, prev: Known, flags: Slot) -> Slot {
    let (prev_task, next_task) = (Typed(context.arg(1)), Typed(context.arg(2)));
    let state: u32 = match setting!(switch_has_state) {
        0 => prev_task.read(offset!(task_state)),
        _ => context.arg(3),
    };
    let is_preemption = context.arg::<u64>(0) & 1 == 1;
    let is_blocking = !is_preemption && state != 0;
    let mut flags =
        flags.with(switch::PREEMPTED, is_preemption.into()).with(switch::STATE, state.into());
    // Every CPU's idle task shares one memo, which must not bounce between them.
    if !prev.is_idle() {
        let limit = throttle::at_switch_out(cpu, prev_task, next_task, is_blocking);
        prev.memo.left_throttled.set(limit as u16);
        flags = flags.with(switch::LIMIT, limit.into());
    }
    if !is_blocking || state == DEAD {
        return flags;
    }
    let is_in_io = state & UNINTERRUPTIBLE != 0 && prev_task.bit(offset!(task_in_iowait_bit));
    let is_named = setting!(naming_min_ns) != 0 && is_target(prev.ids, || prev_task.address());
    let sight = if is_named { Sight::Memory } else { Sight::Registers };
    let mut blocking = block_class::of(cpu, prev, prev_task, state, sight);
    blocking.class = opaque(blocking.class.into(), cpu.control.head.get()) as u8;
    if is_named {
        naming::note_block(prev, blocking);
        if setting!(off_cpu_min_ns) != 0 {
            off_cpu::note_block(context, cpu, prev);
        }
    }
    if setting!(notes_calls) != 0 {
        requests::report_if_left(cpu, prev);
    }
    flags.with(switch::IS_IN_IO, is_in_io.into()).with(switch::BLOCK_CLASS, blocking.class.into())
}

#[inline(always)]
fn on_enqueue(context: &Context, cpu: Cpu, kind: u64) -> Option<()> {
    let destination_cpu: u32 = if kind == slot::MIGRATE { context.arg(1) } else { 0 };
    let task = Typed(context.arg(0));
    let (current, subject) = (Known::current()?, Known::task(task)?);
    // Newer kernels can preempt the probe on forks, and skip it meanwhile. This one they cannot.
    if kind == slot::WAKEUP_NEW {
        inherit(current.ids, subject.ids);
    }
    if setting!(only_target) != 0
        && !is_target(subject.ids, || task.address())
        && !is_target(current.ids, Address::current_task)
    {
        return None;
    }
    current.introduce(cpu, Address::current_task);
    subject.introduce(cpu, || task.address());
    let task_cpu: u32 = task.read(offset!(task_cpu));
    let mut copied_ns = 0;
    if kind == slot::WAKING {
        run_delay::note_wakeup(subject, task);
        if setting!(off_cpu_min_ns) != 0 {
            let time_ns = off_cpu::report_waker(context, cpu, current, subject);
            copied_ns = opaque(time_ns, cpu.control.head.get());
        }
        if setting!(naming_min_ns) != 0 {
            naming::report_at_wakeup(cpu, current, subject, task);
        }
    } else if kind == slot::MIGRATE
        && task.read::<u8>(offset!(task_on_rq)) == MIGRATING
        && let Some(source) = Cpu::numbered(task_cpu)
    {
        unreported::check(source);
    }
    cpu.submit(
        begin(kind, current, subject, task)
            .with(enqueue::CPU, task_cpu.into())
            .with(enqueue::CONTEXT, softirq::marks(cpu))
            .with(enqueue::DESTINATION_CPU, destination_cpu.into()),
    );
    if kind == slot::WAKING {
        off_cpu::report_runtime(context, &WALKER_OF_WAKERS, cpu, current.ids, copied_ns);
    }
    Some(())
}

#[inline(always)]
fn begin(kind: u64, current: Known, subject: Known, subject_task: Typed) -> Slot {
    Slot::new(kind, now_ns())
        .with(slot::CURRENT_TID, current.ids.tid.into())
        .with(slot::CURRENT_PID, current.ids.pid.into())
        .with(slot::SUBJECT_TID, subject.ids.tid.into())
        .with(slot::SUBJECT_PRIO, stored_prio(subject_task))
}

#[inline(always)]
fn stored_prio(task: Typed) -> u64 {
    task.read::<u32>(offset!(task_prio)).wrapping_add(1).into()
}
