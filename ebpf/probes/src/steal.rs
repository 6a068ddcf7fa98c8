//! Time that the hypervisor takes from a CPU while a task runs there. The run queue has its total.

use perfweave_abi::lifecycle;
use perfweave_abi::resource::Steal;
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, Typed, block_offset, current_global_tid};
use crate::output::{Cpu, send_if_roomy};

/// Less than this between two checks counts as running.
const LEAST_NS: u64 = 100_000;

#[inline(always)]
pub fn check_at_switch(cpu: Cpu, run_queue: Typed) {
    let offset = block_offset!(rq_stolen);
    if offset != ABSENT {
        check(cpu, run_queue.read(offset));
    }
}

/// The tick has just brought the total up to date.
#[inline(always)]
pub fn check_after_timer(cpu: Cpu) {
    let (run_queue, offset) = (Address(cpu.control.run_queue.get()), block_offset!(rq_stolen));
    if offset != ABSENT && !run_queue.is_null() && cpu.control.deselected.get() == 0 {
        check(cpu, run_queue.read(offset));
    }
}

#[inline(always)]
fn check(cpu: Cpu, total_ns: u64) {
    let last_ns = cpu.control.stolen_ns.get();
    cpu.control.stolen_ns.set(total_ns + 1);
    if total_ns >= last_ns + LEAST_NS && last_ns != 0 && current_global_tid() != 0 {
        let stolen_ns = total_ns + 1 - last_ns;
        if !send_if_roomy(&Steal { header: cpu.header(lifecycle::STEAL), stolen_ns }) {
            cpu.control.lost_lifecycle.increment();
        }
    }
}
