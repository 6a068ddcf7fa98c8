//! The reports as JSON. Their keys are a promise to users.

pub mod blame;
pub mod cause;
pub mod cgroup;
pub mod diff;
pub mod explain;
pub mod finding;
pub mod latency;
pub mod requests;
pub mod resource;
