//! The sink of `watch`. It feeds the model and the history buffer, and hands incidents to the saver.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::blame_metrics::BlameMetrics;
use super::ended_binaries::EndedBinaries;
use super::history_buffer::{HistoryBuffer, Shedding};
use super::incident_writer::Incident;
use super::memory_limit::MemoryShares;
use super::metrics::{EVENTS, SharedMetrics, Skip};
use super::options::Options;
use super::saver::Saver;
use super::triggers::{Alarm, NOTICE_NS, TriggerDetector};
use super::wait_metrics::WaitMetrics;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{DroppedMappings, Fact};
use crate::events::{Body, EnqueueKind, Event, Lane, Mapping};
use crate::host;
use crate::host::process::Proc;
use crate::host::sys;
use crate::live::capture::bpf_maps::BpfMaps;
use crate::live::session::LiveSink;
use crate::live::session::descendants::Family;
use crate::live::session::marked_sockets::SocketMarker;
use crate::programs::binaries;
use crate::programs::unwind::{Outcome, StackCounts};
use crate::recording::pipeline::stream_state::StreamState;
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{Curiosity, SchedEvent, SchedEventKind, Sink};
use crate::text::say;
use crate::timeline::{Model, Observer, ObserverSet};

const ROUND_GAP_NS: u64 = 50_000_000;
/// The least time between two log lines about shedding.
const SHEDDING_NEWS_GAP_NS: u64 = 10_000_000_000;

/// The observers through which `watch` reads the timeline.
struct Observers {
    detector: TriggerDetector,
    waits: WaitMetrics,
    /// This is present only if metrics are served.
    blame: Option<BlameMetrics>,
}

impl ObserverSet for Observers {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        visit(&mut self.waits);
        visit(&mut self.blame);
        visit(&mut self.detector);
    }
}

pub struct Watcher {
    model: Model<Observers>,
    /// The processes that `-p` names and their descendants. This is `None` without `-p`.
    family: Option<Family>,
    history: HistoryBuffer,
    shares: MemoryShares,
    saver: Saver,
    ended_binaries: Option<EndedBinaries>,
    metrics: Arc<SharedMetrics>,
    has_requests: bool,
    tables: Arc<BpfMaps>,
    /// This is present if only the sockets of the watched threads are followed.
    marker: Option<SocketMarker>,
    /// The tids of the threads that hold the locks of the stalls that go on.
    holders: FxHashSet<u32>,
    events: [u64; EVENTS.len()],
    next_round_ns: u64,
    lost: [u64; Lane::NAMES.len()],
    dropped_mappings: u64,
    stacks: StackCounts,
    /// The last step of shedding that was logged, and the earliest time at which the next may be logged.
    announced: (Shedding, u64),
}

impl Watcher {
    pub fn new(
        options: &Options,
        shares: &MemoryShares,
        (attrs, tables): (Vec<Attr>, Arc<BpfMaps>),
        start_ns: u64,
        saver: Saver,
        ended_binaries: Option<EndedBinaries>,
        metrics: Arc<SharedMetrics>,
    ) -> Self {
        let mut detector = TriggerDetector::new(options.rules.clone());
        let family = Family::gather(&mut detector.rules.filter.pids);
        let (waits, blame) =
            (WaitMetrics::default(), options.listen.map(|_| BlameMetrics::default()));
        let mut model = Model::new(Observers { detector, waits, blame });
        (model.counts_switches, model.follows_sockets) = (true, !options.marks_requests);
        model.make_live(shares.cpu_history_bytes);
        let mut history =
            HistoryBuffer::new(StreamState::new(attrs), shares.history_bytes, start_ns);
        let has_requests = options.marks_requests || options.sockets.is_some();
        history.keeps_wakers = options.rules.blocked_ns.is_some() || has_requests;
        let needs_marks = options.sockets.is_some_and(|sockets| sockets.needs_marks);
        let marker = needs_marks.then(|| SocketMarker::new(&options.rules.filter, tables.clone()));
        Self {
            model,
            family,
            history,
            shares: *shares,
            saver,
            ended_binaries,
            metrics,
            has_requests,
            tables,
            marker,
            holders: FxHashSet::default(),
            events: Default::default(),
            next_round_ns: 0,
            lost: Default::default(),
            dropped_mappings: 0,
            stacks: StackCounts::default(),
            announced: Default::default(),
        }
    }

