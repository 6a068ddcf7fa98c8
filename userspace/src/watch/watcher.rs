//! The outlet of `watch`: feeds the model and the flight buffer, and hands incidents to the saver.

use std::sync::Arc;

use super::Options;
use super::history_buffer::{Flight, Shedding};
use super::memory_limit::Shares;
use super::metrics::{Board, EVENTS, Skip};
use super::saver::{Incident, Saver};
use super::triggers::{NOTICE_NS, Sentinel};
use crate::event::{Body, Event, Lane, PlacementKind};
use crate::format::attr::Attr;
use crate::format::side_band::Comm;
use crate::host::process::Proc;
use crate::live::Outlet;
use crate::pipeline::stream_state::Ledger;
use crate::pipeline::task_table::TaskTable;
use crate::pipeline::{Sink, Step, StepKind};
use crate::sched::{Model, Wait};
use crate::text::say;
use crate::{host, sys};

const ROUND_GAP_NS: u64 = 50_000_000;
/// The least between two lines about shedding.
const SHEDDING_NEWS_GAP_NS: u64 = 10_000_000_000;

pub struct Watcher {
    model: Model<Sentinel>,
    flight: Flight,
    shares: Shares,
    saver: Saver,
    board: Arc<Board>,
    is_scraped: bool,
    events: [u64; EVENTS.len()],
    next_round_ns: u64,
    lost: [u64; Lane::NAMES.len()],
    /// The last step that was logged, and when the next may be.
    announced: (Shedding, u64),
}

impl Watcher {
    pub fn new(
        options: &Options,
        shares: &Shares,
        attrs: Vec<Attr>,
        start_ns: u64,
        saver: Saver,
        board: Arc<Board>,
    ) -> Self {
        let mut model = Model::new(Sentinel::new(options.rules.clone()));
        model.limit_history(shares.cpu_history_bytes);
        Self {
            model,
            flight: Flight::new(Ledger::new(attrs), shares.flight_bytes, start_ns),
            shares: *shares,
            saver,
            board,
            is_scraped: options.listen.is_some(),
            events: Default::default(),
            next_round_ns: 0,
            lost: Default::default(),
            announced: Default::default(),
        }
    }

    #[inline(always)]
    fn keep(&mut self, event: Event) {
        let time_ns = event.time_ns;
        if self.flight.push(event) {
            self.tend(time_ns);
        }
    }

    /// Saves what is due, and makes room.
    fn tend(&mut self, now_ns: u64) {
        while self.model.observer.alarms.front().is_some_and(|alarm| alarm.window.end <= now_ns) {
            self.save_first(now_ns);
        }
        let sentinel = &self.model.observer;
        let recent_ns = now_ns.saturating_sub(sentinel.lookback_ns().saturating_add(NOTICE_NS));
        let wanted_ns =
            sentinel.alarms.iter().map(|alarm| alarm.window.start).fold(recent_ns, u64::min);
        let needed_ns =
            sentinel.alarms.iter().map(|alarm| alarm.needed_ns).fold(u64::MAX, u64::min);
        if !self.flight.trim(now_ns, wanted_ns, needed_ns) {
            // The wait itself matters more than what follows it.
            self.save_first(now_ns);
        }
    }

    /// The past gives way to whatever else has outgrown its share.
    fn heed_memory(&mut self, now_ns: u64) {
        let held_bytes = self.flight.held_bytes();
        let other_bytes = host::resident_bytes().unwrap_or(0).saturating_sub(held_bytes);
        self.flight.limit_bytes = self.shares.flight_bytes_beside(other_bytes);
        if self.flight.limit_bytes < self.shares.flight_bytes.min(held_bytes) {
            self.tend(now_ns);
            sys::trim_heap();
        }
    }

    fn save_first(&mut self, now_ns: u64) {
        if let Some(alarm) = self.model.observer.alarms.pop_front() {
            let end_ns = alarm.window.end.min(now_ns);
            if !self.saver.offer(Incident { alarm, end_ns, excerpt: self.flight.excerpt() }) {
                self.board.update(|counts| counts.skipped[Skip::Busy as usize] += 1);
            }
        }
    }

