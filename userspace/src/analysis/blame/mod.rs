//! `perfweave blame`: who held up whom, and for how long.

pub mod bottlenecks;
mod by_groupings;
pub mod edges;
pub mod precedence;
pub mod read;

pub use bottlenecks::Bottlenecks;
pub use by_groupings::BlameByGroupings;
pub use edges::{Blame, Counted, Relation, Victim};
pub use read::BlameReport;
