//! The names that a file's own switches carry.

use rustc_hash::FxHashMap;

use crate::event::{Body, Event, Provenance};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::saved::SavedFile;
use crate::saved::scheduler_events::{NamedSwitch, SwitchDecoder};

pub struct SwitchNames<'a> {
    file: &'a SavedFile,
    decoder: SwitchDecoder,
    /// Of the threads that have switched and not died.
    latest: FxHashMap<u32, Comm>,
    /// Each thread's name at its first switch. It costs a pass over the file, so it waits for a need.
    earliest: Option<FxHashMap<u32, (u64, Comm)>>,
    /// A thread that has made its last switch is forgotten at the next.
    last_dead: Option<u32>,
    has_foreign_ids: bool,
}

impl<'a> SwitchNames<'a> {
    pub fn of(file: &'a SavedFile) -> Option<Self> {
        let decoder = SwitchDecoder::find(&file.index.contents)?;
        Some(Self {
            file,
            decoder,
            latest: FxHashMap::default(),
            earliest: None,
            last_dead: None,
            has_foreign_ids: false,
        })
    }

    pub fn is_trusted(&self) -> bool {
        !self.has_foreign_ids
    }

    fn decode(&self, event: &Event) -> Option<NamedSwitch> {
        if let Body::Record(record) = &event.body { self.decoder.decode(record) } else { None }
    }

    #[inline]
    pub fn note(&mut self, event: &Event) -> Option<NamedSwitch> {
        let named = self.decode(event)?;
        let prev = named.switch.prev.tid;
        if let Some(dead) = std::mem::replace(
            &mut self.last_dead,
            named.switch.prev_state.is_dead().then_some(prev),
        ) {
            self.latest.remove(&dead);
        }
        self.has_foreign_ids |= named.has_foreign_ids;
        self.latest.extend([(prev, named.prev_comm), (named.switch.next_tid, named.next_comm)]);
        Some(named)
    }

    pub fn past(&self, tid: u32) -> Option<(Comm, Provenance)> {
        Some((*self.latest.get(&tid).filter(|_| self.is_trusted())?, Provenance::Observed))
    }

    /// The name at the thread's first switch, unless its process changed program before then.
    pub fn future(&mut self, task: TaskId, time_ns: u64) -> Option<(Comm, Provenance)> {
        if self.earliest.is_none() {
            self.earliest = Some(self.read_earliest().unwrap_or_default());
        }
        let &(seen_ns, comm) = self.earliest.as_ref()?.get(&task.tid)?;
        let index = &self.file.index;
        (index.is_unchanged_until(task.pid, seen_ns) || index.is_unchanged_since(task.pid, time_ns))
            .then_some((comm, Provenance::Inferred))
    }

    /// `None` if the payloads' ids are of another pid namespace.
    fn read_earliest(&self) -> Option<FxHashMap<u32, (u64, Comm)>> {
        let (mut earliest, mut has_foreign_ids) = (FxHashMap::<u32, (u64, Comm)>::default(), false);
        let mut note = |named: Option<NamedSwitch>, time_ns| {
            let Some(NamedSwitch { switch, prev_comm, next_comm, has_foreign_ids: is_foreign }) =
                named
            else {
                return;
            };
            has_foreign_ids |= is_foreign;
            for (tid, comm) in [(switch.prev.tid, prev_comm), (switch.next_tid, next_comm)] {
                let first = earliest.entry(tid).or_insert((time_ns, comm));
                if time_ns < first.0 {
                    *first = (time_ns, comm);
                }
            }
        };
        let mut reader = self.file.input.records().ok()?;
        while let Some((record, origin)) = reader.next_record().ok()? {
            note(self.decoder.decode(&record), origin.time_ns);
            reader.visit_plain_samples(usize::MAX, |event, sample| {
                if event == self.decoder.event {
                    note(self.decoder.decode_sample(sample), sample.origin.time_ns);
                }
            });
        }
        (!has_foreign_ids).then_some(earliest)
    }
}
