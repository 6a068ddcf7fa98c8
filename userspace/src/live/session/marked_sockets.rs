//! Tells the probes whose sockets to follow, when a filter chooses the threads of `watch` or `top`.
//!
//! Those commands capture every task's switches, but they must neither pay for the sockets of other processes nor read their
//! payloads. The probes cannot apply a filter, so each process is marked once the filter is seen to admit it. A marked
//! process's children are marked as they are born.

use std::sync::Arc;

use perfweave_abi::marks;

use crate::analysis::Filter;
use crate::events::perfweave_events::Fact;
use crate::events::{Body, Change, Event};
use crate::live::capture::bpf_maps::BpfMaps;
use crate::live::live_filter::scope_of;
use crate::timeline::Thread;

pub struct SocketMarker(Arc<BpfMaps>);

impl SocketMarker {
    /// Marks the processes that are running, where the filter is of one kind and so needs no event to admit them.
    pub fn new(filter: &Filter, tables: Arc<BpfMaps>) -> Self {
        let kinds = [!filter.pids.is_empty(), !filter.tids.is_empty(), !filter.cgroups.is_empty()];
        let scope = scope_of(filter);
        if scope.is_chosen
            && filter.comms.is_empty()
            && kinds.into_iter().filter(|&is_used| is_used).count() == 1
        {
            let mark = if filter.tids.is_empty() { marks::PROCESS } else { marks::THREAD };
            scope.pids.into_iter().for_each(|id| tables.mark(id, mark));
        }
        Self(tables)
    }

    /// Marks the thread whose name or cgroup the event gives, if the filter admits it. Unless the filter tells threads apart,
    /// its whole process is marked. `thread_of` returns a thread as it is after the event.
    pub fn follow<'a>(
        &self,
        event: &Event,
        filter: &Filter,
        thread_of: impl FnOnce(u32) -> Option<&'a Thread>,
    ) {
        let tid = match &event.body {
            Body::Fact(Fact::Task(facts)) => facts.tid,
            Body::Change(Change::Comm { task, .. } | Change::Fork { task, .. }) => task.tid,
            _ => return,
        };
        let Some(thread) = thread_of(tid).filter(|thread| filter.admits(thread)) else { return };
        match thread.pid.filter(|_| filter.tids.is_empty() && filter.comms.is_empty()) {
            Some(pid) => self.0.mark(pid, marks::PROCESS),
            None => self.0.mark(thread.tid, marks::THREAD),
        }
    }
}
