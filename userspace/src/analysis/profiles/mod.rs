//! Profiles, which are stacks with weights.

pub mod call_tree;
mod kind;
pub mod profile;
pub mod wall;

pub use kind::ProfileKind;
