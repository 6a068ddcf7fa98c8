//! Decides by which time each record is sorted, and follows what a file's round markers promise about its order.

use crate::events::perf_data::record::kind;

/// perf gives its offcpu-time totals made-up times, which are all at or above this value.
pub const FAKE_TIMES_NS: u64 = 0xffff_ffff_0000_0000;

/// Gives every record a time to be sorted by.
#[derive(Default)]
pub struct SortKeys {
    pub newest_ns: u64,
}

impl SortKeys {
    /// Returns the record's sort key. A record without a time sorts first if it describes a task or code, since such a
    /// description holds from the start. Any other record without a time keeps its place.
    #[inline]
    pub fn of(&mut self, record_kind: u32, time_ns: u64) -> u64 {
        let is_description = matches!(
            record_kind,
            kind::COMM | kind::FORK | kind::MMAP | kind::MMAP2 | kind::KSYMBOL | kind::NAMESPACES
        );
        match time_ns {
            0 | u64::MAX if is_description => 0,
            0 | u64::MAX => self.newest_ns,
            _ => {
                self.newest_ns = self.newest_ns.max(time_ns);
                time_ns
            }
        }
    }
}

/// The promise of a file's round markers. After a marker, no record is older than the newest record that came before
/// the previous marker.
#[derive(Default)]
pub struct RoundMarkers {
    pub newest_ns: u64,
    next_ns: u64,
    /// No later record is older than this, if the markers are right.
    pub promised_ns: u64,
}

impl RoundMarkers {
    #[inline(always)]
    pub fn note_time(&mut self, time_ns: u64) {
        if time_ns < FAKE_TIMES_NS {
            self.newest_ns = self.newest_ns.max(time_ns);
        }
    }

    pub fn note_marker(&mut self) {
        (self.promised_ns, self.next_ns) = (self.next_ns, self.newest_ns);
    }
}
