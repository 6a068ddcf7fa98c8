//! `perfweave blame`: who held up whom, and for how long.

pub mod bottlenecks;
pub mod edges;
mod groupings;
pub mod read;
pub mod standing;

pub use bottlenecks::Bottlenecks;
pub use edges::{Blame, Counted, Relation, Victim};
pub use groupings::BlameByGroupings;
pub use read::BlameReport;
