//! The analyses. Each selects from the timeline and sums it into a result, which the views then present.

pub mod blame;
pub mod cause_totals;
pub mod caveats;
pub mod critical_path;
pub mod diff;
pub mod explain;
pub mod extent;
pub mod files_to_archive;
mod filter;
pub mod findings;
pub mod groups;
pub mod histogram;
pub mod latency;
pub mod memory_cost;
pub mod overruns;
pub mod profiles;
pub mod report;
pub mod requests;
pub mod resources;
pub mod sample_filter;
pub mod targets;
pub mod unknown_time;
pub mod unmatched;

pub use filter::Filter;
