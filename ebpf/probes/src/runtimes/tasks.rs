//! Reports which of a runtime's own tasks a thread is running. A switch between tasks never reaches the kernel, so this is
//! known only at samples, at the ends of long blocks and at the uses of sockets.

use perfweave_abi::lifecycle::{self, Header, Ids};
use perfweave_abi::runtime::{NO_FIELD, Recipe, RunningTask, SERVING_ENTRIES, Source, kind};
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, Typed, UserMemory, block_offset, now_ns, setting};
use crate::maps::{RUNTIME_RECORDS, SERVING, recipe_of};
use crate::output::runtimes_wakeup;

/// Reports the current task. Returns its address and its id.
#[inline(always)]
pub fn report(cpu: u32, ids: Ids, recipe: &Recipe, is_at_socket: bool) -> Option<(u64, u64)> {
    let (tasks, thread) = (&recipe.tasks, Address::current_task());
    let first = match tasks.register {
        NO_FIELD => UserMemory
            .word_at(thread.thread_pointer().wrapping_add_signed(tasks.thread_local.into()), 0),
        register => user_registers(thread).read(register.into()),
    };
    let address = tasks.task.follow(&UserMemory, first);
    let task_id = UserMemory.word_at(address, tasks.id);
    let header = Header { kind: lifecycle::RUNNING_TASK, cpu, time_ns: now_ns() };
    let record = RunningTask { header, ids, task_id, is_at_socket: is_at_socket.into() };
    RUNTIME_RECORDS.output::<RunningTask>(&record, runtimes_wakeup().into()).ok()?;
    Some((address, task_id))
}

#[inline(always)]
fn user_registers(thread: Address) -> Address {
    match setting!(registers_in_stack) {
        ABSENT => Typed::current_task().user_registers().address(),
        offset => thread.follow(block_offset!(task_stack)).inner(offset),
    }
}

/// Reports the task that reads or writes a socket. On a server's socket it also keeps the table from which the recorder
/// learns which tasks have a request to answer.
#[inline(always)]
pub fn on_transfer(cpu: u32, ids: Ids, server_socket: Option<u32>, is_request: bool) -> Option<()> {
    let recipe = recipe_of(ids.pid).filter(|recipe| recipe.kind == kind::TASKS)?;
    let (address, id) = report(cpu, ids, recipe, true)?;
    let serving = SERVING.get(server_socket? % SERVING_ENTRIES)?;
    serving.since_ns.set(0);
    if is_request {
        serving.pid.set(ids.pid.into());
        serving.task_address.set(address);
        serving.task_id.set(id);
        serving.since_ns.set(now_ns());
    }
    Some(())
}
