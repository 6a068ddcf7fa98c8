//! The uprobes of `--request`. They have a ring buffer of their own, since a uprobe can be preempted and so
//! must keep off the CPU's ring, and a function that is called too often must not cost forks and names.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfweave_abi::lifecycle;
use perfweave_abi::request::{Hit, LabelledHit, Operand};
use perfweave_abi::settings::ABSENT;

use crate::identity::Known;
use crate::kernel::{Address, READINGS, UserAddress, now_ns, patched, setting, stack_pointer};
use crate::maps::{REQUESTS, send_in_place};
use crate::output::Cpu;
use crate::target::is_target;

/// The recorder is woken by the hits that come within this many bytes after the ring is an eighth full.
const WAKING_BYTES: u64 = 1024;

/// A sleepable program can bring in the page of a string, and needs Linux 6.0.
macro_rules! programs {
    ($($index:literal $plain:ident $sleepable:ident)*) => {$(
        #[uprobe]
        fn $plain(context: ProbeContext) -> u32 {
            on_hit::<false>(Address(context.regs as u64), $index);
            0
        }

        #[uprobe(sleepable)]
        fn $sleepable(context: ProbeContext) -> u32 {
            on_hit::<true>(Address(context.regs as u64), $index);
            0
        }
    )*};
}

programs! {
    0 request_0 sleepable_0 1 request_1 sleepable_1 2 request_2 sleepable_2 3 request_3 sleepable_3
    4 request_4 sleepable_4 5 request_5 sleepable_5 6 request_6 sleepable_6 7 request_7 sleepable_7
    8 request_8 sleepable_8 9 request_9 sleepable_9 10 request_10 sleepable_10 11 request_11 sleepable_11
    12 request_12 sleepable_12 13 request_13 sleepable_13 14 request_14 sleepable_14 15 request_15 sleepable_15
}

/// It is not inlined, or the object would be twice its size. The verifier knows `program` all the same.
#[inline(never)]
fn on_hit<const MAY_SLEEP: bool>(registers: Address, program: usize) -> Option<()> {
    let (cpu, task, reading) = (Cpu::this()?, Known::current()?, READINGS.get(program)?);
    if evaluate(&reading.condition, registers) == 0 {
        return None;
    }
    if !is_target(task.ids, Address::current_task) {
        cpu.control.bystander_hits.increment();
        return None;
    }
    task.introduce(cpu, Address::current_task);
    let hit = Hit {
        header: cpu.header(lifecycle::REQUEST_HIT),
        ids: task.ids,
        program: program as u64,
        stack_pointer: stack_pointer(registers),
        value: evaluate(&reading.value, registers),
        return_address: evaluate(&reading.return_address, registers),
    };
    let past_bytes = REQUESTS.query(BPF_RB_AVAIL_DATA.into());
    let past_bytes = past_bytes.wrapping_sub((setting!(requests_bytes) / 8).into());
    let wakeup = if past_bytes < WAKING_BYTES { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let is_sent = if patched(&reading.copies_string) != 0 && hit.value != 0 {
        let string = UserAddress(hit.value);
        // Before the record is reserved, which holds up every later one.
        if MAY_SLEEP {
            string.fault_in();
        }
        send_in_place(&REQUESTS, wakeup, |record: &mut LabelledHit| {
            record.hit = hit;
            string.copy_string(&mut record.label);
        })
    } else {
        REQUESTS.output::<Hit>(&hit, wakeup.into()).is_ok()
    };
    if !is_sent {
        if cpu.control.first_lost_hit_ns.get() == 0 {
            cpu.control.first_lost_hit_ns.set(now_ns());
        }
        cpu.control.lost_hits.increment();
    }
    Some(())
}

#[inline(always)]
fn evaluate(operand: &Operand, registers: Address) -> u64 {
    let register = |offset| if offset == ABSENT { 0 } else { registers.read::<u64>(offset) };
    let scaled = register(patched(&operand.index)).wrapping_mul(patched(&operand.scale).into());
    let sum = register(patched(&operand.base)).wrapping_add(scaled);
    let sum = sum.wrapping_add_signed(patched(&operand.displacement));
    match patched(&operand.memory_bytes) {
        0 => sum,
        bytes => UserAddress(sum).read_integer(bytes),
    }
}