    fn watches(&self, tid: u32) -> bool {
        self.model.thread(tid).is_some_and(|thread| self.model.observer().detector.watches(thread))
    }

    #[inline(always)]
    fn keep(&mut self, event: Event) {
        let time_ns = event.time_ns;
        if self.history.push(event) {
            self.save_and_trim(time_ns);
        }
    }

    /// Saves the incidents whose windows have passed, and trims the history buffer.
    fn save_and_trim(&mut self, now_ns: u64) {
        while self
            .model
            .observer()
            .detector
            .alarms
            .front()
            .is_some_and(|alarm| alarm.window.end <= now_ns)
        {
            self.save_first(now_ns);
        }
        let detector = &self.model.observer().detector;
        let recent_ns = now_ns.saturating_sub(detector.lookback_ns().saturating_add(NOTICE_NS));
        let wanted_ns =
            detector.alarms.iter().map(|alarm| alarm.window.start).fold(recent_ns, u64::min);
        let needed_ns =
            detector.alarms.iter().map(|alarm| alarm.needed_ns).fold(u64::MAX, u64::min);
        if !self.history.trim(now_ns, wanted_ns, needed_ns) {
            // The history is over its limit, so save early. The wait itself matters more than the time after it.
            self.save_first(now_ns);
        }
    }

    /// Shrinks the history buffer when the rest of the process is over its memory budget.
    fn adjust_history_limit(&mut self, now_ns: u64) {
        let held_bytes = self.history.held_bytes();
        let other_bytes = host::resident_bytes().unwrap_or(0).saturating_sub(held_bytes);
        self.history.limit_bytes = self.shares.history_bytes_beside(other_bytes);
        if self.history.limit_bytes < self.shares.history_bytes.min(held_bytes) {
            self.save_and_trim(now_ns);
            sys::trim_heap();
        }
    }

    fn incident(&mut self, alarm: Alarm, now_ns: u64) -> Incident {
        let (end_ns, filter) =
            (alarm.window.end.min(now_ns), self.model.observer().detector.rules.filter.clone());
        Incident { alarm, end_ns, filter, snapshot: self.history.snapshot() }
    }

    fn save_first(&mut self, now_ns: u64) {
        if let Some(alarm) = self.model.observer_mut().detector.alarms.pop_front() {
            let incident = self.incident(alarm, now_ns);
            if !self.saver.try_send(incident) {
                self.metrics.update(|counts| counts.skipped[Skip::Busy as usize] += 1);
            }
        }
    }

    fn check_ongoing_waits(&mut self, now_ns: u64) {
        // A wait whose end went unrecorded looks like one that is still going on, so /proc must confirm that the thread
        // is runnable. A wait that has only just ended is reported by the model at its switch-in.
        let is_runnable =
            |tid| tid & perfweave_abi::OUTSIDER != 0 || Proc::mounted().state(tid) == Some('R');
        let mut waits = self.model.ongoing_long_waits(now_ns, is_runnable);
        let detector = &mut self.model.observer_mut().detector;
        waits.retain(|wait| {
            detector.is_saved(wait).is_some()
                || (detector.watches(&wait.thread) && is_runnable(wait.thread.tid))
        });
        detector.note_ongoing(waits);
    }

