//! Records that were dropped.

/// A span, from the event's time until `until_ns`, in which a ring dropped records or may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub lane: Lane,
    /// Zero where the count comes later, or is not known.
    pub lost: u64,
    pub until_ns: u64,
}

/// The kind of ring. Files and metrics call it a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Scheduler,
    Lifecycle,
    SideBand,
    /// With the index of the ring's first event.
    Samples(u32),
    OffCpu,
    /// No ring, but wake-ups that `watch` left out to save memory.
    Shed,
}

impl Lane {
    /// Of the lanes that can lose records.
    pub const NAMES: [&str; 5] = ["scheduler", "lifecycle", "side-band", "sample", "off-CPU"];

    /// Its number in a file, which is also its index in [`Self::NAMES`].
    pub fn number(self) -> usize {
        match self {
            Self::Scheduler => 0,
            Self::Lifecycle => 1,
            Self::SideBand => 2,
            Self::Samples(_) => 3,
            Self::OffCpu => 4,
            Self::Shed => 5,
        }
    }
}
