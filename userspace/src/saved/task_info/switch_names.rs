//! The names that a file's own switches carry. They are of no use in a file that was recorded in a
//! pid namespace, where the switches have other ids than the samples.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use crate::event::{Body, Event, Provenance, TaskName};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::pipeline::task_info::TaskUpdate;
use crate::saved::decode::{Decode, Decoders};
use crate::saved::events::{Records, Wanted};
use crate::saved::file::SavedFile;

/// The latest name of each thread that has switched and not died.
#[derive(Default)]
pub struct LastSwitchNames {
    by_tid: FxHashMap<u32, Comm>,
    /// A thread that has made its last switch is kept for that switch's own sample.
    last_dead: Option<u32>,
}

impl LastSwitchNames {
    #[inline(always)]
    pub fn advance(&mut self, event: &Event, updates: &mut Vec<TaskUpdate>) {
        if matches!(event.body, Body::Switch(_) | Body::TaskName(_))
            && let Some(dead) = self.last_dead.take()
        {
            self.by_tid.remove(&dead);
        }
        match event.body {
            Body::Switch(switch) if switch.prev_state.is_dead() => {
                self.last_dead = Some(switch.prev.tid)
            }
            Body::TaskName(TaskName { has_foreign_ids: true, .. }) => self.by_tid.clear(),
            Body::TaskName(TaskName { tid, comm, .. }) => {
                self.by_tid.insert(tid, comm);
                updates.push(TaskUpdate::Name(tid, comm));
            }
            _ => {}
        }
    }

    pub fn name(&self, tid: u32) -> Option<(Comm, Provenance)> {
        Some((*self.by_tid.get(&tid)?, Provenance::Observed))
    }
}

/// Each thread's name at its first switch. That takes a pass over the file, made at the first need.
pub struct FirstSwitchNames<'a> {
    file: &'a SavedFile,
    by_tid: OnceCell<FxHashMap<u32, (u64, Comm)>>,
}

impl<'a> FirstSwitchNames<'a> {
    pub fn new(file: &'a SavedFile) -> Self {
        Self { file, by_tid: OnceCell::new() }
    }

    /// `None` if the thread's process changed program between `time_ns` and that switch.
    pub fn name(&self, task: TaskId, time_ns: u64) -> Option<(Comm, Provenance)> {
        let &(seen_ns, comm) =
            self.by_tid.get_or_init(|| self.read().unwrap_or_default()).get(&task.tid)?;
        let index = &self.file.index;
        (index.is_unchanged_until(task.pid, seen_ns) || index.is_unchanged_since(task.pid, time_ns))
            .then_some((comm, Provenance::Inferred))
    }

    fn read(&self) -> Option<FxHashMap<u32, (u64, Comm)>> {
        Decoders::new(&self.file.index.contents, Decode::Switches).decodes_any().then_some(())?;
        let mut events = self
            .file
            .events("", Wanted { decode: Decode::Switches, records: Records::OfTasks })
            .ok()?;
        let mut by_tid = FxHashMap::default();
        while let Some(event) = events.next_event().ok()? {
            if let Body::TaskName(TaskName { tid, comm, has_foreign_ids }) = event.body {
                (!has_foreign_ids).then(|| by_tid.entry(tid).or_insert((event.time_ns, comm)))?;
            }
        }
        Some(by_tid)
    }
}
