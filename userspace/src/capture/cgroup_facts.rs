//! Describes each cgroup when it is first met, and again when its quota, weights or names change.
//!
//! A runtime sets a container's limits after its first process has joined the cgroup, and the kubelet
//! names it later still. So a cgroup is read again soon, and then ever more seldom.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::event::perfweave_events::CgroupFacts;
use crate::host::cgroup::{Hierarchy, id_of};
use crate::host::cgroup_paths::{CgroupPaths, FoundCgroup};
use crate::host::container_names::{NameLookup, Names};
use crate::host::read_text;

const FIRST_PAUSE_NS: u64 = 250_000_000;
const LONGEST_PAUSE_NS: u64 = 60_000_000_000;

struct Followed {
    facts: Arc<CgroupFacts>,
    folder: PathBuf,
    pause_ns: u64,
    due_ns: u64,
}

pub struct CgroupDescriber {
    paths: CgroupPaths,
    names: NameLookup,
    /// Those that still existed when they were last read, by id.
    followed: BTreeMap<u64, Followed>,
    next_due_ns: u64,
}

impl CgroupDescriber {
    pub fn new() -> Self {
        let (paths, names) = (CgroupPaths::new(Hierarchy::of_cpu()), NameLookup::under("/"));
        Self { paths, names, followed: BTreeMap::new(), next_due_ns: u64::MAX }
    }

    /// The cgroup and its ancestors, except those returned before. `tid` is a thread in it.
    pub fn newly_met(&mut self, id: u64, tid: u32, now_ns: u64) -> Vec<Arc<CgroupFacts>> {
        let found = self.paths.newly_found(id, tid);
        let follow = |FoundCgroup { id, path, folder }| {
            let facts = Arc::new(read(id, path, &folder, &mut self.names));
            let (pause_ns, due_ns) = (FIRST_PAUSE_NS, now_ns + FIRST_PAUSE_NS);
            self.followed.insert(id, Followed { facts: facts.clone(), folder, pause_ns, due_ns });
            self.next_due_ns = self.next_due_ns.min(due_ns);
            facts
        };
        found.into_iter().map(follow).collect()
    }

    pub fn changed(&mut self, now_ns: u64) -> Vec<Arc<CgroupFacts>> {
        let mut changed = Vec::new();
        if now_ns < self.next_due_ns {
            return changed;
        }
        self.followed.retain(|&id, known| {
            if known.due_ns > now_ns {
                return true;
            }
            let facts = read(id, known.facts.path.clone(), &known.folder, &mut self.names);
            // Checked last, or a cgroup that is removed meanwhile would lose its names and limits.
            let exists = id_of(&known.folder) == Some(id);
            let has_lost_names = facts.container.is_empty() && !known.facts.container.is_empty();
            if exists && !has_lost_names && facts != *known.facts {
                known.facts = Arc::new(facts);
                changed.push(known.facts.clone());
            }
            known.pause_ns = (2 * known.pause_ns).min(LONGEST_PAUSE_NS);
            known.due_ns = now_ns + known.pause_ns;
            exists
        });
        let soonest_ns = self.followed.values().map(|known| known.due_ns).min();
        self.next_due_ns = soonest_ns.map_or(u64::MAX, |ns| ns.max(now_ns + FIRST_PAUSE_NS / 2));
        changed
    }
}

fn read(id: u64, path: Vec<u8>, folder: &Path, names: &mut NameLookup) -> CgroupFacts {
    let (quota_ns, period_ns) = quota_of(folder).unwrap_or_default();
    let Names { namespace, pod, container } = names.names_of(&path);
    let mut facts =
        CgroupFacts { id, path, quota_ns, period_ns, namespace, pod, container, weights: vec![] };
    facts.weights = folder.ancestors().take(facts.folders().count()).map(weight_of).collect();
    facts.weights.reverse();
    facts
}

fn quota_of(folder: &Path) -> Option<(u64, u64)> {
    let read = |name| read_text(folder.join(name));
    let both = read("cpu.max").or_else(|| {
        Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?))
    })?;
    let (quota_us, period_us) = both.split_once(' ')?;
    Some((quota_us.parse::<u64>().ok()? * 1000, period_us.parse::<u64>().ok()? * 1000))
}

/// Zero where the cpu controller is not enabled. The weight of an idle cgroup may read as zero too.
fn weight_of(folder: &Path) -> u32 {
    let text = ["cpu.weight", "cpu.shares"].iter().find_map(|name| read_text(folder.join(name)));
    text.and_then(|text| text.parse::<u32>().ok()).map_or(0, |weight| weight.max(1))
}
