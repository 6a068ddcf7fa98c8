//! One step back along the chains of wakers: what each waker did while its thread was blocked.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::breakdown::Breakdown;
use super::parts::{ExplainedDelay, Part, visit_parts};
use crate::saved::replay::Replay;
use crate::saved::samples::SampleVisitor;
use crate::sched::{CauseName, Interval, Observer};

#[derive(Default)]
struct Wakers {
    breakdowns: Vec<Breakdown>,
    /// Indices into `breakdowns`, by the waker's serial.
    by_serial: FxHashMap<u64, Vec<usize>>,
}

/// Splits the parts at `depth` whose cause is a waker.
pub fn follow(replay: &Replay, delays: &mut [ExplainedDelay], depth: usize) -> Result<()> {
    let waker_of = |part: &Part, at| {
        part.thread().filter(|_| part.cause == CauseName::Waker && at == depth).cloned()
    };
    let mut wakers = Wakers::default();
    visit_parts(delays, &mut |part, at| {
        if let Some(waker) = waker_of(part, at) {
            wakers.by_serial.entry(waker.serial).or_default().push(wakers.breakdowns.len());
            wakers.breakdowns.push(Breakdown::new(waker, part.span.clone()));
        }
    });
    if wakers.breakdowns.is_empty() {
        return Ok(());
    }
    let mut breakdowns = replay.play("Following", wakers)?.breakdowns.into_iter();
    visit_parts(delays, &mut |part, at| {
        if waker_of(part, at).is_some() {
            part.parts = breakdowns.next().map(Breakdown::into_parts).unwrap_or_default();
        }
    });
    Ok(())
}

impl SampleVisitor for Wakers {}

impl Observer for Wakers {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        for &index in self.by_serial.get(&interval.thread.serial).into_iter().flatten() {
            interval.segments.iter().for_each(|segment| self.breakdowns[index].add(segment));
        }
    }
}
