//! Decides which waits, stalls, requests and signals become incidents.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::options::Rules;
use super::slow_requests::SlowRequests;
use crate::events::perfweave_events::SCHED_IDLE;
use crate::events::{Ending, ResourceKind};
use crate::timeline::{Interval, LongWait, Needs, Observer, Request, Segment, Thread, Verdict};

/// An incident's window begins at least this long before the wait, so that it shows who had the CPU.
const LEAD_NS: u64 = 5_000_000;

/// A wait is noticed within this time of passing the threshold. That is two ticks, with some time to spare.
pub const NOTICE_NS: u64 = 600_000_000;

/// An incident waits this long for the end of a stall whose holder is not known, since the waker then shows the holder.
const STALL_END_WAIT_NS: u64 = 5_000_000_000;

/// A stall is forgotten when nothing has shown it for this long.
const STALL_MEMORY_NS: u64 = 60_000_000_000;

pub const TRIGGERS: [&str; 4] = ["wait", "signal", "blocked", "request"];

/// What an incident is about.
#[derive(Clone)]
pub enum Subject {
    Wait(LongWait),
    Signal,
    /// The segment spans all of the stall so far, and the flag says whether the stall may go on.
    Stall(Arc<Thread>, Segment, bool),
    Request(Request),
}

impl Subject {
    pub fn thread(&self) -> Option<&Arc<Thread>> {
        match self {
            Self::Wait(LongWait { thread, .. }) | Self::Stall(thread, ..) => Some(thread),
            Self::Request(request) => Some(request.first_thread()),
            Self::Signal => None,
        }
    }
}

/// An incident that is to be saved when its window has passed.
#[derive(Clone)]
pub struct Alarm {
    pub subject: Subject,
    /// When the subject passed its threshold. If that is too long ago, this is a later moment within the subject. For a
    /// signal it is when the signal came.
    pub time_ns: u64,
    /// The span of time that should be saved. Memory or disk space may allow only a part of it.
    pub window: Range<u64>,
    /// The events from this time until `time_ns` are the last to be dropped for lack of memory or disk space.
    pub needed_ns: u64,
}

impl Alarm {
    /// Returns the index of the alarm's trigger in [`TRIGGERS`].
    pub fn trigger(&self) -> usize {
        match self.subject {
            Subject::Wait(_) => 0,
            Subject::Signal => 1,
            Subject::Stall(..) => 2,
            Subject::Request(_) => 3,
        }
    }
}

/// Returns an alarm's `time_ns` and `needed_ns`, for a subject that has lasted for `span` and passed its threshold at
/// `passed_ns`.
fn moment_and_start_ns(span: Range<u64>, passed_ns: u64) -> (u64, u64) {
    let time_ns = passed_ns.max(span.end.saturating_sub(NOTICE_NS));
    (time_ns, (span.start + (time_ns - passed_ns)).saturating_sub(LEAD_NS))
}

/// Returns until when an incident needs the events after a stall. One that may go on needs the next look at its block.
fn needed_until_ns(stall: &Segment, may_go_on: bool) -> u64 {
    stall.span.end.saturating_add(match stall.culprit() {
        _ if !may_go_on => 0,
        Some(_) => NOTICE_NS,
        None => STALL_END_WAIT_NS,
    })
}

fn awaits_peer(stall: &Segment) -> bool {
    stall.resource.as_ref().is_some_and(|resource| {
        matches!(resource.kind, ResourceKind::Socket | ResourceKind::Poll)
            && resource.known_wait().is_none()
    })
}

struct KnownStall {
    /// The span of the stall, as far as it has been seen.
    span: Range<u64>,
    is_saved: bool,
}

