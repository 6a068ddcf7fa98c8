//! Defines the result of classing a block, and what the classing may look at.

#[derive(Clone, Copy)]
pub struct Blocking {
    pub class: u8,
    /// The descriptor that the task waits for, or the address of its futex.
    pub object: u64,
}

/// How much can be known of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// The task is leaving its CPU.
    Registers,
    /// The same, and the arguments that lie in the task's memory may be read.
    Memory,
    /// The task left its CPU before the probes began, so nothing is known of its earlier blocks.
    Late,
}
