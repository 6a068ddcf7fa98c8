//! Whether a task is one that the user asked for.

use perfweave_abi::lifecycle::Ids;
use perfweave_abi::marks;
use perfweave_abi::settings::{ABSENT, target};

use crate::kernel::{Address, offset, setting};
use crate::maps::{MARKS, Shared};

/// Tasks nested deeper than this below the target cgroup are not found.
const CGROUP_DEPTH_LIMIT: u32 = 32;

#[inline(always)]
pub fn is_target(ids: Ids, task: impl FnOnce() -> Address) -> bool {
    is_among(setting!(target), ids, task)
}

/// `targets` is one of [`target`].
#[inline(always)]
pub fn is_among(targets: u32, ids: Ids, task: impl FnOnce() -> Address) -> bool {
    match targets {
        target::MARKED => has_mark(ids.pid, marks::PROCESS) || has_mark(ids.tid, marks::THREAD),
        target::CGROUP => is_in_target_cgroup(task()),
        _ => true,
    }
}

/// Marks the children of targets, and clears whatever mark an earlier owner of the pid left.
#[inline(always)]
pub fn inherit(parent: Ids, child: Ids) {
    if (setting!(target) == target::MARKED || setting!(sockets_target) == target::MARKED)
        && let Some(mark) = mark_of(child.tid)
    {
        let is_heir = has_mark(parent.pid, marks::PROCESS) || has_mark(parent.tid, marks::LAUNCHER);
        mark.set(if is_heir && child.pid == child.tid { marks::PROCESS } else { 0 });
    }
}

#[inline(always)]
fn mark_of(id: u32) -> Option<&'static Shared<u8>> {
    MARKS.get(id / marks::PAGE_BYTES)?.get((id % marks::PAGE_BYTES) as usize)
}

#[inline(always)]
fn has_mark(id: u32, wanted: u8) -> bool {
    mark_of(id).is_some_and(|mark| mark.get() & wanted != 0)
}

/// The task's cgroup in the hierarchy that `css_offset` stands for.
#[inline(always)]
pub fn cgroup_of(task: Address, css_offset: u32) -> Address {
    let css_set = task.follow(offset!(task_css_set));
    match css_offset {
        ABSENT => css_set.follow(offset!(css_set_unified)),
        controller => css_set.follow(controller).follow(offset!(css_cgroup)),
    }
}

#[inline(always)]
pub fn cgroup_id(cgroup: Address) -> u64 {
    cgroup.follow(offset!(cgroup_node)).read(offset!(node_id))
}

/// A task group begins with its state in the cgroup, and so does a memory cgroup.
#[inline(always)]
pub fn group_cgroup_id(group: Address) -> u64 {
    cgroup_id(group.follow(offset!(css_cgroup)))
}

#[inline(always)]
fn is_in_target_cgroup(task: Address) -> bool {
    let mut cgroup = cgroup_of(task, setting!(target_css_offset));
    for _ in 0..CGROUP_DEPTH_LIMIT {
        if cgroup_id(cgroup) == setting!(target_cgroup_id) {
            return true;
        }
        // A cgroup begins with a state of its own, whose parent begins the parent cgroup.
        cgroup = cgroup.follow(offset!(css_parent));
        if cgroup.is_null() {
            break;
        }
    }
    false
}
