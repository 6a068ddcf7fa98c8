//! The code of traced programs: their binaries, symbols and unwind tables, and the places for uprobes.

pub mod binaries;
pub mod known;
pub mod protocols;
pub mod symbols;
pub mod unwind;
pub mod uprobes;
