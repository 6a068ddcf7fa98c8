//! The ids and names of a cgroup, in the form that every report's JSON and the metrics share.

use serde_json::{Map, Value};

use crate::events::container_ids::Container;
use crate::events::perfweave_events::CgroupFacts;
use crate::text::for_json;

pub const NAME_KEYS: [&str; 4] = ["namespace", "pod_name", "container_name", "unit"];

/// Returns the cgroup's names in the order of [`NAME_KEYS`]. A name that the cgroup lacks is empty.
pub fn names(cgroup: Option<&CgroupFacts>) -> [&[u8]; 4] {
    cgroup.map_or_else(Default::default, |of| {
        [&of.namespace[..], &of.pod, &of.container, of.unit().map_or(&[][..], |(unit, _)| unit)]
    })
}

/// Returns a key for every id and name that a cgroup can have. The value is null if this cgroup lacks it.
pub fn all_keys(cgroup: Option<&CgroupFacts>) -> Map<String, Value> {
    let Container { id, pod } = Container::of(cgroup.map_or(&[], |cgroup| &cgroup.path));
    let names = names(cgroup).map(|name| (!name.is_empty()).then(|| for_json(name)));
    let keys =
        [("container", id), ("pod", pod)].into_iter().chain(NAME_KEYS.into_iter().zip(names));
    keys.map(|(key, value)| (key.to_owned(), value.into())).collect()
}

pub fn known_keys(cgroup: Option<&CgroupFacts>) -> Map<String, Value> {
    let mut keys = all_keys(cgroup);
    keys.retain(|_, value| !value.is_null());
    keys
}
