//! What the tasks share with the end-to-end tests: the tools that check perfweave, and the guests
//! that it runs in.

pub mod conda;
pub mod debian;
pub mod dist;
pub mod guest;
pub mod harness;
pub mod import_cycles;
pub mod licences;
pub mod pip;
pub mod profile;
pub mod rust;
pub mod shell;
pub mod stock;
pub mod tools;
pub mod viewers;
