//! Decides which waits and signals become incidents.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Rules;
use super::wait_metrics::Waits;
use crate::event::perfweave_events::SCHED_IDLE;
use crate::sched::{Interval, Kind, Observer, Thread, Wait};

/// A window begins this long before the wait at the latest, so that it shows who had the CPU.
const LEAD_NS: u64 = 5_000_000;

/// A wait is noticed this soon after it passes the threshold: two ticks, and some to spare.
pub const NOTICE_NS: u64 = 600_000_000;

#[derive(Clone)]
pub struct Alarm {
    /// `None` for a signal.
    pub wait: Option<Wait>,
    /// When the wait passed the threshold, or if that is too long ago, a later moment of it.
    pub time_ns: u64,
    /// What is asked for.
    pub window: Range<u64>,
    /// The events from here until that moment are the last to be given up.
    pub needed_ns: u64,
}

pub struct TriggerDetector {
    pub rules: Rules,
    pub waits: Waits,
    /// In order of their ends.
    pub alarms: VecDeque<Alarm>,
    /// Waits that passed the threshold, and those of them that no incident has.
    pub long_waits: u64,
    pub cooled_waits: u64,
    /// The threads that are known to be starving, by serial number, with since when, and whether an
    /// incident has that wait.
    starving: FxHashMap<u64, (u64, bool)>,
    /// Whether the interval that the model gave last was a delay.
    was_delay: bool,
    last_window_end_ns: Option<u64>,
    own_pid: u32,
}

impl TriggerDetector {
    pub fn new(rules: Rules) -> Self {
        let (waits, alarms, starving) = Default::default();
        Self {
            rules,
            waits,
            alarms,
            long_waits: 0,
            cooled_waits: 0,
            starving,
            was_delay: false,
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
        let is_idle_policy = thread.facts.as_ref().is_some_and(|facts| facts.policy == SCHED_IDLE);
        filter.admits(thread)
            && thread.pid != Some(self.own_pid)
            && (filter.names_threads() || !is_idle_policy)
    }

    /// Takes all the waits that have passed the threshold and go on. One that outlasts a cooldown
    /// is raised then.
    pub fn note_starving(&mut self, mut waits: Vec<Wait>, now_ns: u64) {
        waits.sort_by_key(|wait| wait.since_ns);
        let known = std::mem::take(&mut self.starving);
        for wait in waits {
            let (serial, since_ns) = (wait.thread.serial, wait.since_ns);
            let is_saved = match known.get(&serial).filter(|(known_ns, _)| *known_ns == since_ns) {
                Some(&(_, is_saved)) => is_saved || self.try_to_raise(wait, since_ns, now_ns),
                None => self.note_long_wait(wait, since_ns, now_ns),
            };
            self.starving.insert(serial, (since_ns, is_saved));
        }
    }

    pub fn is_known_to_starve(&self, thread: &Thread, since_ns: u64) -> bool {
        self.starving.get(&thread.serial).is_some_and(|&(known_ns, _)| known_ns == since_ns)
    }

    fn note_long_wait(&mut self, wait: Wait, queued_ns: u64, now_ns: u64) -> bool {
        let is_saved = self.try_to_raise(wait, queued_ns, now_ns);
        self.long_waits += 1;
        self.cooled_waits += u64::from(!is_saved);
        is_saved
    }

    /// Returns whether an incident has the wait.
    fn try_to_raise(&mut self, wait: Wait, queued_ns: u64, now_ns: u64) -> bool {
        let passed_ns = queued_ns.saturating_add(self.rules.threshold_ns);
        let time_ns = passed_ns.max(now_ns.saturating_sub(NOTICE_NS));
        match self.last_window_end_ns {
            Some(end_ns) if time_ns <= end_ns => true,
            Some(end_ns) if time_ns - end_ns < self.rules.cooldown_ns => false,
            _ => {
                let needed_ns = (wait.since_ns + (time_ns - passed_ns)).saturating_sub(LEAD_NS);
                self.last_window_end_ns = Some(self.raise(Some(wait), time_ns, needed_ns));
                true
            }
        }
    }

    /// A signal heeds no cooldown and starts none.
    pub fn note_signal(&mut self, time_ns: u64) {
        if self.alarms.iter().all(|alarm| alarm.wait.is_some() || alarm.window.end < time_ns) {
            self.raise(None, time_ns, time_ns.saturating_sub(self.rules.before_ns));
        }
    }

    fn raise(&mut self, wait: Option<Wait>, time_ns: u64, needed_ns: u64) -> u64 {
        let start_ns = time_ns.saturating_sub(self.rules.before_ns).min(needed_ns);
        let end_ns = time_ns.saturating_add(self.rules.after_ns.max(LEAD_NS));
        let place = self.alarms.partition_point(|other| other.window.end <= end_ns);
        self.alarms.insert(place, Alarm { wait, time_ns, window: start_ns..end_ns, needed_ns });
        end_ns
    }
}

impl Observer for TriggerDetector {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        self.was_delay = matches!(interval.kind, Kind::Delay(_));
        let Kind::Delay(delay) = &interval.kind else { return };
        self.waits.add(interval, delay);
        if interval.end_ns - delay.queued_ns >= self.rules.threshold_ns
            && self.watches(interval.thread)
            && !self.is_known_to_starve(interval.thread, interval.start_ns)
        {
            let wait = Wait {
                thread: interval.thread.clone(),
                cpu: delay.cpu,
                since_ns: interval.start_ns,
            };
            self.note_long_wait(wait, delay.queued_ns, interval.end_ns);
        }
    }

