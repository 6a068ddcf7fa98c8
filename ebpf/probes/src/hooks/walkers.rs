//! The programs that walk an interpreter's frames. None is attached: the probe that takes a stack jumps to the one for its
//! kind of hook.

use core::ffi::c_void;

use aya_ebpf::macros::{btf_tracepoint, kprobe};
use aya_ebpf::programs::{BtfTracePointContext, PerfEventContext, ProbeContext};
use perfweave_abi::lifecycle::{WALK_AT_BLOCK, WALK_AT_SAMPLE};

use crate::maps::{WALKER_OF_BLOCKS, WALKER_OF_KPROBES, WALKER_OF_SAMPLES, WALKER_OF_WAKERS};
use crate::runtimes::frames::go_on;

/// The result stands in for that of the filter on samples, and so must be nonzero.
#[expect(unsafe_code, reason = "aya's #[perf_event] would discard the result")]
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn walker_of_samples(context: *mut c_void) -> u32 {
    go_on(&PerfEventContext::new(context.cast()), &WALKER_OF_SAMPLES, WALK_AT_SAMPLE);
    1
}

#[btf_tracepoint]
#[inline(always)]
fn walker_of_wakers(context: BtfTracePointContext) -> i32 {
    go_on(&context, &WALKER_OF_WAKERS, WALK_AT_BLOCK);
    0
}

#[btf_tracepoint]
#[inline(always)]
fn walker_of_blocks(context: BtfTracePointContext) -> i32 {
    go_on(&context, &WALKER_OF_BLOCKS, WALK_AT_BLOCK);
    0
}

#[kprobe]
#[inline(always)]
fn walker_of_kprobes(context: ProbeContext) -> u32 {
    go_on(&context, &WALKER_OF_KPROBES, WALK_AT_BLOCK);
    0
}
