//! Describes each cgroup when it is first met, and again when its quota, weights or names change.
//!
//! A runtime sets a container's limits after the container's first process has joined the cgroup, and the kubelet names
//! the container later still. So a new cgroup is read again soon, and then at growing intervals.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::events::perfweave_events::CgroupFacts;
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
    pub paths: CgroupPaths,
    names: NameLookup,
    /// The cgroups that still existed when they were last read, by id.
    followed: BTreeMap<u64, Followed>,
    next_due_ns: u64,
}

impl CgroupDescriber {
    pub fn new() -> Self {
        let (paths, names) = (CgroupPaths::new(Hierarchy::of_cpu()), NameLookup::under("/"));
        Self { paths, names, followed: BTreeMap::new(), next_due_ns: u64::MAX }
    }

    /// Describes cgroup `id` and its ancestors, leaving out those that an earlier call returned. `tid` is a thread in
    /// the cgroup.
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
            let mut facts = read(id, known.facts.path.clone(), &known.folder, &mut self.names);
            // The file that names a container can be removed before its cgroup is.
            if facts.container.is_empty() && !known.facts.container.is_empty() {
                facts.namespace.clone_from(&known.facts.namespace);
                facts.pod.clone_from(&known.facts.pod);
                facts.container.clone_from(&known.facts.container);
            }
            // Existence is checked after the reading. Otherwise a cgroup that is removed during the reading would lose
            // its names and limits.
            let exists = id_of(&known.folder) == Some(id);
            if exists && facts != *known.facts {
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

/// Returns the cgroup's CPU weight, or zero where the cpu controller is not enabled. The kernel may show an idle
/// cgroup's weight as zero, so a weight that was read is raised to at least 1.
fn weight_of(folder: &Path) -> u32 {
    let text = ["cpu.weight", "cpu.shares"].iter().find_map(|name| read_text(folder.join(name)));
    text.and_then(|text| text.parse::<u32>().ok()).map_or(0, |weight| weight.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cgroup;

    #[test]
    fn a_container_whose_name_is_gone_keeps_it_and_gets_its_new_quota() {
        let root = tempfile::tempdir().unwrap();
        let (folder, id) = (root.path().to_owned(), id_of(root.path()).unwrap());
        std::fs::write(folder.join("cpu.max"), "20000 100000").unwrap();
        let [namespace, pod, container] = ["shop", "api", "web"].map(Vec::from);
        let named = CgroupFacts { namespace, pod, container, weights: vec![0], ..cgroup(id, "/a") };
        let facts = Arc::new(named.clone());
        let followed = Followed { facts, folder, pause_ns: FIRST_PAUSE_NS, due_ns: 0 };
        let mut describer = CgroupDescriber {
            paths: CgroupPaths::new(None),
            names: NameLookup::under(root.path()),
            followed: [(id, followed)].into(),
            next_due_ns: 0,
        };

        let expected = CgroupFacts { quota_ns: 20_000_000, period_ns: 100_000_000, ..named };
        assert_eq!(describer.changed(0), [Arc::new(expected)]);
        assert!(describer.changed(LONGEST_PAUSE_NS).is_empty());
    }
}