#[derive(Default)]
pub struct TriggerDetector {
    pub rules: Rules,
    pub requests: SlowRequests,
    /// The alarms that have yet to be saved, in order of the ends of their windows.
    pub alarms: VecDeque<Alarm>,
    /// `long_waits` and `long_stalls` count the waits and stalls that passed their thresholds. `cooled` counts the long
    /// waits, stalls and requests that a cooldown kept from raising an incident when they were first seen.
    pub long_waits: u64,
    pub long_stalls: u64,
    pub cooled: u64,
    /// Whether an alarm has been raised that needs a new look at the blocks that go on.
    pub wants_blocks: bool,
    /// The long waits that were going on at the last check, keyed by the thread's serial. Each has the time of that
    /// check, and whether an incident covers the wait.
    ongoing: FxHashMap<u64, (u64, bool)>,
    /// The long stalls that may still be going on, keyed by the thread's serial.
    stalls: FxHashMap<u64, KnownStall>,
    last_window_end_ns: Option<u64>,
    own_pid: u32,
}

impl TriggerDetector {
    pub fn new(rules: Rules) -> Self {
        Self { rules, own_pid: std::process::id(), ..Self::default() }
    }

    /// Returns how far back an alarm that is raised now could need events.
    pub fn lookback_ns(&self) -> u64 {
        let threshold_ns = self
            .rules
            .threshold_ns
            .max(self.rules.blocked_ns.max(self.rules.slow_request_ns).unwrap_or(0));
        self.rules.before_ns.max(threshold_ns.saturating_add(LEAD_NS))
    }

    /// Returns whether the thread can raise an incident. SCHED_IDLE threads cannot, unless the filter names threads.
    /// perfweave's own threads never can, because saving one incident could then cause the next.
    pub fn watches(&self, thread: &Thread) -> bool {
        let filter = &self.rules.filter;
        let is_idle_policy = thread.facts.as_ref().is_some_and(|facts| facts.policy == SCHED_IDLE);
        filter.admits(thread)
            && thread.pid != Some(self.own_pid)
            && (filter.has_thread_filter() || !is_idle_policy)
    }

    /// Takes all the long waits that are still going on. A wait that outlasts a cooldown is raised when the cooldown
    /// ends.
    pub fn note_ongoing(&mut self, mut waits: Vec<LongWait>) {
        waits.sort_by_key(|wait| wait.since_ns);
        let note = |wait: LongWait| {
            let (serial, now_ns) = (wait.thread.serial, wait.wait.end);
            let is_saved = match self.is_saved(&wait) {
                Some(is_saved) => is_saved || self.try_to_raise_wait(wait),
                None => self.note_new(wait),
            };
            (serial, (now_ns, is_saved))
        };
        self.ongoing = waits.into_iter().map(note).collect();
    }

    /// Returns whether an incident covers the wait, or `None` if the wait was not going on at the last check.
    pub fn is_saved(&self, wait: &LongWait) -> Option<bool> {
        let &(seen_ns, is_saved) = self.ongoing.get(&wait.thread.serial)?;
        (wait.since_ns < seen_ns).then_some(is_saved)
    }

    /// Counts a long wait that is seen for the first time, and tries to raise it. Returns whether an incident covers
    /// it.
    fn note_new(&mut self, wait: LongWait) -> bool {
        let is_saved = self.try_to_raise_wait(wait);
        self.long_waits += 1;
        self.cooled += u64::from(!is_saved);
        is_saved
    }

    fn try_to_raise_wait(&mut self, wait: LongWait) -> bool {
        let passed_ns = wait.wait.start.saturating_add(self.rules.threshold_ns);
        let (time_ns, needed_ns) = moment_and_start_ns(wait.since_ns..wait.wait.end, passed_ns);
        self.try_to_raise(Subject::Wait(wait), time_ns, needed_ns..time_ns)
    }

