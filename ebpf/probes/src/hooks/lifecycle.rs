//! Forks, execs, renames and exits, on every CPU and for every task, and the making of cgroups.

use aya_ebpf::programs::BtfTracePointContext as Context;
use aya_log_ebpf::debug;
use perfweave_abi::PROGRAM_START_ENTRIES;
use perfweave_abi::lifecycle::{self, Exec, NewCgroup, Task};

use super::tracepoints;
use crate::identity::{self, Known};
use crate::kernel::{Address, Typed, offset, setting};
use crate::maps::PROGRAM_STARTS;
use crate::output::{Cpu, send_in_place_if_roomy};
use crate::{runtimes, target};

tracepoints! {
    // Unlike sched_process_fork, this also fires for io_uring's and vhost's workers.
    task_newtask => on_fork;
    task_rename => on_rename;
    sched_process_exec => on_exec;
    sched_process_exit => on_exit;
    cgroup_mkdir => on_new_cgroup;
}

#[inline(always)]
fn on_fork(context: &Context, cpu: Cpu) -> Option<()> {
    let task = Typed(context.arg(0));
    identity::forget(task);
    let (parent, child) = (Known::current()?, Known::task(task)?);
    // The idle task of a CPU that is coming online.
    if child.is_idle() {
        return None;
    }
    child.memo.run_delay_ns.set(1);
    parent.introduce(cpu, Address::current_task);
    target::inherit(parent.ids, child.ids);
    let record = Task { other: parent.ids, ..child.record(cpu, lifecycle::FORK, task.address()) };
    if child.ids.pid == child.ids.tid {
        note_program_start(&record);
        if runtimes::are_read() {
            runtimes::inherit(parent.ids.pid, child.ids.pid);
        }
    }
    cpu.send(&record);
    Some(())
}

#[inline(always)]
fn on_rename(context: &Context, cpu: Cpu) -> Option<()> {
    let task = Typed(context.arg(0));
    if !identity::learn_namespace(task.address()) {
        debug!(context, "skipped a rename from outside the pid namespace, whose depth is unknown");
        return None;
    }
    let is_exec = task.address().bit(offset!(task_in_execve_bit))
        && task.address().0 == Address::current_task().0;
    let kind = if is_exec { lifecycle::PROGRAM_START } else { lifecycle::RENAME };
    let mut record = Known::task(task)?.record(cpu, kind, task.address());
    Address(context.arg(1)).copy_string(&mut record.comm);
    if is_exec {
        note_program_start(&record);
        if runtimes::are_read() {
            runtimes::forget(record.ids.pid);
        }
    }
    cpu.send(&record);
    Some(())
}

#[inline(always)]
fn on_exec(context: &Context, cpu: Cpu) -> Option<()> {
    let task = Typed(context.arg(0));
    let former_global_tid: u32 = context.arg(1);
    let former_tid = identity::former_tid(former_global_tid);
    if former_global_tid != task.read::<u32>(offset!(task_tid)) {
        // A thread other than the main one has taken over the main one's tid.
        identity::forget(task);
    }
    let described = Known::task(task)?.record(cpu, lifecycle::EXEC, task.address());
    let mut record = Exec { task: described, filename: [0; _] };
    record.task.other.tid = former_tid;
    Address(context.arg(2)).follow(offset!(binprm_filename)).copy_string(&mut record.filename);
    cpu.send(&record);
    Some(())
}

#[inline(always)]
fn on_exit(context: &Context, cpu: Cpu) -> Option<()> {
    let task = Typed(context.arg(0));
    let known = Known::task(task)?;
    cpu.send(&known.record(cpu, lifecycle::EXIT, task.address()));
    if runtimes::are_read() {
        runtimes::note_exit(known.ids.pid, task.address());
    }
    Some(())
}

/// A cgroup may be gone again before the recorder could look its path up.
#[inline(always)]
fn on_new_cgroup(context: &Context, cpu: Cpu) -> Option<()> {
    let (cgroup, path) = (Address(context.arg(0)), Address(context.arg(1)));
    let of_cpu = target::cgroup_of(Address::current_task(), setting!(cpu_css_offset));
    if cgroup.follow(offset!(cgroup_root)).0 == of_cpu.follow(offset!(cgroup_root)).0 {
        send_in_place_if_roomy(|record: &mut NewCgroup| {
            (record.header, record.id) =
                (cpu.header(lifecycle::NEW_CGROUP), target::cgroup_id(cgroup));
            path.copy_string(&mut record.path);
        });
    }
    Some(())
}

/// Lets the recorder tell, even after a loss, that /proc shows a later program than a sample's.
#[inline(always)]
fn note_program_start(record: &Task) {
    if let Some(start_ns) = PROGRAM_STARTS.get(record.ids.pid % PROGRAM_START_ENTRIES) {
        start_ns.set(record.header.time_ns);
    }
}
