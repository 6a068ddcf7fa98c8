//! Follows which threads are the recording's target. A recording of the whole machine has no target, and neither have
//! the files of perf and of perfweave before 0.3.0, so there every thread counts.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::events::cgroup_pattern::CgroupPattern;
use crate::events::perf_data::side_band::SideBand;
use crate::events::perfweave_events::{Fact, Target};
use crate::events::{Body, Event, TargetKind};
use crate::timeline::{Observer, Thread};

/// The most named targets that are kept for a heading.
const NAMED_LIMIT: usize = 64;

#[derive(Default)]
pub struct Targets {
    /// The targets that the user named.
    pub named: Vec<Arc<Target>>,
    /// The process of a recorded command, if the recording has its start.
    pub command_pid: Option<u32>,
    /// The recorder's pid, until it has started its command.
    launcher_pid: Option<u32>,
    pids: FxHashSet<u32>,
    tids: FxHashSet<u32>,
    cgroup: Option<CgroupPattern>,
    is_chosen: bool,
}

impl Targets {
    /// Returns whether the recording is of some tasks, and not of the whole machine.
    #[inline]
    pub fn is_chosen(&self) -> bool {
        self.is_chosen
    }

    #[inline]
    pub fn has(&self, thread: &Thread) -> bool {
        !self.is_chosen
            || thread.pid.is_some_and(|pid| self.pids.contains(&pid))
            || self.tids.contains(&thread.tid)
            || self
                .cgroup
                .as_ref()
                .zip(thread.cgroup.as_ref())
                .is_some_and(|(wanted, own)| own.matches(wanted))
    }

    fn add(&mut self, target: &Arc<Target>) {
        self.is_chosen = true;
        match target.kind {
            TargetKind::Process => _ = self.pids.insert(target.id),
            TargetKind::Thread => _ = self.tids.insert(target.id),
            TargetKind::Cgroup if target.path.is_empty() => {}
            TargetKind::Cgroup => {
                self.cgroup = Some(CgroupPattern::new(b"/", vec![target.path.clone()]))
            }
            TargetKind::Command => self.launcher_pid = Some(target.id),
        }
        if !target.name.is_empty() && self.named.len() < NAMED_LIMIT {
            self.named.push(target.clone());
        }
    }
}

impl Observer for Targets {
    #[inline]
    fn event(&mut self, event: &Event) {
        if let Body::Fact(Fact::Target(target)) = &event.body {
            self.add(target);
        }
    }

    fn side_band(&mut self, record: &SideBand, _: u64) {
        match *record {
            SideBand::Fork { task, parent, .. } if task.pid != parent.pid => {
                if self.launcher_pid.take_if(|&mut pid| pid == parent.pid).is_some() {
                    self.command_pid = Some(task.pid);
                    self.pids.insert(task.pid);
                } else if self.pids.contains(&parent.pid) {
                    self.pids.insert(task.pid);
                }
            }
            // A main thread's EXIT follows that of the last thread of its process.
            SideBand::Exit { task, .. } if task.pid == task.tid => _ = self.pids.remove(&task.pid),
            _ => {}
        }
    }
}
