//! Chooses the tracepoint programs that a session needs on this kernel, and their order.

use perfweave_abi::settings::Settings;

use super::kernel_features::{BLOCK_NAMES, LOCK_CONTENTION, RESUMED};
use super::probe_settings::ProbeOptions;
use crate::events::catalog::own_tracepoints;
use crate::events::tracepoint::Recorded;
use crate::host::btf::Btf;

/// The tracepoints of a task's lifecycle. `task_rename` is first, because the other probes need what its probe learns
/// about our pid namespace.
pub const LIFECYCLE: [&str; 4] =
    ["task_rename", "task_newtask", "sched_process_exec", "sched_process_exit"];
/// The tracepoints of changes to the machine. Each is attached only if the kernel has it.
const MACHINE: [&str; 3] = ["cpuhp_exit", "module_load", "cgroup_mkdir"];
/// The interrupts that can wake a task. Each name stands for an `_entry` and an `_exit` tracepoint. Only x86 has the
/// last two.
const WAKING_INTERRUPTS: [&str; 4] =
    ["irq_handler", "hrtimer_expire", "call_function_single", "irq_work"];

/// The tracepoints that help to classify a block and to find its waker. Each is attached only if the kernel has it.
const BLOCK_CLASSES: [&str; 2] = [LOCK_CONTENTION, "netif_rx"];

/// The tracepoints of soft interrupts, in the order to attach them.
pub const SOFT_INTERRUPTS: [&str; 2] = ["softirq_exit", "softirq_entry"];

/// Returns the programs that every session attaches, in the order to attach them.
pub fn common_programs(btf: &Btf) -> Vec<&'static str> {
    let machine = MACHINE
        .into_iter()
        .chain(hooks(Recorded::Always))
        .filter(|name| btf.tracepoint_arguments(name).is_some());
    LIFECYCLE.into_iter().chain(machine).collect()
}

/// Returns the scheduler's programs, in the order to attach them. An interrupt's exit comes before its entry, because
/// the entry's mark could otherwise be left set. Switches come last, so that no switch is recorded without its wake-up.
pub fn scheduler_programs(btf: &Btf, options: &ProbeOptions, settings: &Settings) -> Vec<String> {
    let soft = if settings.preempt_count_distance == 0 { "softirq" } else { "timer_expire" };
    let interrupts = WAKING_INTERRUPTS
        .into_iter()
        .chain([soft])
        .flat_map(|name| ["entry", "exit"].map(|end| format!("{name}_{end}")));
    let resumed = options.copies_stacks.then_some(RESUMED);
    let first_present = |pair: [&'static str; 2]| {
        pair.into_iter().find(|name| btf.tracepoint_arguments(name).is_some())
    };
    let naming =
        hooks(Recorded::WithBlockNames).chain(BLOCK_NAMES.into_iter().filter_map(first_present));
    let mut names: Vec<_> = hooks(Recorded::WithScheduler)
        .chain(BLOCK_CLASSES)
        .chain(naming.filter(|_| options.naming_min.is_some()))
        .chain(resumed)
        .map(str::to_owned)
        .chain(interrupts)
        .collect();
    names.reverse();
    if options.sockets.is_some() {
        // These are attached in the order of their list, before all others, and one of them may be listed already.
        names.retain(|name| hooks(Recorded::WithSockets).all(|hook| hook != name));
        names.splice(..0, hooks(Recorded::WithSockets).map(str::to_owned));
    }
    for name in names.extract_if(.., |name| btf.tracepoint_arguments(name).is_none()) {
        log::debug!("this kernel has no tracepoint {name}, so its probe is left out");
    }
    names
}

/// Returns the programs that perfweave's own events name as their hooks, for the events that are recorded under the
/// condition `recorded`.
pub fn hooks(recorded: Recorded) -> impl Iterator<Item = &'static str> {
    let tracepoints = own_tracepoints().filter(move |tracepoint| tracepoint.recorded == recorded);
    tracepoints.flat_map(|tracepoint| tracepoint.hooks).copied()
}
