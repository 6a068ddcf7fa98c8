//! Finds the threads that have the most time in an unknown state.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::text::for_json;
use crate::timeline::Thread;

const THREADS_REPORTED: usize = 10;
/// When the table has this many threads, the half with less unknown time is forgotten.
const THREADS_LIMIT: usize = 4096;

#[derive(Clone)]
pub struct UnknownThread {
    pub thread: Arc<Thread>,
    pub ns: u64,
}

impl Serialize for UnknownThread {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("tid", &self.thread.tid)?;
        map.serialize_entry("comm", &for_json(self.thread.comm.bytes()))?;
        self.thread.pid.iter().try_for_each(|pid| map.serialize_entry("pid", pid))?;
        map.serialize_entry("ns", &self.ns)?;
        map.end()
    }
}

/// The unknown time of each thread, keyed by its serial number.
#[derive(Default)]
pub struct UnknownTime(FxHashMap<u64, UnknownThread>);

impl UnknownTime {
    #[cold]
    pub fn add(&mut self, thread: &Arc<Thread>, ns: u64) {
        let earlier_ns = self.0.get(&thread.serial).map_or(0, |total| total.ns);
        let total = UnknownThread { thread: thread.clone(), ns: earlier_ns.saturating_add(ns) };
        self.0.insert(thread.serial, total);
        if self.0.len() >= THREADS_LIMIT {
            let kept = self.take_largest(THREADS_LIMIT / 2).into_iter();
            self.0.extend(kept.map(|total| (total.thread.serial, total)));
        }
    }

    /// Returns the threads with the most unknown time, in that order.
    pub fn into_largest(mut self) -> Vec<UnknownThread> {
        self.take_largest(THREADS_REPORTED)
    }

    fn take_largest(&mut self, count: usize) -> Vec<UnknownThread> {
        let mut all = Vec::from_iter(self.0.drain().map(|(_, total)| total));
        all.sort_unstable_by_key(|total| (Reverse(total.ns), total.thread.serial));
        all.truncate(count);
        all
    }
}
