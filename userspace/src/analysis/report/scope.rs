//! Says whose time a report is about.

use crate::analysis::Filter;
use crate::analysis::targets::Targets;
use crate::timeline::Thread;

pub struct Scope<'a> {
    pub filter: &'a Filter,
    pub targets: Targets,
}

impl Scope<'_> {
    /// Returns whether the report is about some tasks, and not about the whole machine.
    #[inline]
    pub fn is_chosen(&self) -> bool {
        self.targets.is_chosen() || self.filter.has_thread_filter()
    }

    /// Returns whether the report is about the thread. The threads that a filter names take the place of the targets.
    #[inline]
    pub fn has(&self, thread: &Thread) -> bool {
        match self.filter.has_thread_filter() {
            true => self.filter.admits(thread),
            false => self.targets.has(thread) && !thread.comm.is_perfweave(),
        }
    }

    /// Returns whether the thread belongs to a command that was recorded.
    pub fn is_commands(&self, thread: &Thread) -> bool {
        self.targets.command_pid.is_some() && self.targets.has(thread)
    }
}
