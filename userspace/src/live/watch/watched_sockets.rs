//! Tells the probes whose sockets to follow, when a filter chooses the threads to watch.
//!
//! `watch` captures every task's switches, but it must neither pay for the sockets of other processes nor read their
//! payloads. The probes cannot apply a filter, so each process is marked once the filter is seen to admit it. A marked
//! process's children are marked as they are born.

use perfweave_abi::marks;

use crate::analysis::Filter;
use crate::events::perfweave_events::Fact;
use crate::events::{Body, Change, Event};
use crate::live::capture::bpf_maps::BpfMaps;
use crate::live::live_filter::scope_of;
use crate::timeline::Thread;

/// Marks the processes that are running, where the filter is of one kind and so needs no event to admit them.
pub fn mark_running(filter: &Filter, tables: &BpfMaps) {
    let kinds = [!filter.pids.is_empty(), !filter.tids.is_empty(), !filter.cgroups.is_empty()];
    let scope = scope_of(filter);
    if scope.is_chosen
        && filter.comms.is_empty()
        && kinds.into_iter().filter(|&is_used| is_used).count() == 1
    {
        let mark = if filter.tids.is_empty() { marks::PROCESS } else { marks::THREAD };
        scope.pids.into_iter().for_each(|id| tables.mark(id, mark));
    }
}

/// Returns the tid of the thread whose name or cgroup the event gives.
pub fn described_by(event: &Event) -> Option<u32> {
    match &event.body {
        Body::Fact(Fact::Task(facts)) => Some(facts.tid),
        Body::Change(Change::Comm { task, .. } | Change::Fork { task, .. }) => Some(task.tid),
        _ => None,
    }
}

/// Marks a thread that the filter admits. Unless the filter tells threads apart, its whole process is marked.
pub fn mark(thread: &Thread, filter: &Filter, tables: &BpfMaps) {
    match thread.pid.filter(|_| filter.tids.is_empty() && filter.comms.is_empty()) {
        Some(pid) => tables.mark(pid, marks::PROCESS),
        None => tables.mark(thread.tid, marks::THREAD),
    }
}
