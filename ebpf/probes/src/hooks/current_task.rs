//! Who has a CPU as the recording begins. No switch says so of a CPU that stays idle, or that one
//! task keeps, so the recorder has the kernel run this once on each. It is attached to nothing.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfweave_abi::lifecycle;

use crate::identity::Known;
use crate::kernel::Address;
use crate::output::Cpu;

#[raw_tracepoint]
fn current_task(_: RawTracePointContext) -> i32 {
    if let Some(cpu) = Cpu::this()
        && let Some(current) = Known::current()
    {
        current.introduce(cpu, Address::current_task);
        cpu.send(&current.record(cpu, lifecycle::PRESENT, Address::current_task()));
    }
    0
}
