//! Decides which waits and signals become incidents.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Rules;
use super::waits::Waits;
use crate::fact::Policy;
use crate::sched::{Interval, Kind, Observer, Thread};

/// A window begins this long before the wait at the latest, so that it shows who had the CPU.
const LEAD_NS: u64 = 5_000_000;

#[derive(Clone)]
pub struct Alarm {
    /// The thread that waited, or `None` for a signal.
    pub thread: Option<Arc<Thread>>,
    /// When the wait passed the threshold.
    pub time_ns: u64,
    /// What is asked for.
    pub window: Range<u64>,
    /// Without the events from here on, the incident would show nothing.
    pub needed_ns: u64,
}

pub struct Sentinel {
    pub rules: Rules,
    pub waits: Waits,
    /// In order of their ends.
    pub alarms: VecDeque<Alarm>,
    /// Waits that passed the threshold, and those of them that no incident has.
    pub long_waits: u64,
    pub cooled_waits: u64,
    /// The threads that are known to be starving, by serial number, with since when.
    starving: FxHashMap<u64, u64>,
    last_window_end_ns: Option<u64>,
    own_pid: u32,
}

impl Sentinel {
    pub fn new(rules: Rules) -> Self {
        let (waits, alarms, starving) = Default::default();
        Self {
            rules,
            waits,
            alarms,
            long_waits: 0,
            cooled_waits: 0,
            starving,
            last_window_end_ns: None,
            own_pid: std::process::id(),
        }
    }

    /// How far back an alarm that is raised now could want to go.
    pub fn lookback_ns(&self) -> u64 {
        self.rules.before_ns.max(self.rules.threshold_ns.saturating_add(LEAD_NS))
    }

    /// Unless they are named, threads that have asked to come last do not count. Nor do ours, or
    /// saving one incident could cause the next.
    pub fn watches(&self, thread: &Thread) -> bool {
        let filter = &self.rules.filter;
        let is_meek = thread.facts.as_ref().is_some_and(|facts| facts.policy == Policy::IDLE);
        filter.admits(thread)
            && thread.pid != Some(self.own_pid)
            && (filter.names_threads() || !is_meek)
    }

    /// Takes all the waits that have passed the threshold and go on.
    pub fn note_starving(&mut self, mut threads: Vec<(Arc<Thread>, u64)>) {
        threads.sort_by_key(|&(_, since_ns)| since_ns);
        let known = std::mem::take(&mut self.starving);
        for (thread, since_ns) in threads {
            self.starving.insert(thread.serial, since_ns);
            if known.get(&thread.serial) != Some(&since_ns) {
                self.note_long_wait(thread, since_ns, since_ns);
            }
        }
    }

    pub fn is_known_to_starve(&self, thread: &Thread, since_ns: u64) -> bool {
        self.starving.get(&thread.serial) == Some(&since_ns)
    }

    fn note_long_wait(&mut self, thread: Arc<Thread>, start_ns: u64, queued_ns: u64) {
        let time_ns = queued_ns.saturating_add(self.rules.threshold_ns);
        self.long_waits += 1;
        match self.last_window_end_ns {
            Some(end_ns) if time_ns <= end_ns => {}
            Some(end_ns) if time_ns - end_ns < self.rules.cooldown_ns => self.cooled_waits += 1,
            _ => {
                let end_ns = self.raise(Some(thread), time_ns, start_ns.saturating_sub(LEAD_NS));
                self.last_window_end_ns = Some(end_ns);
            }
        }
    }

    /// A signal heeds no cooldown and starts none.
    pub fn note_signal(&mut self, time_ns: u64) {
        if self.alarms.iter().all(|alarm| alarm.thread.is_some() || alarm.window.end < time_ns) {
            self.raise(None, time_ns, time_ns);
        }
    }

    fn raise(&mut self, thread: Option<Arc<Thread>>, time_ns: u64, needed_ns: u64) -> u64 {
        let start_ns = time_ns.saturating_sub(self.rules.before_ns).min(needed_ns);
        let end_ns = time_ns.saturating_add(self.rules.after_ns.max(LEAD_NS));
        let place = self.alarms.partition_point(|other| other.window.end <= end_ns);
        self.alarms.insert(place, Alarm { thread, time_ns, window: start_ns..end_ns, needed_ns });
        end_ns
    }
}

impl Observer for Sentinel {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        let Kind::Delay(delay) = &interval.kind else { return };
        self.waits.add(interval, delay);
        if interval.end_ns - delay.queued_ns >= self.rules.threshold_ns
            && self.watches(interval.thread)
            && !self.is_known_to_starve(interval.thread, interval.start_ns)
        {
            self.note_long_wait(interval.thread.clone(), interval.start_ns, delay.queued_ns);
        }
    }
}
