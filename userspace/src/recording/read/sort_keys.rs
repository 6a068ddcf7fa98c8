//! By what time a record is sorted, and what a file's round markers say of its order.

use crate::events::perf_data::record::kind;

/// perf's offcpu-time totals have made-up times from here on.
pub const FAKE_TIMES_NS: u64 = 0xffff_ffff_0000_0000;

/// Gives every record a time to be sorted by.
#[derive(Default)]
pub struct SortKeys {
    pub newest_ns: u64,
}

impl SortKeys {
    /// An untimed description holds from the start. Any other untimed record keeps its place.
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

/// A marker promises that nothing will come that is older than what came before the previous one.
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
