//! Takes thread names from a file's own switches. These names are of no use in a file that was recorded in a pid
//! namespace, because there the switches have different ids from the samples.

use std::io;

use rustc_hash::FxHashMap;

use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Body, Event, Provenance, TaskName};
use crate::recording::pipeline::task_info::TaskUpdate;
use crate::recording::read::decode::{Decode, Decoders};
use crate::recording::read::event_reader::{EventReader, Records, Wanted};
use crate::recording::read::file::SavedFile;
use crate::recording::read::index::FileIndex;

/// The latest name of each thread that has switched and not died.
#[derive(Default)]
pub struct LastSwitchNames {
    by_tid: FxHashMap<u32, Comm>,
    /// The thread that has just made its last switch. Its name is kept a little longer, for that switch's own sample.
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

/// Each thread's name at its first switch. A second reader of the file reads ahead as far as it must to find that
/// switch.
pub struct FirstSwitchNames<'a> {
    index: &'a FileIndex,
    /// The reader that reads ahead, or `None` once it can give no more names.
    events: Option<EventReader<'a>>,
    by_tid: FxHashMap<u32, (u64, Comm)>,
    /// Whether a task's switch-out has been read. Only a switch-out shows whether the ids are another namespace's.
    has_seen_switch_out: bool,
}

impl<'a> FirstSwitchNames<'a> {
    pub fn new(file: &'a SavedFile) -> io::Result<Self> {
        let has_switches = Decoders::new(&file.index.contents, Decode::Switches).decodes_any();
        let wanted = Wanted { decode: Decode::Switches, records: Records::OfTasks };
        let events = has_switches.then(|| file.events("", wanted)).transpose()?;
        Ok(Self {
            index: &file.index,
            events,
            by_tid: FxHashMap::default(),
            has_seen_switch_out: false,
        })
    }

    /// Returns the thread's name at its first switch. Returns `None` if there is no such switch, or if the thread's
    /// process may have changed program between `time_ns` and that switch.
    pub fn name(&mut self, task: TaskId, time_ns: u64) -> Option<(Comm, Provenance)> {
        while let Some(events) = &mut self.events
            && !(self.has_seen_switch_out && self.by_tid.contains_key(&task.tid))
        {
            match events.next_event().ok().flatten().map(|event| (event.time_ns, event.body)) {
                Some((_, Body::Switch(switch))) => self.has_seen_switch_out |= switch.prev.tid != 0,
                Some((_, Body::TaskName(TaskName { has_foreign_ids: true, .. }))) => {
                    (self.events, self.by_tid) = Default::default()
                }
                Some((seen_ns, Body::TaskName(name))) => {
                    _ = self.by_tid.entry(name.tid).or_insert((seen_ns, name.comm))
                }
                Some(_) => {}
                None => self.events = None,
            }
        }
        let &(seen_ns, comm) = self.by_tid.get(&task.tid)?;
        (self.index.is_unchanged_until(task.pid, seen_ns)
            || self.index.is_unchanged_since(task.pid, time_ns))
        .then_some((comm, Provenance::Inferred))
    }
}
