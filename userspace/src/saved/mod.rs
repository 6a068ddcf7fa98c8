//! Saved recordings. Every command reads one in the same way:
//!
//! ```text
//! open ─► index ─► events: decode, sort ─► FilePipeline ─► check, repair, or the model and a report
//! ```

pub mod check;
mod coverage;
mod decode;
mod events;
mod external_sort;
mod file;
pub mod index;
mod name_changes;
mod open;
pub mod repair;
pub mod replay;
pub mod samples;
mod sort_keys;
mod task_info;
#[cfg(test)]
mod tests;

pub use coverage::Coverage;
pub use file::SavedFile;
