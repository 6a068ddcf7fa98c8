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
    Requests,
}

impl Lane {
    /// Of the lanes that can lose records.
    pub const NAMES: [&str; 6] =
        ["scheduler", "lifecycle", "side-band", "sample", "off-CPU", "request"];

    /// In [`Self::NAMES`].
    pub fn index(self) -> Option<usize> {
        match self {
            Self::Shed => None,
            Self::Requests => Some(5),
            _ => Some(self.number()),
        }
    }

    /// Its number in a file.
    pub fn number(self) -> usize {
        match self {
            Self::Scheduler => 0,
            Self::Lifecycle => 1,
            Self::SideBand => 2,
            Self::Samples(_) => 3,
            Self::OffCpu => 4,
            Self::Shed => 5,
            Self::Requests => 6,
        }
    }
}
