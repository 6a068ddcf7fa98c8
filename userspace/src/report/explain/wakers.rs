//! One step back along the chains of wakers: what each waker did while its thread was blocked.

use anyhow::Result;

use super::breakdown::Breakdown;
use super::parts::{ExplainedDelay, Part, visit_parts};
use super::spans::Spans;
use crate::saved::replay::Replay;
use crate::saved::samples::SampleVisitor;
use crate::sched::{CauseName, Interval, Observer};

struct Wakers {
    breakdowns: Vec<Breakdown>,
    /// Of `breakdowns`, by the waker's serial.
    spans: Spans<u64>,
}

/// Splits the parts at `depth` whose cause is a waker.
pub fn follow(replay: &Replay, delays: &mut [ExplainedDelay], depth: usize) -> Result<()> {
    let waker_of = |part: &Part, at| {
        part.thread().filter(|_| part.cause == CauseName::Waker && at == depth).cloned()
    };
    let (mut breakdowns, mut spans) = (Vec::new(), Vec::new());
    visit_parts(delays, &mut |part, at| {
        if let Some(waker) = waker_of(part, at) {
            spans.push((waker.serial, part.span.clone()));
            breakdowns.push(Breakdown::new(waker, part.span.clone()));
        }
    });
    if breakdowns.is_empty() {
        return Ok(());
    }
    let wakers = Wakers { breakdowns, spans: Spans::new(spans) };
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
        for index in self.spans.overlapping(&interval.thread.serial, interval.span.clone()) {
            interval.segments.iter().for_each(|segment| self.breakdowns[index].add(segment));
        }
    }
}
