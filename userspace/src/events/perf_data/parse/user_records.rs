//! Handles user records, which the recorder wrote rather than the kernel. Many of them carry header data.

use bytes::BytesMut;

use super::contents::Contents;
use super::damage::Damage;
use super::event_matcher::{EventMatcher, pad};
use super::fields::{Fields, read_attr};
use super::limit;
use crate::events::perf_data::cursor::until_nul;
use crate::events::perf_data::features::id;
use crate::events::perf_data::record::{HEADER_BYTES, Header, kind};

const EVENT_UPDATE_NAME: u64 = 2;

/// The parts of the reader's state that user records update.
pub struct UserRecords<'a> {
    pub contents: &'a mut Contents,
    pub damage: &'a mut Damage,
    pub matcher: &'a mut EventMatcher,
    pub split: &'a mut Vec<u8>,
}

impl UserRecords<'_> {
    /// Applies a user record to the reader's state. Returns the record if the reader should pass it on.
    pub fn process(&mut self, record_kind: u32, mut bytes: BytesMut) -> Option<BytesMut> {
        let is_big_endian = self.contents.is_big_endian;
        let is_understood = match record_kind {
            kind::FINISHED_ROUND | kind::FINISHED_INIT if bytes.len() == HEADER_BYTES => {
                return Some(bytes);
            }
            kind::ATTR => self.process_attr(&mut bytes),
            kind::FEATURE => self.process_feature(&mut bytes),
            kind::BUILD_ID => self.process_build_id(&mut bytes),
            kind::TRACING_DATA | kind::SIMPLEPERF_TRACING_DATA => {
                self.process_tracing_data(&mut bytes)
            }
            kind::SIMPLEPERF_EVENT_IDS => self.process_ids(&mut bytes),
            kind::SIMPLEPERF_SPLIT => {
                let is_within_limit =
                    ((self.split.len() + bytes.len()) as u64) < limit::PAYLOAD_BYTES;
                is_within_limit.then(|| self.split.extend_from_slice(&bytes[HEADER_BYTES..]))
            }
            kind::SIMPLEPERF_SPLIT_END => {
                let whole = BytesMut::from(&std::mem::take(self.split)[..]);
                let inner_kind = Header::of(&whole)
                    .map(|header| header.kind)
                    .filter(|&inner| inner != record_kind);
                inner_kind.map(|inner_kind| _ = self.process(inner_kind, whole))
            }
            // This kind of record is obsolete, and perf ignores it too.
            kind::EVENT_TYPE => Some(()),
            kind::EVENT_UPDATE if self.process_name(&mut bytes).is_some() => Some(()),
            kind::AUXTRACE if is_big_endian => {
                Fields::new(&mut bytes, HEADER_BYTES, true).layout("8884444")?;
                return Some(bytes);
            }
            kind::ID_INDEX..=kind::TIME_CONVERSION
                if !is_big_endian && Header::of(&bytes)?.size % 8 == 0 =>
            {
                return Some(bytes);
            }
            // An AUXTRACE record cannot be padded, because its payload follows it directly.
            kind::ID_INDEX..=kind::TIME_CONVERSION
                if !is_big_endian && record_kind != kind::AUXTRACE =>
            {
                self.damage.unpadded_records += 1;
                return pad(&mut bytes, 0).map(|()| bytes);
            }
            _ => None,
        };
        if is_understood.is_none() {
            *self.damage.foreign_records.entry(record_kind).or_default() += 1;
        }
        None
    }

    fn fields<'a>(&self, record: &'a mut [u8]) -> Fields<'a> {
        Fields::new(record, HEADER_BYTES, self.contents.is_big_endian)
    }

    fn process_attr(&mut self, record: &mut [u8]) -> Option<()> {
        let mut start = *record[HEADER_BYTES..].first_chunk::<8>()?;
        // The oldest attrs did not state their size, which was 64 bytes.
        let attr_bytes =
            Fields::new(&mut start, 4, self.contents.is_big_endian).integer(4)?.max(64);
        let mut fields = self.fields(record);
        let attr = read_attr(fields.skip(attr_bytes)?, self.contents.is_big_endian);
        let ids: Vec<_> = std::iter::from_fn(|| fields.integer(8)).collect();
        let event = self.contents.events.len() as u64;
        (event < limit::EVENTS && self.matcher.id_count() < limit::IDS).then(|| {
            self.matcher.add_ids(event as u32, &ids);
            self.contents.add_event(attr, ids, self.damage);
        })
    }

    fn process_feature(&mut self, record: &mut [u8]) -> Option<()> {
        let id = self.fields(record).integer(8)?;
        let body = &record[2 * HEADER_BYTES..];
        // An empty feature with an id past the last known one marks the end of the features.
        if !body.is_empty() || id <= id::LAST_OF_PERF_6_1.into() {
            self.contents.add_feature(id.try_into().ok()?, body.to_vec(), self.damage);
        }
        Some(())
    }

    fn process_build_id(&mut self, record: &mut [u8]) -> Option<()> {
        self.fields(record).layout("4")?;
        let table = self.contents.features.entry(id::BUILD_ID).or_default();
        ((table.len() as u64) < limit::FEATURE_BYTES).then(|| table.extend_from_slice(record))
    }

    /// Stores the tracing data, which perf puts after the record and simpleperf puts inside it.
    fn process_tracing_data(&mut self, record: &mut [u8]) -> Option<()> {
        let size = Header::of(record)?.size;
        let mut fields = self.fields(record);
        let length = fields.integer(4)?;
        if size == 16 && fields.left() as u64 == length + 4 {
            fields.skip(4)?;
        }
        self.contents.features.insert(id::TRACING_DATA, fields.skip(length)?.to_vec());
        Some(())
    }

    fn process_ids(&mut self, record: &mut [u8]) -> Option<()> {
        let mut fields = self.fields(record);
        for _ in 0..fields.integer(8)? {
            let (event, id) = (fields.integer(8)?, fields.integer(8)?);
            if self.matcher.event_of(id).is_none() && self.matcher.id_count() < limit::IDS {
                self.contents.events.get_mut(event as usize)?.ids.push(id);
                self.matcher.add_ids(event as u32, &[id]);
            }
        }
        Some(())
    }

    fn process_name(&mut self, record: &mut [u8]) -> Option<()> {
        let mut fields = self.fields(record);
        fields.integer(8).filter(|&subject| subject == EVENT_UPDATE_NAME)?;
        let event = self.matcher.event_of(fields.integer(8)?)?;
        self.contents.events[event as usize].name = until_nul(&record[3 * HEADER_BYTES..]).to_vec();
        Some(())
    }
}
