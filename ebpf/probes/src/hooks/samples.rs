//! The filter on CPU samples: what other tasks were doing never reaches the ring. It also reads a runtime's frames.

use core::ffi::c_void;

use aya_ebpf::programs::PerfEventContext;
use perfweave_abi::lifecycle::{self, Header};

use crate::identity::Known;
use crate::kernel::{Address, may_copy_own_stack, now_ns, this_cpu};
use crate::maps::WALKER_OF_SAMPLES;
use crate::runtimes;
use crate::target::is_target;

/// perf_event writes the sample if this returns nonzero.
#[expect(unsafe_code, reason = "aya's #[perf_event] would discard the result")]
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn keep_target(context: *mut c_void) -> u32 {
    let wanted = Known::current().filter(|task| is_target(task.ids, Address::current_task));
    let Some(task) = wanted.filter(|_| may_copy_own_stack()) else { return 0 };
    if runtimes::are_read() {
        let header = Header { kind: lifecycle::WALK_AT_SAMPLE, cpu: this_cpu(), time_ns: now_ns() };
        runtimes::report(
            &PerfEventContext::new(context.cast()),
            &WALKER_OF_SAMPLES,
            header,
            task.ids,
        );
    }
    1
}
