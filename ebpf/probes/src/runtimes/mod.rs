//! Reads what a language's runtime keeps outside the native stack, by the recipe that the recorder gave for its process.

pub mod frames;
pub mod tasks;

use aya_ebpf::EbpfContext;
use aya_ebpf::maps::ProgramArray;
use perfweave_abi::lifecycle::{Header, Ids};
use perfweave_abi::runtime::kind;
use perfweave_abi::settings::target;

use crate::kernel::{Address, offset, setting};
use crate::maps::{RECIPES, recipe_of};
use crate::target::is_among;

#[inline(always)]
pub fn are_read() -> bool {
    setting!(runtimes_bytes) != 0
}

/// Reports the current thread's frames or its task, for the sample that is being taken. Call this last in a program, since
/// the program may end in `walker`.
#[inline(always)]
pub fn report(
    context: &impl EbpfContext,
    walker: &ProgramArray,
    header: Header,
    ids: Ids,
) -> Option<()> {
    let recipe = recipe_of(ids.pid)?;
    // `watch` samples every task, and marks those that its filter chooses.
    if setting!(sockets_target) == target::MARKED
        && !is_among(target::MARKED, ids, Address::current_task)
    {
        return None;
    }
    match recipe.kind {
        kind::FRAMES => frames::begin(context, walker, header, ids, recipe),
        _ => tasks::report(header.cpu, ids, recipe, false).map(drop),
    }
}

/// Gives a new process its parent's recipe, or removes whatever an earlier owner of its pid left.
#[inline(always)]
pub fn inherit(parent_pid: u32, pid: u32) {
    match recipe_of(parent_pid) {
        // If the table is full, the recorder finds that out when it meets the process.
        Some(recipe) => _ = RECIPES.insert(pid, recipe, 0),
        None => forget(pid),
    }
}

#[inline(always)]
pub fn forget(pid: u32) {
    if recipe_of(pid).is_some() {
        let _ = RECIPES.remove(pid);
    }
}

/// Forgets the process of a thread that is exiting, if that was its last.
#[inline(always)]
pub fn note_exit(pid: u32, task: Address) {
    if task.follow(offset!(task_signal)).read::<u32>(offset!(signal_live_threads)) == 0 {
        forget(pid);
    }
}
