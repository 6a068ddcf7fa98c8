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

/// Declares a BTF tracepoint program whose body may give up with `?`.
macro_rules! tracepoints {
    ($($name:ident => $body:ident $(($($argument:expr),*))?;)*) => {$(
        #[aya_ebpf::macros::btf_tracepoint]
        fn $name(context: aya_ebpf::programs::BtfTracePointContext) -> i32 {
            let _: Option<()> = $crate::output::Cpu::this().and_then(|cpu| $body(&context, cpu $($(, $argument)*)?));
            0
        }
    )*};
}

pub(crate) use tracepoints;
