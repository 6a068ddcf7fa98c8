//! `perfweave blame`: who held up whom, and for how long.

mod bottlenecks;
mod edges;
pub mod json;
mod read;
mod standing;
pub mod text;

pub use bottlenecks::Bottlenecks;
pub use edges::{Blame, Counted, Relation, Victim};
pub use read::BlameReport;
