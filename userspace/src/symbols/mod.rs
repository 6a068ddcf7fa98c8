//! Resolves addresses to function names. A file is used only if its build id is the recorded one.

mod elf;
mod frames;
mod resolver;
mod table;

pub use frames::{FrameId, Symbols};
