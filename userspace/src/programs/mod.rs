//! The code of traced programs: their binaries, symbols and unwind tables, their runtimes, and the places for uprobes.

pub mod binaries;
pub mod known;
pub mod protocols;
pub mod runtimes;
pub mod symbols;
pub mod unwind;
pub mod uprobes;