    fn check_ongoing_stalls(&mut self, now_ns: u64) {
        if self.model.observer().detector.rules.blocked_ns.is_some() {
            let ongoing = self.model.ongoing_stalls(now_ns);
            let mut stalls: Vec<_> =
                ongoing.map(|(thread, stall)| (thread.clone(), stall)).collect();
            stalls.sort_by_key(|(_, stall)| stall.span.start);
            self.holders =
                stalls.iter().filter_map(|(_, stall)| Some(stall.culprit()?.tid)).collect();
            let detector = &mut self.model.observer_mut().detector;
            stalls
                .into_iter()
                .for_each(|(thread, stall)| detector.note_stall(&thread, stall, true));
            detector.forget_old_stalls(now_ns);
        }
    }

    fn check_ongoing_requests(&mut self, now_ns: u64) {
        if let Some(least_ns) = self.model.observer().detector.rules.slow_request_ns {
            let requests = self.model.ongoing_requests(now_ns, least_ns);
            // A turn that proves to be no request is never reported as ended.
            let ids = FxHashSet::from_iter(requests.iter().map(|request| request.id));
            self.model.observer_mut().detector.requests.is_saved.retain(|id, _| ids.contains(id));
            requests
                .iter()
                .for_each(|request| self.model.observer_mut().detector.note_request(request));
        }
    }

    fn publish(&mut self, now_ns: u64) {
        let (Observers { detector, waits, blame }, history) =
            (self.model.observer_mut(), &self.history);
        waits.forget_idle_cgroups(now_ns);
        blame.iter_mut().for_each(|blame| blame.settle(now_ns));
        detector.requests.totals.forget_idle_servers(now_ns);
        self.metrics.update(|counts| {
            (counts.events, counts.lost) = (self.events, self.lost);
            (counts.dropped_mappings, counts.stacks) = (self.dropped_mappings, self.stacks);
            (counts.long_waits, counts.long_stalls) = (detector.long_waits, detector.long_stalls);
            counts.requests = self.has_requests.then(|| detector.requests.totals.clone());
            counts.skipped[Skip::Cooldown as usize] = detector.cooled;
            (counts.shedding, counts.shed_wakeups) = (history.shedding, history.shed_wakeups);
            counts.history_ns = now_ns.saturating_sub(history.start_ns);
            counts.buffer_bytes = history.held_bytes() as u64;
            if let Some(blame) = blame {
                counts.waits.clone_from(&waits.totals);
                counts.blame.clone_from(&blame.totals);
            }
        });
        if history.shedding != self.announced.0 && now_ns >= self.announced.1 {
            self.announced = (history.shedding, now_ns + SHEDDING_NEWS_GAP_NS);
            let news = match history.shedding {
                Shedding::Nothing => "events fit in memory again; keeping everything",
                Shedding::PromptWakeups => {
                    "too many events for --max-memory; shedding the wake-ups of short waits"
                }
                Shedding::History => {
                    "too many events for --max-memory; shedding wake-ups, and keeping less than --before"
                }
            };
            say!("perfweave: {news}");
        }
    }

    /// Saves the pending incidents, with their windows cut short at `end_ns`. Returns whether the saver had failed.
    pub fn finish(mut self, end_ns: u64) -> bool {
        self.check_ongoing_waits(end_ns);
        self.check_ongoing_stalls(end_ns);
        self.check_ongoing_requests(end_ns);
        while let Some(alarm) = self.model.observer_mut().detector.alarms.pop_front() {
            let incident = self.incident(alarm, end_ns);
            self.saver.send(incident);
        }
        self.publish(end_ns);
        self.saver.finish()
    }
}

impl Sink for Watcher {
    fn has_failed(&self) -> bool {
        self.saver.has_failed()
    }

    fn note_hit(&mut self, _: u32, mapping: &Mapping) {
        binaries::note_sample(mapping);
    }

    fn note_unwound(&mut self, outcome: Outcome) {
        self.stacks.add(outcome);
    }

