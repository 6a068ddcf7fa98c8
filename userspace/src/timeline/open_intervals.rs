//! Shows a live view the intervals that have not ended. Otherwise a thread that starves would appear only once it had
//! run.

use std::ops::Range;
use std::slice;

use super::causes::has_long_idle;
use super::cpu_history::CpuHistories;
use super::interval::{Interval, Kind, LongWait};
use super::model::Model;
use super::observer::Observer;
use super::resource::Resource;
use super::segments::{Cause, Cut, Segment, State, Verdict};
use super::thread_state::{Entry, Status};

impl<O: Observer> Model<O> {
    /// Returns the waits that have lasted [`super::Needs::long_wait_ns`] at `time_ns` and still go on. Every event
    /// before `time_ns` must have been pushed.
    pub fn ongoing_long_waits(
        &mut self,
        time_ns: u64,
        is_runnable: impl Fn(u32) -> bool,
    ) -> Vec<LongWait> {
        let latest_ns = time_ns.saturating_sub(self.outlet.needs.long_wait_ns);
        let is_long = |entry: &&Entry| {
            matches!(entry.status, Status::Runnable { .. })
                && entry.since_ns < latest_ns
                && self.is_whole(entry)
        };
        let entries = self.threads.entries.values().filter(is_long);
        let tids: Vec<_> = entries.map(|entry| entry.thread.tid).collect();
        let long_wait = |tid| {
            let entry = self.threads.entries.get(tid)?;
            let confirmed_ns = confirmed_wait_ns(entry, time_ns, &mut self.cpus, &is_runnable);
            let cpu = self.splitter.split(entry, time_ns, confirmed_ns, &mut self.cpus)?.cpu;
            let (thread, since_ns) = (entry.thread.clone(), entry.since_ns);
            Some(LongWait { thread, cpu, since_ns, wait: since_ns..time_ns })
        };
        tids.into_iter().filter_map(long_wait).collect()
    }

    /// Gives the observer each thread's open interval as far as the end of `window`, and leaves the intervals open.
    /// Threads that have been idle or asleep since before `window` are left out. Every event before the end of `window`
    /// must have been pushed.
    pub fn show_open_intervals(&mut self, window: Range<u64>, is_runnable: impl Fn(u32) -> bool) {
        for entry in self.threads.entries.values() {
            let (thread, span, cut) =
                (&entry.thread, entry.since_ns..window.end, Some(Cut::Present));
            let is_whole = self.is_whole(entry);
            let (kind, segment) = match entry.status {
                _ if span.is_empty() => continue,
                Status::Running { cpu } if entry.since_ns >= self.cpus.lossy_until_ns(cpu) => {
                    let run = Segment::new(span.clone(), State::Running, Cause::Running, Some(cpu));
                    (Kind::Run { cpu, goes_on: true }, run)
                }
                Status::Runnable { .. } if is_whole => {
                    let confirmed_ns =
                        confirmed_wait_ns(entry, span.end, &mut self.cpus, &is_runnable);
                    let delay = self.splitter.split(entry, span.end, confirmed_ns, &mut self.cpus);
                    let segments = &self.splitter.segments[..];
                    if let Some(delay) = delay.filter(|delay| !has_long_idle(segments, delay.cpus))
                    {
                        self.outlet.observer.interval(&Interval::new(
                            thread,
                            span,
                            Kind::Delay(delay),
                            segments,
                            cut,
                        ));
                    }
                    continue;
                }
                Status::Blocked(sleep) if entry.since_ns >= self.losses.until_ns => {
                    let is_stall = entry.blocks.is_stall(sleep.class, &span, None);
                    if !is_stall && span.start < window.start {
                        continue;
                    }
                    let verdict = if is_stall { Verdict::Stall } else { Verdict::Sleep };
                    let block = entry.blocks.describe(&span, sleep, verdict, false);
                    let resource = sleep.class.kind().map(|kind| Resource {
                        kind,
                        details: entry.blocks.evidence.details.clone(),
                    });
                    let blocked = Segment::new(span.clone(), State::Blocked, Cause::Unknown, None);
                    (Kind::Block(block), Segment { resource, ..blocked })
                }
                _ => continue,
            };
            self.outlet.observer.interval(&Interval::new(
                thread,
                span,
                kind,
                slice::from_ref(&segment),
                cut,
            ));
        }
    }
}

/// Returns a substitute for the kernel's count of a wait, because the real count comes only when the wait ends. The
/// substitute is the whole wait, if the thread may have run unseen but `is_runnable` confirms that it is still
/// runnable. `is_runnable` is asked about no other thread.
fn confirmed_wait_ns(
    entry: &Entry,
    end_ns: u64,
    cpus: &mut CpuHistories,
    is_runnable: impl Fn(u32) -> bool,
) -> Option<u64> {
    let may_have_run =
        entry.queues.iter().any(|queue| cpus.of(queue.cpu).broken_ns > entry.since_ns);
    (may_have_run && is_runnable(entry.thread.tid)).then_some(end_ns - entry.since_ns)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::perfweave_events::{Fact, Unreported};
    use crate::events::{Body, Event};
    use crate::testing::{switch, waking};
    use crate::timeline::Needs;

    struct OpenWaits(Vec<(u32, Range<u64>)>);

    impl Observer for OpenWaits {
        fn needs(&mut self) -> Needs {
            Needs { long_wait_ns: 500, ..Needs::USUAL }
        }

        fn interval(&mut self, interval: &Interval) {
            let wait = interval.wait().filter(|_| interval.cut == Some(Cut::Present));
            self.0.extend(wait.map(|wait| (interval.thread.tid, wait)));
        }
    }

    #[test]
    fn a_wait_through_unreported_switches_goes_on_if_the_thread_is_still_runnable() {
        let open_waits = |is_runnable| {
            let mut model = Model::new(OpenWaits(Vec::new()));
            let found = Unreported { tid: 2, prio: 120, switches: 2, after_ns: 300, wait_ns: -1 };
            let unreported =
                Event { time_ns: 400, cpu: 0, body: Body::Fact(Fact::Unreported(found)) };
            [switch(100, 0, 1), waking(200, 7), unreported]
                .iter()
                .for_each(|event| model.push(event));
            model.show_open_intervals(0..1000, |_| is_runnable);
            let long_waits = model.ongoing_long_waits(1000, |_| is_runnable);
            let long_waits = long_waits.into_iter().map(|long| (long.thread.tid, long.wait));
            assert_eq!(Vec::from_iter(long_waits), model.outlet.observer.0);
            model.outlet.observer.0
        };
        assert_eq!([open_waits(true), open_waits(false)], [vec![(7, 200..1000)], vec![]]);
    }
}
