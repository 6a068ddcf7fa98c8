//! `latency`, `explain` and `requests`: they select from the timeline, sum, and put the result in words or JSON.

pub mod blocked;
pub mod cause_totals;
pub mod container_ids;
pub mod describe;
pub mod explain;
mod filter;
pub mod histogram;
pub mod latency;
pub mod requests;
pub mod resource_json;
#[cfg(test)]
mod tests;

pub use filter::Filter;
