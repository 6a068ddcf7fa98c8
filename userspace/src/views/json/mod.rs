//! The reports as JSON. Users rely on the keys, so the keys must stay stable.

pub mod blame;
pub mod cause;
pub mod cgroup;
pub mod diff;
pub mod explain;
pub mod finding;
pub mod latency;
pub mod report;
pub mod requests;
pub mod resource;
