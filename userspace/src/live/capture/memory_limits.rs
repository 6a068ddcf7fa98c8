//! Describes the memory limit that a task reclaims for: its cgroup, its value, and whether what it evicts is needed again.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::events::REMEMBERED_CGROUPS;
use crate::host::cgroup::Hierarchy;
use crate::host::cgroup_paths::{CgroupPaths, FoundCgroup};
use crate::host::read_text;

/// A limit and its counters are read again after this time.
const FRESH_NS: u64 = 100_000_000;
/// Cgroup v1 shows a limit that is not set as a number above this.
const UNLIMITED_BYTES: u64 = 1 << 62;

#[derive(Default)]
pub struct MemoryLimit {
    pub path: Vec<u8>,
    /// The value is zero if it is not known, and for the whole machine.
    pub bytes: u64,
    /// Whether at least half as many pages have lately been read back as have been evicted.
    pub is_refaulting: bool,
    folder: Option<PathBuf>,
    /// The numbers of refaults and of evictions at the last reading.
    counts: [u64; 2],
    stale_ns: u64,
}

pub struct MemoryLimits {
    cgroups: CgroupPaths,
    /// The limits by cgroup id. The id of the whole machine is zero.
    by_id: FxHashMap<u64, MemoryLimit>,
}

impl MemoryLimits {
    pub fn new() -> Self {
        Self {
            cgroups: CgroupPaths::new(Hierarchy::of_controller("memory")),
            by_id: FxHashMap::default(),
        }
    }

    /// Returns the limit of the cgroup `id`, which has the thread `tid`.
    pub fn of(&mut self, id: u64, tid: u32, now_ns: u64) -> &MemoryLimit {
        if id != 0 && !self.by_id.contains_key(&id) {
            if self.by_id.len() > REMEMBERED_CGROUPS {
                self.by_id.clear();
                self.cgroups.forget();
            }
            for FoundCgroup { id, path, folder } in self.cgroups.newly_found(id, tid) {
                self.by_id
                    .insert(id, MemoryLimit { path, folder: Some(folder), ..Default::default() });
            }
        }
        let limit = self.by_id.entry(id).or_default();
        if now_ns >= limit.stale_ns {
            limit.stale_ns = now_ns + FRESH_NS;
            let counters = match &limit.folder {
                Some(folder) => {
                    limit.bytes = lowest_limit(folder).unwrap_or(limit.bytes);
                    read_text(folder.join("memory.stat"))
                }
                None if id == 0 => read_text("/proc/vmstat"),
                None => None,
            };
            counters.inspect(|counters| limit.note_counters(counters));
        }
        limit
    }
}

fn lowest_limit(folder: &Path) -> Option<u64> {
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter();
    limits
        .filter_map(|name| read_text(folder.join(name))?.parse().ok())
        .min()
        .filter(|&bytes| bytes < UNLIMITED_BYTES)
}

impl MemoryLimit {
    /// Takes the text of `memory.stat` or `/proc/vmstat`. In cgroup v1, only the counters that begin with `total_` include
    /// the descendants, and pages that were uncharged stand in for those that were evicted.
    fn note_counters(&mut self, text: &str) {
        let counter = |name: &str| {
            text.lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        let of_both = |start: &str| {
            Some(counter(&format!("{start}_anon"))? + counter(&format!("{start}_file"))?)
        };
        let refaults =
            of_both("total_workingset_refault").or_else(|| of_both("workingset_refault"));
        let evictions =
            counter("total_pgpgout").or_else(|| counter("pgsteal")).or_else(|| of_both("pgsteal"));
        let counts = [refaults, evictions].map(Option::unwrap_or_default);
        // The kernel updates the counters in batches, and one reading can serve several of the recording's moments.
        if let [refaults, evictions @ (1..)] =
            [0, 1].map(|at| counts[at].saturating_sub(self.counts[at]))
        {
            (self.is_refaulting, self.counts) = (refaults > evictions / 2, counts);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_refaults_once_what_it_evicts_is_read_back() {
        for (prefix, evicted) in [("", "pgsteal"), ("total_", "total_pgpgout")] {
            let mut limit = MemoryLimit::default();
            let readings = [(0, 1000), (900, 2000), (900, 2000), (950, 3000)].map(|(refaults, evictions)| {
                limit.note_counters(&format!(
                    "{prefix}workingset_refault_anon 0\n{prefix}workingset_refault_file {refaults}\npgsteal_direct 7\n{evicted} {evictions}"
                ));
                limit.is_refaulting
            });
            assert_eq!(readings, [false, true, true, false]);
        }
    }
}