    /// After a loss the model vouches for no wait, but the kernel has counted it.
    #[inline(always)]
    fn switch_in(&mut self, thread: &Arc<Thread>, cpu: u32, time_ns: u64, wait_ns: Option<u64>) {
        if !std::mem::take(&mut self.was_delay)
            && let Some(wait_ns) = wait_ns.filter(|&wait_ns| wait_ns >= self.rules.threshold_ns)
            && self.watches(thread)
            && !self.starving.contains_key(&thread.serial)
        {
            let since_ns = time_ns.saturating_sub(wait_ns);
            self.note_long_wait(Wait { thread: thread.clone(), cpu, since_ns }, since_ns, time_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Body, Event, Gap, Lane};
    use crate::report::Filter;
    use crate::sched::Model;
    use crate::testing::{switch, waking};

    const SECOND_NS: u64 = 1_000_000_000;

    /// Thread 1 has the CPU.
    fn model() -> Model<TriggerDetector> {
        let (threshold_ns, cooldown_ns) = (SECOND_NS / 10, 30 * SECOND_NS);
        let rules = Rules {
            filter: Filter::default(),
            threshold_ns,
            before_ns: SECOND_NS,
            after_ns: SECOND_NS,
            cooldown_ns,
        };
        let mut model = Model::new(TriggerDetector::new(rules));
        model.push(&switch(1, 0, 1));
        model
    }

    #[test]
    fn a_wait_of_a_watched_thread_is_raised_from_the_threshold_on() {
        let raised = |wait_ns, watched_tid| {
            let mut model = model();
            model.observer.rules.filter.tids = vec![watched_tid];
            let mut switch_in = switch(2 * SECOND_NS + wait_ns, 1, 7);
            if let Body::Switch(switch) = &mut switch_in.body {
                switch.kernel_wait_ns = Some(wait_ns);
            }
            model.push(&waking(2 * SECOND_NS, 7));
            model.push(&switch_in);
            model.observer.alarms.pop_front().map(|alarm| alarm.window)
        };
        let threshold_ns = SECOND_NS / 10;
        assert_eq!([raised(threshold_ns - 1, 7), raised(threshold_ns, 8)], [None, None]);
        let window = SECOND_NS + threshold_ns..3 * SECOND_NS + threshold_ns;
        assert_eq!(raised(threshold_ns, 7), Some(window));
    }

    #[test]
    fn starvation_that_outlasts_a_cooldown_is_raised_once_when_that_ends() {
        let mut model = model();
        for second in 1..100 {
            if let 1 | 10 = second {
                model.push(&waking(second * SECOND_NS - SECOND_NS / 2, 100 + second as u32));
            }
            let waits = model.starving(second * SECOND_NS, SECOND_NS / 10);
            model.observer.note_starving(waits, second * SECOND_NS);
        }
        let raised = model
            .observer
            .alarms
            .iter()
            .map(|alarm| (alarm.wait.as_ref().unwrap().thread.tid, alarm.time_ns / SECOND_NS));
        assert_eq!(raised.collect::<Vec<_>>(), [(101, 0), (110, 32)]);
        assert_eq!(model.observer.long_waits, 2);
    }

    #[test]
    fn a_wait_through_a_loss_is_raised_by_the_kernels_count() {
        let (mut model, mut switch_in) = (model(), switch(2 * SECOND_NS, 1, 7));
        let gap = Gap { lane: Lane::Scheduler, lost: 1, until_ns: SECOND_NS + 9 };
        if let Body::Switch(switch) = &mut switch_in.body {
            switch.kernel_wait_ns = Some(SECOND_NS);
        }
        for event in [
            waking(SECOND_NS, 7),
            Event { time_ns: SECOND_NS + 5, cpu: 1, body: Body::Gap(gap) },
            switch_in,
        ] {
            model.push(&event);
        }
        assert_eq!(model.observer.alarms.len(), 1);
    }
}
