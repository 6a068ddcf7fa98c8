//! The time at which memory is read, and when the JVM last unloaded classes, after which it reuses their addresses.

use std::time::{Duration, Instant};

use super::tables::{Tables, text_at};
use crate::programs::runtimes::memory::Memory;

/// A sample whose age is not known is taken to be this old.
const SAMPLE_AGE_LIMIT: Duration = Duration::from_secs(1);
const COUNTER_NAME: &str = "java.cls.unloadedClasses";
/// A JVM has a few hundred counters.
const COUNTERS_LIMIT: u64 = 1 << 12;

#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Instant,
    /// The earliest that the sample can have been taken.
    pub sample: Instant,
    /// When classes were last found to have been unloaded.
    pub unloading: Option<Instant>,
    /// The address of the number of unloaded classes, and that number, if it could be read.
    counter: Option<(u64, u64)>,
}

impl Moment {
    /// Returns whether the JVM is known to be still there, so that what cannot be read of it has been freed.
    pub fn is_running(self) -> bool {
        self.counter.is_some()
    }

    /// Returns whether more classes have been unloaded by now. The moment may have come from an older copy of the counter.
    pub fn is_outdated(self, memory: &dyn Memory) -> bool {
        self.counter.is_some_and(|(address, count)| {
            memory.forget(address);
            memory.read::<u64>(address, 0_u8).is_some_and(|it| it != count)
        })
    }
}

pub struct Clock {
    /// The address of the number of unloaded classes. There is none under `-XX:-UsePerfData`.
    counter: Option<u64>,
    count: Option<u64>,
    unloading: Option<Instant>,
}

impl Clock {
    pub fn new(tables: &Tables, memory: &dyn Memory) -> Self {
        // Whatever has been unloaded so far may have been unloaded since the first sample, so the count starts at zero.
        Self { counter: find_counter(tables, memory), count: Some(0), unloading: None }
    }

    pub fn moment(&mut self, memory: &dyn Memory, now: Instant) -> Moment {
        let count = self.counter.and_then(|counter| memory.read(counter, 0_u8));
        if count.is_some() && count != self.count {
            (self.count, self.unloading) = (count, Some(now));
        }
        let age = memory.sample_age().unwrap_or(SAMPLE_AGE_LIMIT);
        Moment {
            now,
            sample: now.checked_sub(age).unwrap_or(now),
            unloading: self.unloading,
            counter: self.counter.zip(count),
        }
    }
}

/// Searches the counters that the JVM keeps for `jstat`.
fn find_counter(tables: &Tables, memory: &dyn Memory) -> Option<u64> {
    let field = |name, address| tables.field(&[name]).ok()?.of(memory, address);
    let part = |name, address: u64| address.checked_add(field(name, address)?);
    let list = memory.pointer(tables.variable(&["PerfMemory::_prologue"]).ok()?, 0_u8)?;
    let mut entry = part("PerfDataPrologue::entry_offset", list)?;
    for _ in 0..field("PerfDataPrologue::num_entries", list)?.min(COUNTERS_LIMIT) {
        if text_at(memory, part("PerfDataEntry::name_offset", entry)?)? == COUNTER_NAME {
            return part("PerfDataEntry::data_offset", entry);
        }
        entry = part("PerfDataEntry::entry_length", entry)?;
    }
    None
}
