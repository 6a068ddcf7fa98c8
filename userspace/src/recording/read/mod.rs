//! Reads saved recordings. Every command reads one in the same way, though some first try to do without the index:
//!
//! ```text
//! open ─► index ─► events: decode, sort ─► FilePipeline ─► check, repair, or the model and a report
//! ```

pub mod archive;
pub mod coverage;
pub mod decode;
pub mod event_reader;
mod external_sort;
pub mod file;
pub mod index;
pub mod omissions;
pub mod open;
mod payload_names;
mod release;
pub mod samples;
mod sort_keys;
mod switch_records;
pub mod task_info;
#[cfg(test)]
mod tests;

pub use coverage::{BlindSpot, Coverage};
pub use file::SavedFile;
pub use omissions::Omissions;
pub use open::Opened;
