//! Walks over a record's fields, and converts big-endian ones to little-endian in place.

use std::ops::Range;

use crate::events::perf_data::attr::{Attr, branch, field, read_format};
use crate::events::perf_data::record::{HEADER_BYTES, Origin, kind, misc};

pub struct Fields<'a> {
    bytes: &'a mut [u8],
    pub position: usize,
    is_big_endian: bool,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(bytes: &'a mut [u8], position: usize, is_big_endian: bool) -> Self {
        Self { bytes, position, is_big_endian }
    }

    pub fn left(&self) -> usize {
        self.bytes.len().saturating_sub(self.position)
    }

    #[inline]
    pub fn skip(&mut self, length: u64) -> Option<&mut [u8]> {
        let taken = self.bytes.get_mut(self.position..)?.get_mut(..length as usize)?;
        self.position += taken.len();
        Some(taken)
    }

    /// Advances over `count` integers of `width` bytes each.
    #[inline]
    pub fn integers(&mut self, count: u64, width: usize) -> Option<&mut [u8]> {
        let is_big_endian = self.is_big_endian;
        let taken = self.skip(count.checked_mul(width as u64)?)?;
        if is_big_endian {
            taken.chunks_mut(width).for_each(<[u8]>::reverse);
        }
        Some(taken)
    }

    #[inline]
    pub fn integer(&mut self, width: usize) -> Option<u64> {
        let mut value = [0; 8];
        value[..width].copy_from_slice(self.integers(1, width)?);
        Some(u64::from_le_bytes(value))
    }

    /// Advances over integers whose widths in bytes are the digits of `widths`.
    pub fn layout(&mut self, widths: &str) -> Option<()> {
        widths.bytes().try_for_each(|width| self.integer(usize::from(width - b'0')).map(drop))
    }

    /// Advances over a header feature's string, and returns it with its padding.
    pub fn string(&mut self) -> Option<&mut [u8]> {
        let length = self.integer(4)?;
        self.skip(length)
    }

    /// Advances over a word of C bit-fields, which a big-endian compiler lays out from the other end. `widths` has the
    /// widths in bits of the first fields, and each later field is one bit wide.
    pub fn bit_fields(&mut self, widths: &[u32]) -> Option<()> {
        let word = self.integer(8)?;
        if self.is_big_endian {
            let (mut reordered, mut shift) = (0, 0);
            for width in widths.iter().copied().chain([1; 64]) {
                if shift + width <= 64 {
                    reordered |= (word << shift >> (64 - width)) << shift;
                    shift += width;
                }
            }
            self.bytes[self.position - 8..self.position].copy_from_slice(&reordered.to_le_bytes());
        }
        Some(())
    }
}

/// Where a sample's fields end, and which of them perf 6.1 does not have.
pub struct SampleBounds {
    pub end: usize,
    pub raw_at: usize,
    /// The byte ranges of the fields that perf 6.1 does not have, in ascending order.
    pub foreign: [Range<usize>; 2],
}

#[inline]
pub fn walk_sample(record: &mut [u8], attr: &Attr, is_big_endian: bool) -> Option<SampleBounds> {
    let mut fields = Fields::new(record, HEADER_BYTES, is_big_endian);
    let words = |bits: u64| u64::from((attr.sample_type & bits).count_ones());
    fields.integers(words(field::IDENTIFIER | field::IP), 8)?;
    fields.integers(2 * words(field::TID), 4)?;
    fields.integers(words(field::TIME | field::ADDR | field::ID | field::STREAM_ID), 8)?;
    fields.integers(2 * words(field::CPU), 4)?;
    fields.integers(words(field::PERIOD), 8)?;
    if attr.carries(field::READ) {
        let counters =
            if attr.read_format & read_format::GROUP == 0 { 1 } else { fields.integer(8)? };
        fields.integers(read_format::words(attr.read_format, counters)?, 8)?;
    }
    if attr.carries(field::CALLCHAIN) {
        let frames = fields.integer(8)?;
        fields.integers(frames, 8)?;
    }
    let raw_at = fields.position + 4;
    if attr.carries(field::RAW) {
        // The payload is not swapped: its tracepoint format states its byte order.
        fields.string()?;
    }
    let mut foreign = [0..0, 0..0];
    if attr.sample_type & !field::IDENTIFIER >= field::BRANCH_STACK {
        walk_tail(&mut fields, attr, &mut foreign)?;
    }
    Some(SampleBounds { end: fields.position, raw_at, foreign })
}

