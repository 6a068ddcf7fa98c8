//! Decides which event each of the kernel's records belongs to.

use std::ops::Range;

use bytes::BytesMut;
use rustc_hash::FxHashMap;

use super::contents::Contents;
use super::damage::Damage;
use super::fields::{Fields, SampleBounds, walk_other, walk_sample};
use super::fixed_layout::{FixedLayout, word_at};
use super::stream::{Peek, peek};
use crate::events::perf_data::attr;
use crate::events::perf_data::attr::{Attr, field, flag};
use crate::events::perf_data::record::{HEADER_BYTES, Origin, RECORD_BYTES_LIMIT, Record, kind};
use crate::events::perf_data::sample::Sample;

const LAYOUTS_LIMIT: usize = 1 << 14;

#[derive(Default)]
pub struct EventMatcher {
    events_by_id: FxHashMap<u64, u32>,
    /// The table for the fast path, indexed by an id's low bits. An entry holds the id, its event and the event's fixed
    /// layout. Ids are mostly consecutive, so they seldom collide. An id that has no entry takes the slow path.
    layouts: Vec<Option<(u64, u32, FixedLayout)>>,
    id_at: usize,
    /// A copy of the record to try layouts on, since walking a big-endian record swaps its bytes.
    scratch: Vec<u8>,
    /// The records that were hidden inside a sample whose stated size was too large. The reader returns them next.
    pub recovered: BytesMut,
}

/// How well a sample matches an event's layout.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    No,
    /// The sample fits with bytes left over, as the samples of some recorders do.
    Loose,
    Exact,
}

impl EventMatcher {
    pub fn new(contents: &Contents) -> Self {
        let mut matcher = Self::default();
        for (index, event) in (0..).zip(&contents.events) {
            matcher.add_ids(index, &event.ids);
        }
        if let Some(id_at) =
            contents.stored_attrs.first().and_then(sample_id_at).filter(|_| !contents.is_big_endian)
        {
            let layout = |attr| FixedLayout::of(attr).filter(|_| sample_id_at(attr) == Some(id_at));
            let places = (2 * matcher.events_by_id.len()).next_power_of_two().min(LAYOUTS_LIMIT);
            (matcher.layouts, matcher.id_at) = (vec![None; places], id_at);
            for (&id, &event) in &matcher.events_by_id {
                if let Some(layout) = contents.stored_attrs.get(event as usize).and_then(layout) {
                    matcher.layouts[id as usize % places] = Some((id, event, layout));
                }
            }
        }
        matcher
    }

