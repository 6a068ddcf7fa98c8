//! The processes that `-p` stands for in a live view: those that were named, and all their descendants.

use std::collections::{BTreeSet, VecDeque};

use crate::events::{Body, Change, Event, TaskEvent, TaskEventKind};
use crate::host::process::Proc;

pub struct Family {
    /// The processes that were named. They are never removed, since a filter without processes would admit everyone.
    named: Vec<u32>,
    /// The exit time and pid of each descendant that has exited, in order of time.
    exited: VecDeque<(u64, u32)>,
}

impl Family {
    /// Adds the running descendants to `pids`, or returns `None` if `pids` is empty. Call this once forks are being
    /// recorded, so that no descendant is missed.
    pub fn gather(pids: &mut BTreeSet<u32>) -> Option<Self> {
        let named = Some(Vec::from_iter(pids.iter().copied())).filter(|named| !named.is_empty())?;
        pids.extend(Proc::mounted().with_descendants(&named));
        Some(Self { named, exited: VecDeque::new() })
    }

    pub fn follow(&mut self, event: &Event, pids: &mut BTreeSet<u32>) {
        match event.body {
            Body::TaskEvent(TaskEvent { task, kind: TaskEventKind::Fork { parent }, .. })
                if task.pid == task.tid =>
            {
                // The new process may reuse the pid of a former member of the family.
                if !self.named.contains(&task.pid) && pids.remove(&task.pid) {
                    self.exited.retain(|&(_, pid)| pid != task.pid);
                }
                pids.extend(pids.contains(&parent.pid).then_some(task.pid));
            }
            // A main thread's EXIT follows those of its siblings.
            Body::Change(Change::Exit { task, .. })
                if task.pid == task.tid
                    && pids.contains(&task.pid)
                    && !self.named.contains(&task.pid) =>
            {
                self.exited.push_back((event.time_ns, task.pid))
            }
            _ => {}
        }
    }

    /// Removes the descendants that exited before `time_ns`.
    pub fn forget_before(&mut self, time_ns: u64, pids: &mut BTreeSet<u32>) {
        while let Some((_, pid)) = self.exited.pop_front_if(|(exit_ns, _)| *exit_ns < time_ns) {
            pids.remove(&pid);
        }
    }
}
