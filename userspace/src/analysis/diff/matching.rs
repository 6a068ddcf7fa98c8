//! Pairs the rows of two recordings.

use std::collections::BTreeMap;

use crate::analysis::groups::Grouping;
use crate::analysis::latency::Row;
use crate::timeline::Thread;

/// The characters that Kubernetes uses for the generated suffixes of pods' names.
const GENERATED: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// A function that gives the value by which a row's thread is matched, or `None` if the thread has no such value.
type Key = fn(&Thread) -> Option<Vec<u8>>;

/// The keys by which cgroups are matched, in the order in which they are tried. A pod that is replaced gets a new
/// cgroup, and unless it belongs to a StatefulSet it also gets a new name.
const OF_CGROUPS: [Key; 3] = [
    |thread| Some(thread.cgroup.as_ref().map_or(Vec::new(), |cgroup| cgroup.path.clone())),
    |thread| by_names(thread, |pod| pod),
    |thread| by_names(thread, workload),
];

fn by_names(thread: &Thread, shorten: fn(&[u8]) -> &[u8]) -> Option<Vec<u8>> {
    let cgroup =
        thread.cgroup.as_ref().filter(|of| !of.pod.is_empty() || !of.container.is_empty())?;
    Some([&cgroup.namespace, shorten(&cgroup.pod), &cgroup.container].join(&b'/'))
}

/// Returns a pod's name without its random suffix, and without its ReplicaSet's hash or its CronJob's time.
fn workload(pod: &[u8]) -> &[u8] {
    fn without_end(name: &[u8], is_generated: fn(&[u8]) -> bool) -> Option<&[u8]> {
        let dash = name.iter().rposition(|&byte| byte == b'-')?;
        is_generated(&name[dash + 1..]).then(|| &name[..dash])
    }
    let is_random = |end: &[u8]| end.len() == 5 && end.iter().all(|byte| GENERATED.contains(byte));
    let is_of_owner = |end: &[u8]| {
        (6..=10).contains(&end.len())
            && end.iter().all(|byte| GENERATED.contains(byte) || byte.is_ascii_digit())
    };
    without_end(pod, is_random)
        .map_or(pod, |owner| without_end(owner, is_of_owner).unwrap_or(owner))
}

/// Returns the indices of each pair of rows in the two lists, with `None` for the side that lacks a partner. Several
/// rows that have the same key, such as replicas, are paired in order.
pub fn pairs(rows: [&[Row]; 2], grouping: Grouping) -> Vec<[Option<usize>; 2]> {
    let keys: &[Key] = match grouping {
        Grouping::Cgroup => &OF_CGROUPS,
        _ => &[|thread| Some(thread.comm.bytes().into())],
    };
    let (mut pairs, mut left) = (Vec::new(), rows.map(|rows| vec![true; rows.len()]));
    for key in keys {
        let mut by_key = BTreeMap::<_, [Vec<usize>; 2]>::new();
        for (side, rows) in rows.iter().enumerate() {
            let unpaired = rows.iter().enumerate().filter(|&(place, _)| left[side][place]);
            for (place, key) in unpaired.filter_map(|(place, row)| Some((place, key(&row.thread)?)))
            {
                by_key.entry(key).or_default()[side].push(place);
            }
        }
        for (before, after) in
            by_key.into_values().flat_map(|[before, after]| before.into_iter().zip(after))
        {
            (left[0][before], left[1][after]) = (false, false);
            pairs.push([Some(before), Some(after)]);
        }
    }
    let [gone, new] = left.map(|left| (0..left.len()).filter(move |&place| left[place]));
    pairs.extend(gone.map(|place| [Some(place), None]).chain(new.map(|place| [None, Some(place)])));
    pairs
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_kubernetes_generates_is_cut_from_a_pods_name() {
        let pods = [
            "api-7d9c5b6f4d-x2k9p",
            "agent-x2k9p",
            "job-28391230-x2k9p",
            "db-0",
            "api-front",
            "x2k9p",
            "db-7d9c5b6f4d",
        ];
        let workloads = pods.map(|pod| str::from_utf8(super::workload(pod.as_bytes())).unwrap());
        assert_eq!(
            workloads,
            ["api", "agent", "job", "db-0", "api-front", "x2k9p", "db-7d9c5b6f4d"]
        );
    }
}
