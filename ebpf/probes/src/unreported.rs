//! Switches that the kernel reports to no tracer. Its run queues count them all the same.
//!
//! The count is compared at each switch, at each timer, when a waiting task moves away, and at the
//! end. A switch is so found within a tick, and before any wait that it affects has ended.

use perfweave_abi::lifecycle::{self, Unreported};

use crate::identity::Known;
use crate::kernel::{Address, Typed, now_ns, offset, setting};
use crate::output::Cpu;
use crate::{off_cpu, run_delay};

/// Starts counting on this CPU, unless a switch has.
#[inline(always)]
pub fn begin(cpu: Cpu) {
    if setting!(counts_switches) != 0 && cpu.control.switches.get() == 0 {
        let queue = Address::current_task().follow(offset!(task_cfs_rq));
        let run_queue = queue.follow(offset!(cfs_rq_rq));
        cpu.control.run_queue.set(run_queue.0);
        cpu.control.checked_ns.set(now_ns());
        cpu.control.switches.set(run_queue.read(offset!(rq_switches)));
    }
}

/// The kernel has already counted the switch that is being reported. The caller sets `checked_ns`.
#[inline(always)]
pub fn check_at_switch(cpu: Cpu, prev: Known, prev_task: Typed, run_queue: Typed) {
    let (seen, counted) = (cpu.control.switches.get(), run_queue.read::<u64>(offset!(rq_switches)));
    if seen == 0 {
        cpu.control.run_queue.set(run_queue.address().0);
    } else if counted != seen + 1 {
        report(cpu, prev, prev_task.address(), counted - 1 - seen);
    }
    cpu.control.switches.set(counted);
}

/// For this CPU, or for one whose run queue is locked.
#[inline(always)]
pub fn check(cpu: Cpu) {
    let (control, seen) = (cpu.control, cpu.control.switches.get());
    if setting!(counts_switches) == 0 || seen == 0 || control.deselected.get() != 0 {
        return;
    }
    let run_queue = Address(control.run_queue.get());
    let counted: u64 = run_queue.read(offset!(rq_switches));
    if counted != seen {
        control.switches.set(counted);
        let task = run_queue.follow(offset!(rq_current));
        if let Some(holder) = Known::at(task) {
            report(cpu, holder, task, counted - seen);
        }
    }
    control.checked_ns.set(now_ns());
}

#[inline(always)]
fn report(cpu: Cpu, holder: Known, task: Address, switches: u64) {
    holder.introduce(cpu, || task);
    cpu.send(&Unreported {
        task: holder.record(cpu, lifecycle::UNREPORTED, task),
        switches,
        after_ns: cpu.control.checked_ns.get(),
        stored_wait: run_delay::take_late(holder, task),
    });
    if setting!(off_cpu_min_ns) != 0 && !holder.is_idle() {
        off_cpu::report_block(cpu, holder, None);
    }
}
