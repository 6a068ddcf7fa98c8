//! Names for addresses. A file is believed only if its build id is the recorded one.

mod elf;
mod frames;
mod resolver;
mod table;

pub use frames::{FrameId, Symbols};