    /// Parses a sample by the fast path. Returns the event's index and the sample, or `None` unless the record matches
    /// its event's [`FixedLayout`].
    #[inline(always)]
    pub fn parse_fixed<'a>(&self, record: &'a [u8]) -> Option<(u32, Sample<'a>)> {
        let id = word_at(record, self.id_at)?;
        let place = id as usize & self.layouts.len().wrapping_sub(1);
        let (_, event, layout) =
            self.layouts.get(place)?.as_ref().filter(|(found, ..)| *found == id)?;
        Some((*event, layout.parse(record, id)?))
    }

    pub fn add_ids(&mut self, event: u32, ids: &[u64]) {
        self.events_by_id.extend(ids.iter().map(|&id| (id, event)));
    }

    pub fn id_count(&self) -> u64 {
        self.events_by_id.len() as u64
    }

    pub fn event_of(&self, id: u64) -> Option<u32> {
        self.events_by_id.get(&id).copied()
    }

    #[inline]
    pub fn match_record(
        &mut self,
        record_kind: u32,
        mut bytes: BytesMut,
        contents: &Contents,
        damage: &mut Damage,
    ) -> Option<(Record, Origin)> {
        let is_unpadded = !bytes.len().is_multiple_of(8);
        let matched = if record_kind == kind::SAMPLE {
            let fixed = self.parse_fixed(&bytes).map(|(event, sample)| (event, sample.origin));
            let matched = fixed.or_else(|| self.match_sample(&mut bytes, contents, damage));
            damage.skipped_samples += u64::from(matched.is_none());
            matched
        } else {
            let matched = self.match_non_sample(record_kind, &mut bytes, contents);
            damage.skipped_records += u64::from(matched.is_none());
            matched
        };
        damage.unpadded_records += u64::from(is_unpadded && matched.is_some());
        matched.map(|(event, origin)| (Record { bytes: bytes.freeze(), event }, origin))
    }

    /// Returns the event named by the id at offset `id_at`. As in perf, an id of 0 and a missing id both mean the first
    /// event.
    #[inline]
    fn named_event(&self, record: &[u8], id_at: Option<usize>, contents: &Contents) -> Option<u32> {
        let Some(id_at) = id_at.filter(|_| contents.events.len() > 1) else { return Some(0) };
        let id = *record.get(id_at..)?.first_chunk()?;
        match if contents.is_big_endian { u64::from_be_bytes(id) } else { u64::from_le_bytes(id) } {
            0 => Some(self.event_of(0).unwrap_or(0)),
            id => self.event_of(id),
        }
    }

    fn match_sample(
        &mut self,
        bytes: &mut BytesMut,
        contents: &Contents,
        damage: &mut Damage,
    ) -> Option<(u32, Origin)> {
        let attrs = &contents.stored_attrs;
        let named = self.named_event(bytes, sample_id_at(attrs.first()?), contents);
        let mut fit = |event: u32| match contents.is_big_endian {
            false => fit(bytes, &attrs[event as usize], false),
            true => {
                bytes[..].clone_into(&mut self.scratch);
                fit(&mut self.scratch, &attrs[event as usize], true)
            }
        };
        let own = named.map(|event| (event, fit(event)));
        let event = match own {
            Some((event, Fit::Exact | Fit::Loose)) if attrs.len() == 1 => event,
            Some((event, Fit::Exact)) => event,
            own => {
                let mut fitting = (0..attrs.len() as u32).filter(|&event| fit(event) == Fit::Exact);
                match (fitting.next(), fitting.next(), own) {
                    // The event that the id names keeps a sample that fits it loosely, unless the exact fit is a
                    // tracepoint whose id is in the payload.
                    (other, _, Some((event, Fit::Loose)))
                        if other.is_none_or(|other| !has_payload(&attrs[other as usize])) =>
                    {
                        event
                    }
                    (Some(only), None, _) => only,
                    _ => return None,
                }
            }
        };

        let (stored, described) = (&attrs[event as usize], &contents.events[event as usize]);
        if contents.is_big_endian
            || stored.sample_type != described.attr.sample_type
            || stored.branch_sample_type != described.attr.branch_sample_type
        {
            let SampleBounds { foreign, .. } = walk_sample(bytes, stored, contents.is_big_endian)?;
            foreign.into_iter().rev().for_each(|range| remove_range(bytes, range));
        }
        if own == Some((event, Fit::Loose)) {
            let end = walk_sample(bytes, &described.attr, false)?.end.next_multiple_of(8);
            let is_record = |rest: &[u8]| matches!(peek(rest, contents.is_big_endian), Peek::Record { kind: ..=kind::COMPRESSED2, length } if length <= rest.len());
            if bytes.get(end..).is_some_and(is_record) {
                self.recovered = bytes.split_off(end);
                set_size(bytes);
                damage.resized_records += 1;
            }
        }
        if named != Some(event) {
            let id = described.ids.first().copied().or((event == 0).then_some(0))?;
            let id_offsets = [
                sample_id_at(stored),
                sample_id_at(&Attr {
                    sample_type: stored.sample_type & !field::IDENTIFIER,
                    ..*stored
                })
                .map(|at| at + 8 * usize::from(stored.carries(field::IDENTIFIER))),
            ];
            id_offsets
                .into_iter()
                .flatten()
                .for_each(|at| bytes[at..at + 8].copy_from_slice(&id.to_le_bytes()));
            damage.reassigned_samples += 1;
        }
        pad(bytes, 0)?;
        Some((event, Sample::parse(bytes, &described.attr)?.origin))
    }

    fn match_non_sample(
        &self,
        record_kind: u32,
        bytes: &mut BytesMut,
        contents: &Contents,
    ) -> Option<(u32, Origin)> {
        let id_at = trailer_id_from_end(contents.stored_attrs.first()?)
            .and_then(|from_end| bytes.len().checked_sub(from_end));
        let named = self.named_event(bytes, id_at, contents);
        let event = named.unwrap_or(0);
        let attr = &contents.stored_attrs[event as usize];
        walk_other(bytes, record_kind, attr, contents.is_big_endian)?;
        if let (None, Some(id_at)) = (named, id_at) {
            // The unknown id is replaced by 0, because perf stops at an id that it does not know.
            bytes.get_mut(id_at..id_at + 8).filter(|_| id_at >= HEADER_BYTES)?.fill(0);
        }
        pad(bytes, Origin::trailer_bytes(attr))?;
        Some((event, Origin::from_trailer(bytes, attr)?))
    }
}

