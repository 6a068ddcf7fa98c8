//! The ways a probe could send a 32-byte record, for `cargo xtask bench rings`. Each program
//! reads the clock and sends, and does nothing else.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![expect(unsafe_code, reason = "writes map memory")]

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, RingBuf};
use aya_ebpf::programs::RawTracePointContext as Context;
use perfweave_abi::ring::{self, Control};

const SLOTS_LOG2: u32 = 17;

#[map]
static SLOTS: Array<[u64; 4]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static CONTROLS: Array<Control<u64>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static RING_BUFFER: RingBuf = RingBuf::with_byte_size(64 << 20, 0);

#[inline(always)]
fn record() -> [u64; 4] {
    // SAFETY: the helper has no preconditions.
    [unsafe { bpf_ktime_get_ns() }, 1, 2, 3]
}

#[raw_tracepoint]
fn empty(_: Context) {}

#[raw_tracepoint]
fn lapped_array(_: Context) -> Option<()> {
    // SAFETY: the lookups are checked, and nothing else writes this CPU's entries.
    unsafe {
        let cpu = bpf_get_smp_processor_id();
        let head = &raw mut (*CONTROLS.get_ptr_mut(cpu)?).head;
        let slot = SLOTS.get_ptr_mut(cpu << SLOTS_LOG2 | *head as u32 & ((1 << SLOTS_LOG2) - 1))?;
        let lap = ring::lap(*head, SLOTS_LOG2);
        slot.write_volatile(record().map(|word| word | lap));
        *head += 1;
    }
    Some(())
}

#[raw_tracepoint]
fn ring_buffer(_: Context) -> Option<()> {
    let mut entry = RING_BUFFER.reserve::<[u64; 4]>(0)?;
    entry.write(record());
    entry.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[cfg(not(target_arch = "bpf"))]
fn main() {
    eprintln!("These programs run in the kernel. Run them with `cargo xtask bench rings`.");
    std::process::exit(2);
}
