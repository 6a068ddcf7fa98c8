//! The fast path for parsing samples that are little-endian, undamaged, and have every field at a
//! fixed offset. Nearly all samples of a scheduler recording are of this kind.

use crate::events::perf_data::attr;
use crate::events::perf_data::attr::{Attr, field};
use crate::events::perf_data::record::{HEADER_BYTES, Origin, TaskId};
use crate::events::perf_data::sample::{CallChain, Mode, Sample};

const FIXED_FIELDS: u64 = field::IDENTIFIER
    | field::IP
    | field::TID
    | field::TIME
    | field::ID
    | field::CPU
    | field::PERIOD;
const NEEDED_FIELDS: u64 = field::IP | field::TID | field::TIME | field::CPU | field::RAW;

/// The offsets of the fields in a tracepoint's samples.
#[derive(Clone, Copy)]
pub struct FixedLayout {
    tracepoint_id: u16,
    ip_at: usize,
    cpu_at: usize,
    /// The offset of the payload's length.
    raw_at: usize,
    /// The attr's period, if the samples have no period field.
    period: Option<u64>,
}

#[inline(always)]
pub fn word_at(record: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*record.get(at..)?.first_chunk()?))
}

impl FixedLayout {
    pub fn of(attr: &Attr) -> Option<Self> {
        let bytes = |fields: u64| 8 * (attr.sample_type & fields).count_ones() as usize;
        let is_fixed = attr.kind == attr::kind::TRACEPOINT
            && attr.sample_type & NEEDED_FIELDS == NEEDED_FIELDS
            && attr.sample_type & !(FIXED_FIELDS | field::RAW) == 0;
        is_fixed.then_some(Self {
            tracepoint_id: attr.config.try_into().ok()?,
            ip_at: HEADER_BYTES + bytes(field::IDENTIFIER),
            cpu_at: HEADER_BYTES + bytes(FIXED_FIELDS & !(field::CPU | field::PERIOD)),
            raw_at: HEADER_BYTES + bytes(FIXED_FIELDS),
            period: (!attr.carries(field::PERIOD)).then_some(attr.period_or_frequency),
        })
    }

    /// Returns what [`Sample::parse`] would, or `None` unless the record is a sample of this tracepoint with no bytes
    /// left over.
    #[inline(always)]
    pub fn parse<'a>(&self, record: &'a [u8], id: u64) -> Option<Sample<'a>> {
        let (length, raw) = record.get(self.raw_at..)?.split_first_chunk()?;
        if u32::from_le_bytes(*length) as usize != raw.len()
            || !record.len().is_multiple_of(8)
            || u16::from_le_bytes(*raw.first_chunk()?) != self.tracepoint_id
        {
            return None;
        }
        let task_at = self.ip_at + 8;
        let (task, time_ns) = (word_at(record, task_at)?, word_at(record, task_at + 8)?);
        let task = TaskId { pid: task as u32, tid: (task >> 32) as u32 };
        Some(Sample {
            origin: Origin { task, time_ns, cpu: word_at(record, self.cpu_at)? as u32, id },
            mode: Mode::of(record[4].into()),
            ip: word_at(record, self.ip_at),
            period: self.period.or(word_at(record, self.cpu_at + 8))?,
            chain: CallChain::default(),
            raw,
            task_at,
            chain_at: self.raw_at,
        })
    }
}