    /// Takes a stall of any length, and raises it if it is long enough. `may_go_on` is false once the stall is known to
    /// be over.
    pub fn note_stall(&mut self, thread: &Arc<Thread>, stall: Segment, may_go_on: bool) {
        let (Some(least_ns), span) = (self.rules.blocked_ns, stall.span.clone()) else { return };
        if span.end - span.start < least_ns || !self.watches(thread) {
            return;
        }
        let known =
            self.stalls.remove(&thread.serial).filter(|known| known.span.start == span.start);
        let is_saved = match known {
            Some(KnownStall { is_saved: true, .. }) => true,
            _ => {
                let (time_ns, needed_ns) = moment_and_start_ns(span.clone(), span.start + least_ns);
                let end_ns = needed_until_ns(&stall, may_go_on);
                self.try_to_raise(
                    Subject::Stall(thread.clone(), stall.clone(), may_go_on),
                    time_ns,
                    needed_ns..end_ns,
                )
            }
        };
        if is_saved {
            self.update_alarm(thread, stall, may_go_on);
        }
        self.long_stalls += u64::from(known.is_none());
        self.cooled += u64::from(known.is_none() && !is_saved);
        if may_go_on {
            self.stalls.insert(thread.serial, KnownStall { span, is_saved });
        }
    }

    /// Updates the alarm of this stall with the `latest` that is known of it, if that alarm has yet to be saved. The alarm
    /// stops waiting once the stall's end or its holder is known.
    ///
    /// A server's stall also takes over the alarm of its client, which began to wait just before. The client's stall would
    /// only name the server.
    fn update_alarm(
        &mut self,
        thread: &Arc<Thread>,
        latest: Segment,
        may_go_on: bool,
    ) -> Option<()> {
        let (start_ns, lead_ns) = (latest.span.start, self.rules.blocked_ns? / 2);
        let is_own = |alarm: &Alarm| match &alarm.subject {
            Subject::Stall(of, stall, _) if of.serial == thread.serial => {
                stall.span.start == start_ns
            }
            Subject::Stall(_, stall, true) => {
                awaits_peer(stall)
                    && (stall.span.start + 1..stall.span.start + lead_ns).contains(&start_ns)
            }
            _ => false,
        };
        let mut alarm = self.alarms.remove(self.alarms.iter().position(is_own)?)?;
        let end_ns = self
            .window_end_ns(alarm.time_ns, needed_until_ns(&latest, may_go_on))
            .min(alarm.window.end);
        if self.last_window_end_ns == Some(alarm.window.end) {
            self.last_window_end_ns = Some(end_ns);
        }
        (alarm.subject, alarm.window.end) =
            (Subject::Stall(thread.clone(), latest, may_go_on), end_ns);
        self.insert(alarm);
        Some(())
    }

    /// Takes a request of any length, ended or not, and raises it if it is slow. A request that outlasts a cooldown is
    /// raised when the cooldown ends.
    pub fn note_request(&mut self, request: &Request) {
        let (Some(least_ns), span) = (self.rules.slow_request_ns, request.span.clone()) else {
            return;
        };
        if request.duration_ns() < least_ns {
            return;
        }
        let was_saved = self.requests.is_saved.remove(&request.id);
        if !request.ending.has_duration() {
            return;
        }
        let (time_ns, needed_ns) = moment_and_start_ns(span.clone(), span.start + least_ns);
        let is_saved = was_saved == Some(true)
            || self.try_to_raise(Subject::Request(request.clone()), time_ns, needed_ns..span.end);
        if was_saved.is_none() {
            self.requests.totals.count_as_slow(request);
        }
        self.cooled += u64::from(was_saved.is_none() && !is_saved);
        if request.ending == Ending::Ongoing {
            self.requests.is_saved.insert(request.id, is_saved);
        }
    }

    pub fn forget_old_stalls(&mut self, now_ns: u64) {
        self.stalls.retain(|_, known| known.span.end + STALL_MEMORY_NS > now_ns);
    }

    /// Raises an alarm unless the last window already covers `time_ns` or a cooldown is in force. Returns whether an
    /// incident covers `time_ns`. A new alarm's window includes at least the `needed` span.
    fn try_to_raise(&mut self, subject: Subject, time_ns: u64, needed: Range<u64>) -> bool {
        match self.last_window_end_ns {
            Some(end_ns) if time_ns <= end_ns => true,
            Some(end_ns) if time_ns - end_ns < self.rules.cooldown_ns => false,
            _ => {
                self.last_window_end_ns = Some(self.raise(subject, time_ns, needed));
                true
            }
        }
    }

