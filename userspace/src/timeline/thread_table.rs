//! Holds the model's threads by tid, and keeps their names, priorities and cgroups up to date.

use std::sync::Arc;

use super::cpu_history::CpuHistories;
use super::segments::Cause;
use super::thread::Thread;
use super::thread_state::{Entry, Status};
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{CgroupFacts, Priority};
use crate::events::{FIRST_FAIR_PRIO, TidMap};

#[derive(Clone, Default)]
pub struct ThreadTable {
    pub entries: TidMap<Entry>,
    pub last_serial: u64,
}

impl ThreadTable {
    /// Applies `change` to the thread if `is_needed` says so, and adds the thread first if it is new. The change is
    /// made to a copy, so segments that exist already keep the old `Thread`.
    #[inline(always)]
    pub fn update(
        &mut self,
        tid: u32,
        cpus: &mut CpuHistories,
        is_needed: impl FnOnce(&Thread) -> bool,
        change: impl FnOnce(&mut Thread),
    ) -> &mut Entry {
        let entry = self.entries.get_or_insert_with(tid, || {
            self.last_serial += 1;
            Entry::new(self.last_serial, tid)
        });
        if is_needed(&entry.thread) {
            change_thread(entry, cpus, change);
        }
        entry
    }

    #[inline]
    pub fn process_name(&self, task: TaskId) -> Comm {
        let named =
            |tid| Some(self.entries.get(tid)?.thread.comm).filter(|comm| !comm.bytes().is_empty());
        named(task.pid).or_else(|| named(task.tid)).unwrap_or_default()
    }

    pub fn set_name(&mut self, tid: u32, comm: Comm, cpus: &mut CpuHistories) {
        self.update(tid, cpus, |thread| thread.comm != comm, |thread| thread.comm = comm);
    }

    /// Renames the thread at `now_ns`. The thread is blamed under its former name until then.
    pub fn rename(&mut self, tid: u32, comm: Comm, now_ns: u64, cpus: &mut CpuHistories) {
        if let Some(Entry { thread, status: Status::Running { cpu }, .. }) = self.entries.get(tid)
            && ![comm, Comm::default()].contains(&thread.comm)
            && cpus.of(*cpu).current_tid == Some(tid)
        {
            cpus.of(*cpu).hand_to(now_ns, Cause::Task(thread.clone()));
        }
        self.set_name(tid, comm, cpus);
    }

    /// Gives a running thread a new policy and priority at `now_ns`. The thread is blamed under its former policy and
    /// priority until then.
    pub fn reprioritise(
        &mut self,
        &Priority { tid, policy, prio }: &Priority,
        now_ns: u64,
        cpus: &mut CpuHistories,
    ) {
        if let Some(Entry { thread, status: Status::Running { cpu }, .. }) =
            self.entries.get_mut(tid)
            && thread.prio != prio
            && cpus.of(*cpu).current_tid == Some(tid)
        {
            let changed = Arc::make_mut(thread);
            changed.prio = prio;
            changed.facts.iter_mut().for_each(|facts| Arc::make_mut(facts).policy = policy);
            changed.renew_digest();
            cpus.of(*cpu).hand_to(now_ns, Cause::Task(thread.clone()));
        }
    }

    /// Gives each thread in the cgroup the cgroup's new description.
    pub fn renew_cgroup(&mut self, cgroup: &Arc<CgroupFacts>, cpus: &mut CpuHistories) {
        let is_member =
            |entry: &Entry| entry.thread.cgroup.as_ref().is_some_and(|of| of.id == cgroup.id);
        let members = self.entries.values().filter(|entry| is_member(entry));
        for tid in members.map(|entry| entry.thread.tid).collect::<Vec<_>>() {
            self.update(tid, cpus, |_| true, |thread| thread.cgroup = Some(cgroup.clone()));
        }
    }

    /// Returns the thread's entry after setting its pid and its priority. A pid of [`TaskId::NO_ID`] and a priority of
    /// `None` change nothing.
    #[inline(always)]
    pub fn identify(
        &mut self,
        task: TaskId,
        prio: Option<i16>,
        cpus: &mut CpuHistories,
    ) -> &mut Entry {
        let pid = Some(task.pid).filter(|&pid| pid != TaskId::NO_ID);
        let is_needed = |thread: &Thread| {
            pid.or(thread.pid) != thread.pid || prio.is_some_and(|prio| prio != thread.prio)
        };
        self.update(task.tid, cpus, is_needed, |thread| {
            (thread.pid, thread.prio) = (pid.or(thread.pid), prio.unwrap_or(thread.prio))
        })
    }

    /// Returns the cause of waits for a CPU that this task holds.
    pub fn as_holder(&self, tid: u32) -> Cause {
        let entry = self.entries.get(tid).filter(|_| tid != 0);
        entry.map_or(Cause::Idle, |entry| Cause::Task(entry.thread.clone()))
    }
}

#[cold]
fn change_thread(entry: &mut Entry, cpus: &mut CpuHistories, change: impl FnOnce(&mut Thread)) {
    let thread = Arc::make_mut(&mut entry.thread);
    change(thread);
    thread.renew_digest();
    if let Status::Running { cpu } = entry.status {
        cpus.of(cpu).turns.revise(|last| match last {
            Cause::Task(holder) if holder.tid == entry.thread.tid => {
                Some(Cause::Task(during_turn(holder, &entry.thread)))
            }
            _ => None,
        });
    }
}

/// Returns the `Thread` to blame for a turn on the CPU during which the thread changed at some unknown moment. The
/// thread is blamed as it was after the change. The exception is a thread that gives up a real-time priority: it keeps
/// that priority for the turn, because giving the priority up is what ends the turn.
fn during_turn(before: &Thread, after: &Arc<Thread>) -> Arc<Thread> {
    let is_real_time = |of: &Thread| of.facts.as_ref().is_some_and(|facts| facts.is_real_time());
    let is_demoted = after.prio > before.prio || (is_real_time(before) && !is_real_time(after));
    if before.prio >= FIRST_FAIR_PRIO || !is_demoted {
        return after.clone();
    }
    let mut thread =
        Thread { prio: before.prio, facts: before.facts.clone(), ..Thread::clone(after) };
    thread.renew_digest();
    Arc::new(thread)
}
