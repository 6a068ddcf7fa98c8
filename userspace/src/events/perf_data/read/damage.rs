//! What was wrong with a recording, counted while it is read.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// The recorder never completed the header.
    pub is_unfinished: bool,
    /// Where the file ends too soon.
    pub truncated_at: Option<u64>,
    /// Files of records that a recording's folder lacks.
    pub missing_parts: u64,
    /// Bytes between records that do not parse as a record.
    pub garbage: Option<SkippedBytes>,
    /// The same after the last record.
    pub stray_tail: Option<SkippedBytes>,
    /// Compressed records that could not be decompressed.
    pub uninflatable: u64,
    /// Samples that did not fit the event that their id names, and fitted exactly one other.
    pub reassigned_samples: u64,
    /// Samples that fitted no event, or several.
    pub skipped_samples: u64,
    /// Other records that are too short for their kind.
    pub skipped_records: u64,
    /// Samples whose size was too large, and covered the records after them.
    pub resized_records: u64,
    /// Records whose size is no multiple of eight.
    pub unpadded_records: u64,
    /// Records of kinds that perf 6.1 does not know, by kind.
    pub foreign_records: BTreeMap<u32, u64>,
    /// The same for header features, and for fields of attrs and samples.
    pub foreign_parts: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SkippedBytes {
    pub first_offset: u64,
    pub bytes: u64,
}

impl Damage {
    /// All that perf 6.1 does not know, by name.
    pub fn foreign(&self) -> BTreeMap<String, u64> {
        let records = self
            .foreign_records
            .iter()
            .map(|(kind, &count)| (format!("record type {kind}"), count));
        records.chain(self.foreign_parts.clone()).collect()
    }

    pub(super) fn note_foreign(&mut self, part: impl Into<String>) {
        *self.foreign_parts.entry(part.into()).or_default() += 1;
    }
}