    /// Raises an alarm for a signal, unless an earlier signal's window covers `time_ns`. A signal ignores the cooldown,
    /// and does not start one.
    pub fn note_signal(&mut self, time_ns: u64) {
        if self
            .alarms
            .iter()
            .all(|alarm| alarm.subject.thread().is_some() || alarm.window.end < time_ns)
        {
            self.raise(
                Subject::Signal,
                time_ns,
                time_ns.saturating_sub(self.rules.before_ns)..time_ns,
            );
        }
    }

    fn window_end_ns(&self, time_ns: u64, needed_until_ns: u64) -> u64 {
        time_ns.saturating_add(self.rules.after_ns).max(needed_until_ns.saturating_add(LEAD_NS))
    }

    fn raise(&mut self, subject: Subject, time_ns: u64, needed: Range<u64>) -> u64 {
        let start_ns = time_ns.saturating_sub(self.rules.before_ns).min(needed.start);
        let end_ns = self.window_end_ns(time_ns, needed.end);
        self.wants_blocks |= !matches!(subject, Subject::Wait(_));
        self.insert(Alarm { subject, time_ns, window: start_ns..end_ns, needed_ns: needed.start });
        end_ns
    }

    fn insert(&mut self, alarm: Alarm) {
        self.alarms.insert(
            self.alarms.partition_point(|other| other.window.end <= alarm.window.end),
            alarm,
        );
    }
}

