use std::sync::Arc;

use perfweave_abi::block::{IS_REPEAT, kind, purpose};

use super::{OverrunFinder, Overruns};
use crate::analysis::Filter;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, Throttle};
use crate::events::{Body, Context, Gap, Lane, Limit, TaskState};
use crate::script::{Actor, By, Script, TIMER, US};

const ORDINARY: Actor = Actor::new(7, 0);
const REAL_TIME: Actor = Actor { prio: 49, ..ORDINARY };
const SLEEP: u8 = kind::TIMER | purpose::IDLE;
const DEVICE: By = By::Interrupt(Context::HardIrq);
const START_US: u64 = 100_000;

/// A loop of 200 cycles, of which the 50th, the 100th and the 150th take `long_us` more.
#[derive(Clone, Copy)]
struct Loop {
    actor: Actor,
    period_us: u64,
    work_us: u64,
    long_us: u64,
    /// The class of the block that makes a cycle long. Without one, the thread runs.
    long_class: Option<u8>,
    rest: (u8, By),
    pacing: Pacing,
}

#[derive(Clone, Copy, PartialEq)]
enum Pacing {
    Skips,
    CatchesUp,
    /// The thread sleeps for what is left of the period, so each overrun moves the grid.
    SleepsRemainder,
    Pauses,
}

const AUDIO: Loop = Loop {
    actor: ORDINARY,
    period_us: 5000,
    work_us: 1000,
    long_us: 11_300,
    long_class: None,
    rest: (SLEEP, TIMER),
    pacing: Pacing::Skips,
};

impl Loop {
    /// Returns the events, and each wake-up from a rest.
    fn script(self) -> (Script, Vec<u64>) {
        let Self { actor, period_us, work_us, .. } = self;
        let (mut script, mut woken_us, mut wakeups) = (Script::new(2), START_US, Vec::new());
        for cycle in 1..=200 {
            script.resume(woken_us, actor, self.rest.1);
            wakeups.push(woken_us);
            let mut now_us = woken_us + work_us + work_us / 10 * (cycle % 3);
            if [50, 100, 150].contains(&cycle) {
                if let Some(class) = self.long_class {
                    script.block(now_us, actor, class);
                    script.resume(now_us + self.long_us, actor, TIMER);
                }
                now_us += self.long_us;
            }
            let mut next_us = woken_us + period_us;
            while next_us <= now_us && self.pacing != Pacing::Pauses {
                match self.pacing {
                    Pacing::CatchesUp => now_us += work_us,
                    Pacing::SleepsRemainder => (next_us, now_us) = (now_us, now_us + work_us),
                    _ => {}
                }
                next_us += period_us;
            }
            script.block(now_us, actor, self.rest.0);
            woken_us =
                if self.pacing == Pacing::Pauses { now_us + period_us - work_us } else { next_us };
        }
        (script, wakeups)
    }

    fn found(self) -> Option<(u64, u64, u64)> {
        summary(&self.script().0)
    }
}

fn find(script: &Script, filter: &Filter) -> Vec<Overruns> {
    script.play(OverrunFinder::new(filter)).finish()
}

/// Returns the period in tenths of a millisecond, the overruns and the missed periods.
fn summary(script: &Script) -> Option<(u64, u64, u64)> {
    let found = find(script, &Filter::default()).pop()?;
    Some(((found.period_ns + 50 * US) / (100 * US), found.count, found.missed))
}

#[test]
fn a_thread_that_skips_periods_has_exact_figures() {
    let (script, wakeups) = AUDIO.script();
    let [found] = &find(&script, &Filter::default())[..] else { panic!() };
    assert_eq!(found.period_ns, 5000 * US);
    assert_eq!((found.periods, found.count, found.missed, found.lost_ns), (204, 3, 6, 30_000 * US));
    assert_eq!(found.typical, wakeups[49] * US..(wakeups[49] + 12_500) * US);
}

