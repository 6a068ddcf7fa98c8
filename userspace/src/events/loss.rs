//! Describes the gaps in a recording where records were dropped.

/// A span, from the event's time until `until_ns`, in which a ring dropped records or may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub lane: Lane,
    /// The number of dropped records. It is zero if the count comes later or is not known.
    pub lost: u64,
    pub until_ns: u64,
}

/// The kind of ring that dropped records. Files and metrics call it a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Scheduler,
    Lifecycle,
    SideBand,
    /// A ring of samples, with the index of the ring's first event.
    Samples(u32),
    OffCpu,
    /// This lane is not a ring. It stands for the wake-ups that `watch` left out to save memory.
    Shed,
    Requests,
}

impl Lane {
    /// The names of the lanes that can lose records, which are all but [`Self::Shed`].
    pub const NAMES: [&str; 6] =
        ["scheduler", "lifecycle", "side-band", "sample", "off-CPU", "request"];

    /// Returns the lane's index in [`Self::NAMES`], or `None` for [`Self::Shed`].
    pub fn index(self) -> Option<usize> {
        match self {
            Self::Shed => None,
            Self::Requests => Some(5),
            _ => Some(self.number()),
        }
    }

    /// Returns the number that stands for the lane in a file.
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
