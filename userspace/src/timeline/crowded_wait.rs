//! Sums the turns of a delay on a crowded CPU. Such a delay refers to the CPU's history, and its turns are summed only
//! if an observer asks for its segments.

use std::cell::OnceCell;
use std::ops::Range;

use typed_arena::Arena;

use super::cpu_history::CpuHistories;
use super::cpu_shares::Share;
use super::real_time_limit::RealTimeWait;
use super::segments::Segment;

pub struct Crowd {
    /// What is needed to find the throttled parts of the delay, if the waiting thread is a real-time thread.
    real_time: Option<RealTimeWait>,
    /// The segments of the whole delay, once an observer has asked for them.
    whole: OnceCell<Vec<Segment>>,
    /// The segments of each window that observers have asked for. The arena owns them so that observers can borrow
    /// them.
    clipped: Arena<Vec<Segment>>,
}

impl Crowd {
    pub fn new(real_time: Option<RealTimeWait>) -> Self {
        Self { real_time, whole: OnceCell::new(), clipped: Arena::with_capacity(1) }
    }

    /// Returns the delay's segments that reach into `window`. `outline` lists all the delay's segments, some of which
    /// stand in for many turns. Each stand-in is replaced by the sums of its turns in `window`.
    #[cold]
    pub fn segments_in(
        &self,
        window: &Range<u64>,
        outline: &[Segment],
        cpus: &CpuHistories,
    ) -> &[Segment] {
        let is_inside = |of: &Segment| window.start <= of.span.start && of.span.end <= window.end;
        if outline.iter().all(is_inside) {
            self.whole.get_or_init(|| self.sum(window, outline, cpus))
        } else {
            self.clipped.alloc(self.sum(window, outline, cpus))
        }
    }

    fn sum(&self, window: &Range<u64>, outline: &[Segment], cpus: &CpuHistories) -> Vec<Segment> {
        let mut segments = Vec::new();
        for segment in outline.iter().filter(|segment| segment.within_ns(window) > 0) {
            let Some(history) =
                segment.cpu.filter(|_| segment.is_summed).and_then(|cpu| cpus.get(cpu))
            else {
                segments.push(segment.clone());
                continue;
            };
            let mut start_ns = segment.span.start.max(window.start);
            for Share { cause, ns } in
                history.turns.shares(start_ns..segment.span.end.min(window.end))
            {
                segments.push(Segment { span: start_ns..start_ns + ns, cause, ..segment.clone() });
                start_ns += ns;
            }
        }
        self.real_time.iter().for_each(|wait| wait.mark_throttled(&mut segments, cpus));
        segments
    }
}
