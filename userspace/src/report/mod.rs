//! The reports: they select from the timeline, sum, and put the result in words or JSON.

pub mod blame;
pub mod blocked;
mod cause_json;
pub mod cause_totals;
pub mod cgroup_json;
pub mod describe;
pub mod diff;
pub mod explain;
mod filter;
pub mod groups;
pub mod histogram;
pub mod latency;
pub mod latency_json;
pub mod requests;
pub mod resource_json;
#[cfg(test)]
mod tests;
pub mod unmatched;

pub use filter::Filter;