impl Observer for TriggerDetector {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        if let Some((block, segment)) = interval.block()
            && block.verdict == Verdict::Stall
            && self
                .rules
                .blocked_ns
                .is_some_and(|least_ns| interval.span.end - block.first_try_ns >= least_ns)
        {
            let stall = Segment { span: block.first_try_ns..interval.span.end, ..segment.clone() };
            self.note_stall(interval.thread, stall, block.has_timed_out);
        }
    }

    fn request_ended(&mut self, request: &Request) {
        self.requests.totals.count(request);
        self.note_request(request);
    }

    fn needs(&mut self) -> Needs {
        Needs { long_wait_ns: self.rules.threshold_ns, ..Needs::USUAL }
    }

    fn long_wait(&mut self, wait: &LongWait) {
        if self.watches(&wait.thread) && self.is_saved(wait).is_none() {
            self.note_new(wait.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Filter;
    use crate::events::perf_data::record::TaskId;
    use crate::events::{Body, Event, Gap, Lane};
    use crate::testing::{switch, switch_after_wait, waking};
    use crate::timeline::{Cause, Model, Resource, State};

    const SECOND_NS: u64 = 1_000_000_000;

    /// Returns a model in which thread 1 has the CPU.
    fn model() -> Model<TriggerDetector> {
        let (threshold_ns, cooldown_ns) = (SECOND_NS / 10, 30 * SECOND_NS);
        let rules = Rules {
            filter: Filter::default(),
            threshold_ns,
            blocked_ns: Some(threshold_ns),
            slow_request_ns: Some(threshold_ns),
            before_ns: SECOND_NS,
            after_ns: SECOND_NS,
            cooldown_ns,
        };
        let mut model = Model::new(TriggerDetector::new(rules));
        model.counts_switches = true;
        model.push(&switch(1, 0, 1));
        model
    }

    #[test]
    fn a_wait_of_a_watched_thread_is_raised_from_the_threshold_on() {
        let raised = |wait_ns, watched_tid| {
            let mut model = model();
            model.observer_mut().rules.filter.tids = vec![watched_tid];
            let switch_in = switch_after_wait(2 * SECOND_NS + wait_ns, 1, 7, wait_ns);
            model.push(&waking(2 * SECOND_NS, 7));
            model.push(&switch_in);
            model.observer_mut().alarms.pop_front().map(|alarm| alarm.window)
        };
        let threshold_ns = SECOND_NS / 10;
        assert_eq!([raised(threshold_ns - 1, 7), raised(threshold_ns, 8)], [None, None]);
        let window = SECOND_NS + threshold_ns..3 * SECOND_NS + threshold_ns;
        assert_eq!(raised(threshold_ns, 7), Some(window));
    }

    /// Notes a stall from `start_ms` to `end_ms`. Returns the tid of the one alarm, and when its window ends.
    fn note(
        model: &mut Model<TriggerDetector>,
        tid: u32,
        kind: ResourceKind,
        [start_ms, end_ms]: [u64; 2],
        may_go_on: bool,
    ) -> (u32, u64) {
        let thread = Thread::of_sample(TaskId::main_thread(tid), Default::default());
        let stall = Segment::new(
            start_ms * 1_000_000..end_ms * 1_000_000,
            State::Blocked,
            Cause::Unknown,
            None,
        );
        let stall = Segment { resource: Some(Resource { kind, details: None }), ..stall };
        let detector = model.observer_mut();
        detector.note_stall(&Arc::new(Thread { serial: tid.into(), ..thread }), stall, may_go_on);
        assert_eq!(detector.alarms.len(), 1);
        (
            detector.alarms[0].subject.thread().unwrap().tid,
            detector.alarms[0].window.end / 1_000_000,
        )
    }

    #[test]
    fn an_incident_waits_a_bounded_time_for_the_end_of_a_stall_without_a_holder() {
        let mut model = model();
        assert_eq!(note(&mut model, 7, ResourceKind::Futex, [1000, 1200], true), (7, 6205));
        assert_eq!(note(&mut model, 7, ResourceKind::Futex, [1000, 2200], true), (7, 6205));
        assert_eq!(note(&mut model, 7, ResourceKind::Futex, [1000, 3000], false), (7, 3005));
    }

    #[test]
    fn the_incident_of_a_client_goes_to_the_stall_that_began_with_its_call() {
        let subject = |first_kind, second_start_ms| {
            let mut model = model();
            note(&mut model, 7, first_kind, [1000, 1200], true);
            note(&mut model, 8, ResourceKind::Futex, [second_start_ms, 1300], true);
            note(&mut model, 7, first_kind, [1000, 1400], true).0
        };
        let (socket, disk) = (ResourceKind::Socket, ResourceKind::Disk);
        assert_eq!([subject(socket, 1001), subject(socket, 1150), subject(disk, 1001)], [8, 7, 7]);
    }

    #[test]
    fn starvation_that_outlasts_a_cooldown_is_raised_once_when_that_ends() {
        let mut model = model();
        for second in 1..100 {
            if let 1 | 10 = second {
                model.push(&waking(second * SECOND_NS - SECOND_NS / 2, 100 + second as u32));
            }
            let waits = model.ongoing_long_waits(second * SECOND_NS, |_| true);
            model.observer_mut().note_ongoing(waits);
        }
        let raised = model
            .observer()
            .alarms
            .iter()
            .map(|alarm| (alarm.subject.thread().unwrap().tid, alarm.time_ns / SECOND_NS));
        assert_eq!(raised.collect::<Vec<_>>(), [(101, 0), (110, 32)]);
        assert_eq!(model.observer().long_waits, 2);
    }

    #[test]
    fn a_wait_whose_wakeup_is_lost_is_raised_by_the_kernels_count_unless_that_has_the_sleep_too() {
        let alarms = |wait_has_sleep| {
            let (mut model, mut switch_in) =
                (model(), switch_after_wait(2 * SECOND_NS, 1, 7, SECOND_NS));
            if let Body::Switch(switch) = &mut switch_in.body {
                switch.wait_has_sleep = wait_has_sleep;
            }
            let gap = Gap { lane: Lane::Scheduler, lost: 1, until_ns: 2 * SECOND_NS - 9 };
            let loss = Event { time_ns: SECOND_NS / 2, cpu: 1, body: Body::Gap(gap) };
            for event in [switch(2, 1, 7), switch(3, 7, 1), loss, switch_in] {
                model.push(&event);
            }
            model.observer().alarms.len()
        };
        assert_eq!([alarms(false), alarms(true)], [1, 0]);
    }
}
