//! One row of slices in a picture. A track stays small by merging short neighbours.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::names::{MANY, Tone};

const LEAST_GRAIN_NS: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub span: Range<u64>,
    /// The index of the slice's name. A waterfall's slices have no names of their own.
    pub name: usize,
    /// The slice's time by tone. If the slice merges several, this may be less than its length.
    pub covered_ns: BTreeMap<Tone, u64>,
    pub is_merged: bool,
    /// Whether the slice may have begun before its span or ended after it.
    pub is_partial: bool,
}

/// A slice as the page gets it: its start, its length, its name and anything unusual.
#[derive(Serialize)]
#[serde(untagged)]
pub enum SliceData {
    Plain(i64, u64, usize),
    Unusual(i64, u64, usize, Unusual),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unusual {
    Merged(BTreeMap<Tone, u64>),
    IsPartial(bool),
}

impl Slice {
    pub fn new(span: Range<u64>, name: usize, tone: Tone) -> Self {
        Self {
            covered_ns: [(tone, span.end - span.start)].into(),
            span,
            name,
            is_merged: false,
            is_partial: false,
        }
    }

    fn ns(&self) -> u64 {
        self.span.end - self.span.start
    }

    pub fn absorb(&mut self, next: &Self) {
        self.span = self.span.start.min(next.span.start)..self.span.end.max(next.span.end);
        self.name = if self.name == next.name { self.name } else { MANY };
        self.is_merged |= next.is_merged;
        self.is_partial |= next.is_partial;
        for (&tone, &ns) in &next.covered_ns {
            let total = self.covered_ns.entry(tone).or_default();
            *total = total.saturating_add(ns);
        }
    }
}

/// Returns how long after `origin_ns` a time is, which is negative for an earlier time.
pub fn offset_ns(time_ns: u64, origin_ns: u64) -> i64 {
    time_ns.wrapping_sub(origin_ns) as i64
}

#[derive(Default)]
pub struct Track {
    slices: Vec<Slice>,
    /// Neighbouring slices that are shorter than this have been merged.
    grain_ns: u64,
}

impl Track {
    /// Adds a slice, and merges short ones if the track then has more than `limit`.
    pub fn add(&mut self, slice: Slice, limit: usize) {
        self.slices.push(slice);
        if self.slices.len() > limit {
            self.coarsen();
            while self.slices.len() > (limit / 2).max(1) && self.grain_ns < u64::MAX {
                self.grain_ns = self.grain_ns.saturating_mul(2).max(LEAST_GRAIN_NS);
                self.coarsen();
            }
        }
    }

    /// Adds a slice as the rest of the last one, if it has that one's name and begins where that one ends.
    pub fn extend(&mut self, slice: Slice, limit: usize) {
        match self.slices.last_mut() {
            Some(last) if last.span.end == slice.span.start && last.name == slice.name => {
                last.absorb(&slice)
            }
            _ => self.add(slice, limit),
        }
    }

    fn coarsen(&mut self) {
        let grain_ns = self.grain_ns;
        self.slices.dedup_by(|next, last| {
            let is_near = next.span.start.saturating_sub(last.span.end) < grain_ns;
            let merges = is_near && next.ns() < grain_ns && last.ns() < grain_ns;
            if merges {
                last.absorb(next);
                last.is_merged = true;
            }
            merges
        });
    }

    pub fn start_ns(&self) -> Option<u64> {
        self.slices.first().map(|slice| slice.span.start)
    }

    pub fn data(&self, origin_ns: u64) -> Vec<SliceData> {
        let describe = |slice: &Slice| {
            let start = offset_ns(slice.span.start, origin_ns);
            let unusual = match slice {
                Slice { is_merged: true, .. } => Unusual::Merged(slice.covered_ns.clone()),
                Slice { is_partial: true, .. } => Unusual::IsPartial(true),
                _ => return SliceData::Plain(start, slice.ns(), slice.name),
            };
            SliceData::Unusual(start, slice.ns(), slice.name, unusual)
        };
        self.slices.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_track_is_bounded_and_keeps_its_long_slices_and_its_total() {
        let mut track = Track::default();
        let crowd = |from_ns: u64| {
            (0..100_000).map(move |index| {
                let start_ns = from_ns + index * 900;
                Slice::new(start_ns..start_ns + 800, 5 + index as usize % 2, Tone::Run)
            })
        };
        let long = Slice::new(100_000_000..150_000_000, 9, Tone::Run);
        let all = crowd(0).chain([long.clone()]).chain(crowd(150_000_000));
        all.for_each(|slice| track.add(slice, 1200));
        assert!(track.slices.len() <= 1200 && track.slices.contains(&long));
        assert_eq!(
            track.slices.iter().map(|slice| slice.covered_ns[&Tone::Run]).sum::<u64>(),
            210_000_000
        );
    }
}