#[inline]
fn has_payload(attr: &Attr) -> bool {
    attr.kind == attr::kind::TRACEPOINT && attr.carries(field::RAW)
}

#[inline]
fn fit(record: &mut [u8], attr: &Attr, is_big_endian: bool) -> Fit {
    let Some(SampleBounds { end, raw_at, .. }) = walk_sample(record, attr, is_big_endian) else {
        return Fit::No;
    };
    // A payload begins with its tracepoint's id.
    let mut payload_id =
        record.get(raw_at..).and_then(<[u8]>::first_chunk::<2>).copied().unwrap_or_default();
    if has_payload(attr)
        && Fields::new(&mut payload_id, 0, is_big_endian).integer(2) != Some(attr.config)
    {
        return Fit::No;
    }
    if record.len() - end < 8 { Fit::Exact } else { Fit::Loose }
}

#[inline]
fn sample_id_at(attr: &Attr) -> Option<usize> {
    let before = (attr.sample_type & (field::IP | field::TID | field::TIME | field::ADDR))
        .count_ones() as usize;
    match attr.carries(field::IDENTIFIER) {
        true => Some(HEADER_BYTES),
        false => attr.carries(field::ID).then_some(HEADER_BYTES + 8 * before),
    }
}

fn trailer_id_from_end(attr: &Attr) -> Option<usize> {
    let after = (attr.sample_type & (field::STREAM_ID | field::CPU)).count_ones() as usize;
    let from_end = if attr.carries(field::IDENTIFIER) {
        Some(8)
    } else {
        attr.carries(field::ID).then_some(8 + 8 * after)
    };
    from_end.filter(|_| attr.has_flag(flag::SAMPLE_ID_ALL))
}

/// Pads a record to a multiple of eight bytes, because the latest perf stops at a record of any other size. The padding
/// goes before the last `trailer_bytes`. Returns `None` if the padded record would be too large.
#[inline]
pub fn pad(record: &mut BytesMut, trailer_bytes: usize) -> Option<()> {
    let (old, new) = (record.len(), record.len().next_multiple_of(8));
    if old != new {
        record.resize(Some(new).filter(|&new| new <= RECORD_BYTES_LIMIT)?, 0);
        record[old - trailer_bytes..].rotate_right(new - old);
        set_size(record);
    }
    Some(())
}

/// Removes `range` from a record, and corrects the size in its header.
fn remove_range(record: &mut BytesMut, range: Range<usize>) {
    record.copy_within(range.end.., range.start);
    record.truncate(record.len() - range.len());
    set_size(record);
}

fn set_size(record: &mut [u8]) {
    let size = record.len() as u16;
    record[6..8].copy_from_slice(&size.to_le_bytes());
}
