//! A recording's events and header features, reduced to what perf 6.1 can read.

use rustc_hash::FxHashMap;

use super::damage::Damage;
use super::fields::Fields;
use crate::events::perf_data::attr::{Attr, EventDesc, branch, field, flag, read_format};
use crate::events::perf_data::cursor::until_nul;
use crate::events::perf_data::features::{Features, id};

/// The size of `struct bpf_prog_info` in perf 6.1. That perf refuses a longer structure, and everything that follows
/// it.
const BPF_PROGRAM_INFO_BYTES: u64 = 232;

/// A recording's metadata. Pipes and simpleperf's files keep some of it in records, so it is
/// complete only once all records have been read.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The recording's events. An event's name is empty if the file does not give one.
    pub events: Vec<EventDesc>,
    /// Each event's attr as the file has it, including the fields that perf 6.1 lacks.
    pub(super) stored_attrs: Vec<Attr>,
    pub features: Features,
    pub is_big_endian: bool,
    /// Whether this is the `data` file of a directory recording, which has more files of records.
    pub has_siblings: bool,
}

impl Contents {
    pub(super) fn add_event(&mut self, stored: Attr, ids: Vec<u64>, damage: &mut Damage) {
        let attr = Attr {
            sample_type: stored.sample_type & field::OF_PERF_6_1,
            read_format: stored.read_format & read_format::OF_PERF_6_1,
            branch_sample_type: stored.branch_sample_type & branch::OF_PERF_6_1,
            flags: stored.flags & flag::OF_PERF_6_1,
            reserved_2: 0,
            reserved_3: 0,
            ..stored
        };
        for (name, before, after) in [
            ("sample fields", stored.sample_type, attr.sample_type),
            ("branch counters", stored.branch_sample_type, attr.branch_sample_type),
        ] {
            if before != after {
                damage.note_foreign(format!("{name} {:#x}", before ^ after));
            }
        }
        self.stored_attrs.push(stored);
        self.events.push(EventDesc { attr, name: Vec::new(), ids });
    }

    pub(super) fn add_feature(&mut self, id: u8, mut body: Vec<u8>, damage: &mut Damage) {
        let mut fields = Fields::new(&mut body, 0, self.is_big_endian);
        let is_kept = match id {
            id::EVENT_DESC => self.read_event_names(&mut fields).map(|()| false),
            id::DIRECTORY => {
                self.has_siblings = fields.integer(8) > Some(0);
                Some(false)
            }
            // These features describe the records as they were stored, so they no longer apply once the records are
            // read.
            id::COMPRESSED | id::AUXTRACE_INDEX => Some(false),
            id::BPF_PROGRAMS if !self.is_big_endian => {
                let is_empty = fields.integer(4) == Some(0);
                (is_empty || fields.integer(4).is_some_and(|bytes| bytes <= BPF_PROGRAM_INFO_BYTES))
                    .then_some(true)
            }
            0 => None,
            id if id > id::LAST_OF_PERF_6_1 => None,
            _ => walk_feature(id, &mut fields, self.is_big_endian).map(|()| true),
        };
        match is_kept {
            Some(true) => _ = self.features.insert(id, body),
            Some(false) => {}
            None => damage.note_foreign(format!("header feature {id}")),
        }
    }

    /// Reads the names in an EVENT_DESC feature, and matches each to an event by id, or by position if no id matches.
    /// Names that an old pipe gives before its events are ignored, as perf ignores them.
    fn read_event_names(&mut self, fields: &mut Fields) -> Option<()> {
        let (count, attr_bytes) = (fields.integer(4)?, fields.integer(4)?);
        let first_ids = self
            .events
            .iter()
            .enumerate()
            .filter_map(|(index, event)| Some((*event.ids.first()?, index)));
        let by_first_id: FxHashMap<_, _> = first_ids.collect();
        for position in 0..self.events.len().min(count as usize) {
            fields.skip(attr_bytes)?;
            let ids = fields.integer(4)?;
            let name = until_nul(fields.string()?).to_vec();
            let first_id = fields.integers(ids, 8)?.first_chunk().copied().map(u64::from_le_bytes);
            self.events[*first_id.and_then(|id| by_first_id.get(&id)).unwrap_or(&position)].name =
                name;
        }
        Some(())
    }
}

/// Validates the features that perfweave reads or that every file has, and converts them to little-endian. Any other
/// feature is kept unchanged if the file is little-endian, and dropped if not.
fn walk_feature(id: u8, fields: &mut Fields, is_big_endian: bool) -> Option<()> {
    match id {
        // The tracing data states its own byte order.
        id::TRACING_DATA => Some(()),
        id::HOSTNAME..=id::ARCH | id::CPU_DESCRIPTION | id::CPU_ID => fields.string().map(drop),
        id::CPU_COUNTS => fields.layout("44"),
        id::TOTAL_MEMORY | id::CLOCK_RESOLUTION => fields.layout("8"),
        id::SAMPLE_TIME => fields.layout("88"),
        id::CLOCK_DATA => fields.layout("4488"),
        id::BRANCH_STACK => Some(()),
        id::COMMAND_LINE => (0..fields.integer(4)?).try_for_each(|_| fields.string().map(drop)),
        id::BUILD_ID => {
            while fields.left() > 0 {
                fields.layout("42")?;
                let size = fields.integer(2)?;
                fields.layout("4")?;
                fields.skip(size.checked_sub(12)?)?;
            }
            Some(())
        }
        _ => (!is_big_endian).then_some(()),
    }
}
