//! Steers the probes' looks at the blocks that go on.
//!
//! A look reports each long block that has not been reported in the present *round*. A new round begins wherever a file
//! needs all of them again: at the end of a recording, after a rotation, and for an incident.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use perfweave_abi::block::look;

use crate::host::sys::duration_ns;
use crate::host::sys::memory::SharedMemory;

pub struct Looks {
    words: SharedMemory,
    wants_round: AtomicBool,
}

impl Looks {
    pub const BYTES: usize = 8 * look::WORDS as usize;

    pub(super) fn new(words: SharedMemory) -> Self {
        Self { words, wants_round: AtomicBool::new(true) }
    }

    fn word(&self, index: u32) -> &AtomicU64 {
        &self.words.as_slice()[index as usize]
    }

    /// Has the next tick look at the blocks in a new round.
    pub fn ask_for_round(&self) {
        self.wants_round.store(true, Ordering::Relaxed);
    }

    /// Returns whether a round has been asked for, or the last look had no room for every task.
    pub fn is_due(&self) -> bool {
        self.wants_round.load(Ordering::Relaxed)
            || self.word(look::IS_UNFINISHED).load(Ordering::Relaxed) != 0
    }

    /// Prepares a look at the blocks that have lasted for `least`.
    pub(super) fn prepare(&self, least: Duration) {
        if self.wants_round.swap(false, Ordering::Relaxed) {
            let round = self.word(look::ROUND);
            round.store(round.load(Ordering::Relaxed) % u64::from(u8::MAX) + 1, Ordering::Relaxed);
        }
        self.word(look::LEAST_NS).store(duration_ns(least), Ordering::Relaxed);
        self.word(look::IS_UNFINISHED).store(0, Ordering::Relaxed);
    }
}