#[test]
fn a_thread_may_catch_up_or_move_its_grid() {
    assert_eq!(Loop { pacing: Pacing::CatchesUp, ..AUDIO }.found(), Some((50, 3, 6)));
    let game = Loop { period_us: 16_700, work_us: 6000, long_us: 30_000, ..AUDIO };
    assert_eq!(Loop { pacing: Pacing::SleepsRemainder, ..game }.found(), Some((167, 3, 6)));
}

#[test]
fn a_period_may_count_from_when_the_thread_gets_a_cpu() {
    let (mut script, mut woken_us) = (Script::new(1), START_US);
    for cycle in 1..100 {
        let start_us = woken_us + cycle * 700 % 2900;
        let busy_us = 1000 + cycle % 4 * 500 + if cycle % 40 == 0 { 10_000 } else { 0 };
        script.wake(woken_us, ORDINARY, TIMER);
        script.switch_in(start_us, ORDINARY);
        script.block(start_us + busy_us, ORDINARY, SLEEP);
        woken_us = start_us + if cycle % 40 == 0 { 19_300 } else { 10_000 };
    }
    assert_eq!(summary(&script), Some((100, 2, 2)));
}

#[test]
fn the_example_ends_with_the_block_that_caused_the_overrun() {
    for class in [kind::FUTEX | purpose::RESOURCE, kind::SOCKET, SLEEP] {
        let busy =
            Loop { work_us: 3000, pacing: Pacing::CatchesUp, long_class: Some(class), ..AUDIO };
        let (script, wakeups) = busy.script();
        let [found] = &find(&script, &Filter::default())[..] else { panic!("{class}") };
        assert_eq!(found.count, 3, "{class}");
        assert!(wakeups.contains(&(found.typical.start / US)));
        assert!((14_300..=14_900).contains(&((found.typical.end - found.typical.start) / US)));
    }
}

#[test]
fn a_fixed_pause_between_jobs_is_no_period_under_any_policy() {
    for actor in [ORDINARY, REAL_TIME] {
        for (work_us, long_us) in [(1000, 11_300), (1000, 10_000), (9, 11_300)] {
            assert_eq!(
                Loop { actor, work_us, long_us, pacing: Pacing::Pauses, ..AUDIO }.found(),
                None
            );
        }
    }
}

#[test]
fn housekeeping_has_no_deadline_unless_it_is_real_time() {
    let slow = Loop { period_us: 500_000, work_us: 50_000, long_us: 600_000, ..AUDIO };
    for light in [Loop { work_us: 30, ..AUDIO }, slow] {
        assert_eq!(light.found(), None);
        let found = find(&Loop { actor: REAL_TIME, ..light }.script().0, &Filter::default());
        assert_eq!(found[0].count, 3);
    }
}

#[test]
fn a_device_sets_a_period_and_steady_load_does_not() {
    let found = |actor, rest| Loop { actor, rest, ..AUDIO }.found().is_some();
    let client = By::Thread(Actor::new(9, 1));
    assert!(found(ORDINARY, (kind::OTHER, DEVICE)) && found(ORDINARY, (kind::POLL, TIMER)));
    assert!(found(REAL_TIME, (kind::POLL, DEVICE)) && found(REAL_TIME, (kind::FUTEX, client)));
    assert!(!found(ORDINARY, (kind::POLL, DEVICE)) && !found(ORDINARY, (kind::FUTEX, client)));
    assert!(!found(REAL_TIME, (kind::SOCKET, client)));
}

#[test]
fn a_thread_of_the_same_process_can_pass_a_timer_on() {
    let clock = Actor { task: TaskId { pid: 7, tid: 8 }, ..Actor::new(8, 1) };
    for (by, expected) in [(TIMER, Some((50, 3, 6))), (DEVICE, None)] {
        let (mut script, _) = Loop { rest: (kind::FUTEX, By::Thread(clock)), ..AUDIO }.script();
        for tick_us in (START_US..).step_by(5000).take(210) {
            script.resume(tick_us - 5, clock, by);
            script.block(tick_us + 5, clock, kind::POLL);
        }
        assert_eq!(summary(&script), expected);
    }
}