    fn look_for_starving(&mut self, now_ns: u64) {
        let mut starving = self.model.starving(now_ns, self.model.observer.rules.threshold_ns);
        let sentinel = &mut self.model.observer;
        // A wait whose end went unrecorded looks the same. One that has just ended fires by itself.
        starving.retain(|Wait { thread, since_ns, .. }| {
            let is_runnable = || {
                thread.tid & perfweave_abi::OUTSIDER != 0
                    || Proc::mounted().state(thread.tid) == Some('R')
            };
            sentinel.is_known_to_starve(thread, *since_ns)
                || (sentinel.watches(thread) && is_runnable())
        });
        sentinel.note_starving(starving, now_ns);
    }

    fn publish(&mut self, now_ns: u64) {
        let (sentinel, flight) = (&mut self.model.observer, &self.flight);
        sentinel.waits.forget_idle_cgroups(now_ns);
        self.board.update(|counts| {
            (counts.events, counts.lost) = (self.events, self.lost);
            counts.long_waits = sentinel.long_waits;
            counts.skipped[Skip::Cooldown as usize] = sentinel.cooled_waits;
            (counts.shedding, counts.shed_wakeups) = (flight.shedding, flight.shed_wakeups);
            counts.history_ns = now_ns.saturating_sub(flight.start_ns);
            counts.buffer_bytes = flight.held_bytes() as u64;
            if self.is_scraped {
                counts.waits.clone_from(&sentinel.waits.totals);
            }
        });
        if flight.shedding != self.announced.0 && now_ns >= self.announced.1 {
            self.announced = (flight.shedding, now_ns + SHEDDING_NEWS_GAP_NS);
            let news = match flight.shedding {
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

    /// Saves what has been raised, however short its end. Returns whether the saver had failed.
    pub fn finish(mut self, end_ns: u64) -> bool {
        self.look_for_starving(end_ns);
        while let Some(alarm) = self.model.observer.alarms.pop_front() {
            let end_ns = alarm.window.end.min(end_ns);
            self.saver.insist(Incident { alarm, end_ns, excerpt: self.flight.excerpt() });
        }
        self.publish(end_ns);
        self.saver.finish()
    }
}

impl Sink for Watcher {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        let &Event { time_ns, cpu, .. } = &event;
        let mut step = |kind| self.accept_step(Step { time_ns, cpu, kind }, tasks);
        match &event.body {
            Body::Switch(switch) => return step(StepKind::Switch(switch, Default::default())),
            Body::Placement(placement) => {
                return step(StepKind::Placement(placement, Comm::default()));
            }
            Body::Cue(_) => return self.model.observer.note_signal(time_ns),
            Body::Gap(gap) => self.lost[gap.lane.number()] += gap.lost,
            _ => {}
        }
        self.model.push(&event);
        self.keep(event);
    }

    #[inline(always)]
    fn accept_step(&mut self, step: Step, _: &TaskTable) {
        match step.kind {
            StepKind::Switch(switch, _) => {
                self.events[0] += 1;
                self.model.push_switch(step.time_ns, step.cpu, switch);
            }
            StepKind::Placement(placement, _) => {
                let is_migration = matches!(placement.kind, PlacementKind::Migration { .. });
                self.events[1 + usize::from(is_migration)] += 1;
                self.model.push_placement(step.time_ns, step.cpu, placement);
            }
        }
        self.keep(step.to_event());
    }
}

impl Outlet for Watcher {
    fn catch_up(&mut self, time_ns: u64) {
        self.tend(time_ns);
        // Forks and execs make batches come much more often than these are worth doing.
        if time_ns >= self.next_round_ns {
            self.next_round_ns = time_ns + ROUND_GAP_NS;
            self.heed_memory(time_ns);
            self.look_for_starving(time_ns);
            self.publish(time_ns);
        }
    }

    fn has_failed(&self) -> bool {
        self.saver.has_failed()
    }
}
