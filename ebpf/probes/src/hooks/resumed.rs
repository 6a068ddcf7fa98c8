//! The first code that a task runs once it has the CPU, where its user memory can be read again.
//! The recorder attaches one of these two, and only if it unwinds the stacks of long blocks.

use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;

use super::tracepoints;
use crate::maps::{WALKER_OF_BLOCKS, WALKER_OF_KPROBES};
use crate::off_cpu::report_resumed;
use crate::output::Cpu;

tracepoints! {
    sched_exit_tp => report_resumed(&WALKER_OF_BLOCKS);
}

#[kprobe]
fn finish_task_switch(context: ProbeContext) -> u32 {
    Cpu::this().and_then(|cpu| report_resumed(&context, cpu, &WALKER_OF_KPROBES));
    0
}
