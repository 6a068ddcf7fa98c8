//! Turns the probes' slots into events.

use perfweave_abi::resource;
use perfweave_abi::ring::context;
use perfweave_abi::slot::{self, Slot, enqueue, switch};

use super::fact_lookup::FactLookup;
use super::sockets::is_socket_slot;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::Blocked;
use crate::events::{
    BlockClass, Body, Context, Enqueue, EnqueueKind, Limit, SocketEvent, Switch, TaskState,
};

pub fn decode_slot(slot: &Slot, facts: &mut FactLookup) -> Body {
    match slot.get(slot::KIND) {
        slot::SWITCH => Body::Switch(decode_switch(slot)),
        slot::HARD_IRQ | slot::SOFT_IRQ => Body::Fact(facts.interrupt(slot)),
        kind if is_socket_slot(kind) => Body::Socket(SocketEvent::Activity(*slot)),
        kind => Body::Enqueue(decode_enqueue(slot, kind)),
    }
}

#[inline(always)]
pub fn decode_switch(slot: &Slot) -> Switch {
    let is_preemption = slot.get(switch::PREEMPTED) == 1;
    let state = reported_state(slot.get(switch::STATE), slot.get(switch::EXIT_STATE) << 4);
    Switch {
        prev: current(slot),
        next_tid: slot.get(slot::SUBJECT_TID) as u32,
        prev_prio: slot.get(switch::CURRENT_PRIO) as i16 - 1,
        next_prio: slot.get(slot::SUBJECT_PRIO) as i16 - 1,
        prev_state: if is_preemption { TaskState::RUNNABLE } else { state },
        is_preemption,
        limit: Limit::numbered(slot.get(switch::LIMIT)),
        wait_has_sleep: slot.get(switch::WAIT_HAS_SLEEP) == 1,
        is_in_io: slot.get(switch::IS_IN_IO) == 1,
        block_class: BlockClass(slot.get(switch::BLOCK_CLASS) as u8),
        prev_is_bystander: slot.get(switch::CURRENT_IS_BYSTANDER) == 1,
        next_is_bystander: slot.get(switch::SUBJECT_IS_BYSTANDER) == 1,
        kernel_wait_ns: slot.get(switch::WAIT_NS).checked_sub(1),
    }
}

/// Decodes a wake-up or a migration. `kind` is the value of the slot's [`slot::KIND`] field.
#[inline(always)]
pub fn decode_enqueue(slot: &Slot, kind: u64) -> Enqueue {
    Enqueue {
        kind: match kind {
            slot::WAKING => EnqueueKind::Waking,
            slot::WAKEUP_NEW => EnqueueKind::NewTask,
            _ => EnqueueKind::Migration {
                destination_cpu: slot.get(enqueue::DESTINATION_CPU) as u16,
            },
        },
        current: current(slot),
        tid: slot.get(slot::SUBJECT_TID) as u32,
        prio: slot.get(slot::SUBJECT_PRIO) as i16 - 1,
        cpu: slot.get(enqueue::CPU) as u16,
        context: context_of(slot.get(enqueue::CONTEXT)),
    }
}

pub fn decode_blocked(found: &resource::Blocked) -> Blocked {
    Blocked {
        pid: found.ids.pid,
        tid: found.ids.tid,
        class: BlockClass(found.class as u8),
        state: reported_state(found.state.into(), 0),
        is_in_io: found.is_in_io != 0,
        elapsed_ns: found.elapsed_ns as i64,
    }
}

#[inline(always)]
fn current(slot: &Slot) -> TaskId {
    TaskId { pid: slot.get(slot::CURRENT_PID) as u32, tid: slot.get(slot::CURRENT_TID) as u32 }
}

/// Returns the state that the kernel's own `sched_switch` would report for a task with this `state` and `exit_state`.
#[inline(always)]
fn reported_state(state: u64, exit_state: u64) -> TaskState {
    const REPORTED: u64 = 0x7f;
    const UNINTERRUPTIBLE_WITHOUT_LOAD: u64 = 0x402;
    const ON_RT_LOCK_OR_FROZEN: u64 = 0x9000;
    if state & ON_RT_LOCK_OR_FROZEN != 0 {
        TaskState::UNINTERRUPTIBLE
    } else if state & UNINTERRUPTIBLE_WITHOUT_LOAD == UNINTERRUPTIBLE_WITHOUT_LOAD {
        TaskState::IDLE
    } else {
        TaskState(
            ((state | exit_state) & REPORTED).checked_ilog2().map_or(0, |highest| 1 << highest),
        )
    }
}

/// Returns the innermost of the contexts in `marks`. The delivery of a packet that the task has just sent counts as the
/// task's own doing.
#[inline(always)]
fn context_of(marks: u64) -> Context {
    let kinds = [
        (context::TIMER, Context::Timer),
        (context::HARD, Context::HardIrq),
        (context::LOOPBACK, Context::Task),
        (context::SOFT_TIMER, Context::Timer),
        (context::SOFT, Context::SoftIrq),
    ];
    kinds.into_iter().find(|(mark, _)| marks & mark != 0).map_or(Context::Task, |(_, kind)| kind)
}