    fn curiosity(&self, tid: u32) -> Curiosity {
        if !self.watches(tid) {
            Curiosity::None
        } else if self.model.is_stalled(tid) || self.holders.contains(&tid) {
            Curiosity::Everything
        } else {
            Curiosity::Locks
        }
    }

    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        if let Some(family) = &mut self.family {
            family.follow(&event, &mut self.model.observer_mut().detector.rules.filter.pids);
        }
        let &Event { time_ns, cpu, .. } = &event;
        let mut step = |kind| self.accept_sched(SchedEvent { time_ns, cpu, kind }, tasks);
        match &event.body {
            Body::Switch(switch) => {
                return step(SchedEventKind::Switch(switch, Default::default()));
            }
            Body::Enqueue(enqueue) => {
                return step(SchedEventKind::Enqueue(enqueue, Comm::default()));
            }
            Body::Trigger(_) => return self.model.observer_mut().detector.note_signal(time_ns),
            Body::Gap(gap) if let Some(index) = gap.lane.index() => self.lost[index] += gap.lost,
            // The requests of threads that are not watched are dropped, because the user did not ask for their labels.
            Body::Fact(Fact::RequestStart(start)) if !self.watches(start.tid) => return,
            Body::Fact(Fact::TurnStart(start)) if !self.watches(start.tid) => return,
            Body::Fact(Fact::TurnProgress(progress)) if !self.watches(progress.tid) => return,
            Body::Fact(Fact::SocketNote(note)) => {
                self.model.observer_mut().detector.requests.totals.count_note(note)
            }
            Body::Fact(Fact::RequestEnd(end)) if !self.model.is_request_open(end.id) => return,
            Body::Fact(Fact::DroppedMappings(DroppedMappings { pid, count })) => {
                if self.dropped_mappings == 0 {
                    say!(
                        "perfweave: too many mappings for --max-memory, as in process {pid}; forgetting them until a sample needs them"
                    );
                }
                self.dropped_mappings += count;
            }
            _ => {}
        }
        self.model.push(&event);
        if let Some(marker) = &self.marker {
            marker.follow(&event, &self.model.observer().detector.rules.filter, |tid| {
                self.model.thread(tid)
            });
        }
        self.keep(event);
    }

    #[inline(always)]
    fn accept_sched(&mut self, step: SchedEvent, _: &TaskTable) {
        match step.kind {
            SchedEventKind::Switch(switch, _) => {
                self.events[0] += 1;
                self.model.push_switch(step.time_ns, step.cpu, switch);
            }
            SchedEventKind::Enqueue(enqueue, _) => {
                let is_migration = matches!(enqueue.kind, EnqueueKind::Migration { .. });
                self.events[1 + usize::from(is_migration)] += 1;
                self.model.push_enqueue(step.time_ns, step.cpu, enqueue);
            }
        }
        self.keep(step.to_event());
    }
}

impl LiveSink for Watcher {
    fn shrink(&mut self) {
        self.model.shrink();
    }

    fn catch_up(&mut self, time_ns: u64, tasks: &TaskTable) {
        self.save_and_trim(time_ns);
        // Forks and execs make batches come much more often than the checks below are worth doing.
        if time_ns >= self.next_round_ns {
            self.next_round_ns = time_ns + ROUND_GAP_NS;
            self.adjust_history_limit(time_ns);
            self.check_ongoing_waits(time_ns);
            self.check_ongoing_stalls(time_ns);
            self.check_ongoing_requests(time_ns);
            // An incident needs the stacks and the holders of the blocks that began before its window.
            if std::mem::take(&mut self.model.observer_mut().detector.wants_blocks) {
                self.tables.looks.ask_for_round();
            }
            self.publish(time_ns);
            if let Some(family) = &mut self.family {
                family.forget_before(
                    self.history.start_ns,
                    &mut self.model.observer_mut().detector.rules.filter.pids,
                );
            }
            if let Some(binaries) = &mut self.ended_binaries {
                binaries.close_if_due(
                    time_ns,
                    time_ns.saturating_sub(self.history.start_ns),
                    tasks,
                );
            }
        }
    }
}