#[test]
fn an_event_loop_with_a_timer_is_not_periodic() {
    let (mut script, wakeups) = Loop { rest: (kind::POLL, TIMER), ..AUDIO }.script();
    for pair in wakeups.windows(2).filter(|pair| pair[1] - pair[0] == 5000) {
        script.resume(pair[0] + 2000, ORDINARY, DEVICE);
        script.block(pair[0] + 2100, ORDINARY, kind::POLL);
    }
    assert_eq!(summary(&script), None);
}

#[test]
fn a_short_sleep_in_every_cycle_does_not_hide_the_period() {
    let (mut script, wakeups) = AUDIO.script();
    for woken_us in wakeups {
        script.block(woken_us + 100, ORDINARY, SLEEP);
        script.resume(woken_us + 700, ORDINARY, TIMER);
    }
    assert_eq!(summary(&script), Some((50, 3, 6)));
}

#[test]
fn a_late_timer_is_no_overrun() {
    for actor in [ORDINARY, REAL_TIME] {
        assert_eq!(Loop { actor, long_class: Some(SLEEP | IS_REPEAT), ..AUDIO }.found(), None);
    }
}

#[test]
fn a_thread_that_goes_from_one_fixed_pause_to_another_has_no_period() {
    let (mut script, mut now_us) = (Script::new(1), START_US);
    for job in 0..200 {
        script.resume(now_us, REAL_TIME, TIMER);
        now_us += if job < 40 { 50 } else { 100 + job * 137 % 900 };
        script.block(now_us, REAL_TIME, SLEEP);
        now_us += if job < 40 { 5000 } else { 2000 };
    }
    assert_eq!(summary(&script), None);
}

#[test]
fn a_pause_and_a_loss_are_no_overruns() {
    assert_eq!(Loop { long_us: 901_300, long_class: Some(kind::FUTEX), ..AUDIO }.found(), None);
    let (mut script, wakeups) = AUDIO.script();
    let gap = Gap { lane: Lane::Scheduler, lost: 9, until_ns: (wakeups[49] + 12_000) * US };
    script.add(wakeups[49] + 500, 0, Body::Gap(gap));
    assert_eq!(summary(&script), Some((50, 2, 4)));
}

#[test]
fn a_filter_chooses_the_time_and_the_threads() {
    let (script, wakeups) = AUDIO.script();
    let count = |filter| find(&script, &filter).first().map(|found| found.count);
    assert_eq!(count(Filter { window: 0..wakeups[120] * US, ..Filter::default() }), Some(2));
    assert_eq!(count(Filter { tids: vec![8], ..Filter::default() }), None);
    assert_eq!(count(Filter { cpus: "1".parse().ok(), ..Filter::default() }), None);
}

#[test]
fn a_deadline_thread_rests_when_it_yields_and_overruns_when_its_budget_is_spent() {
    let (actor, mut script) = (Actor { prio: -1, ..ORDINARY }, Script::new(1));
    script.resume(START_US, actor, TIMER);
    for cycle in 0..100 {
        let start_us = START_US + 5000 * cycle;
        let out_us = start_us + if [30, 31, 70].contains(&cycle) { 2000 } else { 1000 };
        script.switch_out(out_us, actor, |switch| {
            (switch.prev_state, switch.limit) = (TaskState::RUNNABLE, Some(Limit::Deadline))
        });
        let throttle = Throttle {
            tid: actor.task.tid,
            cgroup_id: 0,
            quota_ns: 2000 * US,
            period_ns: 5000 * US,
            start_ns: out_us * US,
            end_ns: (start_us + 5000) * US,
            limit: Limit::Deadline,
        };
        script.add(start_us + 5000, 0, Body::Fact(Fact::Throttle(Arc::new(throttle))));
        script.switch_in(start_us + 5000, actor);
    }
    assert_eq!(summary(&script), Some((50, 2, 3)));
}
