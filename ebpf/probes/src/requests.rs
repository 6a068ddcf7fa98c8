//! What the uprobes of `--request` send, and how a call that was left without returning is found.
//!
//! They have a ring buffer of their own, since a uprobe can be preempted and so must keep off the CPU's ring, and
//! a function that is called too often must not cost forks and names.

use perfweave_abi::lifecycle;
use perfweave_abi::request::{CALL_ENTRIES, Hit, LEFT, LabelledHit};

use crate::identity::Known;
use crate::kernel::UserAddress;
use crate::maps::{OPEN_CALLS, OpenCall};
use crate::output::{Cpu, send_request_record};

/// With the string at `label`, unless that is null.
#[inline(always)]
pub fn send(cpu: Cpu, hit: Hit, label: UserAddress) {
    match label.0 {
        0 => send_request_record(cpu, |record: &mut Hit| *record = hit),
        _ => send_request_record(cpu, |record: &mut LabelledHit| {
            record.hit = hit;
            label.copy_string(&mut record.label);
        }),
    };
}

#[inline(always)]
fn open_call_of(task: Known) -> Option<&'static OpenCall> {
    OPEN_CALLS.get(task.ids.tid % CALL_ENTRIES).filter(|call| call.tid.get() == task.ids.tid.into())
}

#[inline(always)]
pub fn note_entry(cpu: Cpu, task: Known, stack_pointer: u64, return_address: u64) {
    let is_nested = |call: &OpenCall| stack_pointer < call.stack_pointer.get();
    if open_call_of(task).is_some_and(is_nested) && !report_if_left(cpu, task) {
        return;
    }
    if let Some(call) = OPEN_CALLS.get(task.ids.tid % CALL_ENTRIES) {
        call.tid.set(task.ids.tid.into());
        call.stack_pointer.set(stack_pointer);
        call.return_address.set(return_address);
    }
}

#[inline(always)]
pub fn note_return(task: Known, stack_pointer: u64) {
    if let Some(call) = open_call_of(task).filter(|call| stack_pointer >= call.stack_pointer.get())
    {
        call.tid.set(0);
    }
}

/// A call's return address stays on the stack until it returns. Once it is overwritten, the current task has left
/// the call by longjmp or an exception. Returns whether it has.
#[inline(always)]
pub fn report_if_left(cpu: Cpu, task: Known) -> bool {
    let Some(call) = open_call_of(task) else { return false };
    let stack_pointer = call.stack_pointer.get();
    // A page that cannot be read gives zero, which shows nothing.
    let found = UserAddress(stack_pointer).read_integer(8);
    if found == call.return_address.get() || found == 0 {
        return false;
    }
    call.tid.set(0);
    let header = cpu.header(lifecycle::REQUEST_HIT);
    let hit =
        Hit { header, ids: task.ids, program: LEFT, stack_pointer, value: 0, return_address: 0 };
    send(cpu, hit, UserAddress(0));
    true
}
