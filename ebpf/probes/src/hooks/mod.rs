//! The programs, a file for each family of hooks. A program is named after its tracepoint.

mod blocked_tasks;
mod blocks;
mod disks;
mod hotplug_and_modules;
mod interrupts;
mod lifecycle;
mod network;
mod requests;
mod resumed;
mod run_queues;
mod samples;
mod sched;
mod sockets;
mod walkers;

/// Declares a BTF tracepoint program whose body may give up with `?`.
macro_rules! tracepoints {
    ($($name:ident => $body:ident $(($($argument:expr),*))?;)*) => {$(
        #[aya_ebpf::macros::btf_tracepoint]
        // A call costs 32 bytes of the stack, and makes older verifiers track every value exactly, which takes far longer.
        #[inline(always)]
        fn $name(context: aya_ebpf::programs::BtfTracePointContext) -> i32 {
            if let Some(cpu) = $crate::output::Cpu::this() {
                let _: Option<()> = $body(&context, cpu $($(, $argument)*)?);
            }
            0
        }
    )*};
}

pub(crate) use tracepoints;