fn walk_tail(fields: &mut Fields, attr: &Attr, foreign: &mut [Range<usize>; 2]) -> Option<()> {
    let words = |bits: u64| u64::from((attr.sample_type & bits).count_ones());
    let registers = |fields: &mut Fields, mask: u64| {
        let abi = fields.integer(8)?;
        fields.integers(if abi == 0 { 0 } else { mask.count_ones().into() }, 8).map(drop)
    };
    if attr.carries(field::BRANCH_STACK) {
        let branches = fields.integer(8)?;
        fields.integers((attr.branch_sample_type & branch::HARDWARE_INDEX != 0).into(), 8)?;
        for _ in 0..branches {
            fields.integers(2, 8)?;
            fields.bit_fields(&[1, 1, 1, 1, 16, 4, 2, 4, 3])?;
        }
        if attr.branch_sample_type & branch::COUNTERS != 0 {
            let start = fields.position;
            fields.integers(branches, 8)?;
            foreign[0] = start..fields.position;
        }
    }
    if attr.carries(field::REGS_USER) {
        registers(fields, attr.sample_regs_user)?;
    }
    if attr.carries(field::HIPERF_SERVER_PIDS) {
        let (start, pids) = (fields.position, fields.integer(8)?);
        fields.integers(pids, 8)?;
        foreign[1] = start..fields.position;
    }
    if attr.carries(field::STACK_USER) {
        let bytes = fields.integer(8)?;
        fields.skip(bytes)?;
        // The next word is `dyn_size`, which says how many of the stack's bytes are in use.
        (bytes == 0 || fields.integer(8)? <= bytes).then_some(())?;
    }
    let weight = words(field::WEIGHT | field::WEIGHT_STRUCT).min(1);
    fields.integers(weight + words(field::DATA_SOURCE | field::TRANSACTION), 8)?;
    if attr.carries(field::REGS_INTERRUPT) {
        registers(fields, attr.sample_regs_intr)?;
    }
    let page_sizes = field::DATA_PAGE_SIZE | field::CODE_PAGE_SIZE;
    fields.integers(words(field::PHYSICAL_ADDRESS | field::CGROUP | page_sizes), 8)?;
    if attr.carries(field::AUX) {
        let bytes = fields.integer(8)?;
        fields.skip(bytes)?;
    }
    Some(())
}

/// Walks a kernel record that is not a sample, and fails if it is too short for its kind.
pub fn walk_other(
    record: &mut [u8],
    record_kind: u32,
    attr: &Attr,
    is_big_endian: bool,
) -> Option<()> {
    let has_build_id = u16::from_le_bytes([record[4], record[5]]) & misc::MMAP_BUILD_ID != 0;
    let (body, trailer) =
        record.split_at_mut_checked(record.len().checked_sub(Origin::trailer_bytes(attr))?)?;
    let mut fields = Fields::new(body, HEADER_BYTES, is_big_endian);
    fields.layout(match record_kind {
        kind::MMAP => "44888",
        kind::MMAP2 if has_build_id => "4488811111111111111111111111144",
        kind::MMAP2 => "44888448844",
        kind::EXIT | kind::FORK => "44448",
        kind::THROTTLE | kind::UNTHROTTLE | kind::AUX => "888",
        kind::LOST => "88",
        kind::COMM | kind::READ | kind::ITRACE_START | kind::SWITCH_CPU_WIDE | kind::NAMESPACES => {
            "44"
        }
        kind::KSYMBOL => "8422",
        kind::BPF_EVENT => "224",
        kind::TEXT_POKE => "822",
        kind::SWITCH => "",
        _ => "8",
    })?;
    if matches!(record_kind, kind::READ | kind::NAMESPACES | kind::CALLCHAIN_DEFERRED) {
        fields.integers(fields.left() as u64 / 8, 8)?;
    }
    if is_big_endian && !trailer.is_empty() {
        let mut fields = Fields::new(trailer, 0, true);
        let widths = [
            (field::TID, "44"),
            (field::TIME, "8"),
            (field::ID, "8"),
            (field::STREAM_ID, "8"),
            (field::CPU, "44"),
            (field::IDENTIFIER, "8"),
        ];
        widths
            .into_iter()
            .filter(|&(field, _)| attr.carries(field))
            .try_for_each(|(_, widths)| fields.layout(widths))?;
    }
    Some(())
}

/// Reads an attr of any length. Bytes past the end of [`Attr`] are dropped.
pub fn read_attr(stored: &[u8], is_big_endian: bool) -> Attr {
    let mut bytes = [0; size_of::<Attr>()];
    let known = stored.len().min(bytes.len());
    bytes[..known].copy_from_slice(&stored[..known]);
    let mut fields = Fields::new(&mut bytes, 0, is_big_endian);
    fields.layout("448888");
    fields.bit_fields(&[[1; 15].as_slice(), &[2]].concat());
    fields.layout("448888448422448");
    Attr { size: size_of::<Attr>() as u32, ..zerocopy::transmute!(bytes) }
}
