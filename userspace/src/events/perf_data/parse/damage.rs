//! What was wrong with a recording, counted while it is read.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// The recorder never completed the header.
    pub is_unfinished: bool,
    /// The offset at which the file ends, if it ends too soon.
    pub truncated_at: Option<u64>,
    /// The number of files of records that are missing from a directory recording.
    pub missing_parts: u64,
    /// Bytes between records that do not parse as a record.
    pub garbage: Option<SkippedBytes>,
    /// Bytes after the last record that do not parse as a record.
    pub stray_tail: Option<SkippedBytes>,
    /// Compressed records that could not be decompressed.
    pub uninflatable: u64,
    /// Samples that did not fit the event that their id names, and fitted exactly one other.
    pub reassigned_samples: u64,
    /// Samples that fitted no event, or several.
    pub skipped_samples: u64,
    /// Records other than samples that are too short for their kind.
    pub skipped_records: u64,
    /// Samples whose stated size was too large, so that it covered the records after them.
    pub resized_records: u64,
    /// Records whose size is not a multiple of eight.
    pub unpadded_records: u64,
    /// The number of records of each kind that perf 6.1 does not know.
    pub foreign_records: BTreeMap<u32, u64>,
    /// The header features, and the fields of attrs and samples, that perf 6.1 does not know, counted by name.
    pub foreign_parts: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SkippedBytes {
    pub first_offset: u64,
    pub bytes: u64,
}

impl Damage {
    /// Returns the counts of all the records, features and fields that perf 6.1 does not know, keyed by name.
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
