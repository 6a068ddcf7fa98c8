//! Changes to the machine itself: CPUs going and coming, and modules being loaded.

use aya_ebpf::programs::BtfTracePointContext as Context;
use aya_log_ebpf::debug;
use perfweave_abi::lifecycle;

use super::tracepoints;
use crate::maps::CONTROLS;
use crate::output::Cpu;

tracepoints! {
    cpuhp_exit => on_step;
    module_load => on_module;
}

#[inline(always)]
fn on_module(_: &Context, cpu: Cpu) -> Option<()> {
    cpu.send(&cpu.header(lifecycle::MODULE));
    Some(())
}

/// perf events die with their CPU, so the recorder must hear of it even if the CPU is back before
/// it next looks.
#[inline(always)]
fn on_step(context: &Context, this: Cpu) -> Option<()> {
    let (cpu, state): (u32, i32) = (context.arg(0), context.arg(1));
    CONTROLS.get(cpu)?.hotplug_steps.increment();
    debug!(context, "CPU {} reached hotplug state {}", cpu, state);
    this.ring_doorbell();
    Some(())
}
