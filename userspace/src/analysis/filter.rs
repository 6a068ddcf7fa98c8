//! The filter, which chooses the part of the timeline that a report is about. An analysis that sums time selects it
//! with [`Filter::select`].

use std::collections::BTreeSet;
use std::ops::Range;

use crate::events::cgroup_pattern::CgroupPattern;
use crate::events::cpus::CpuSet;
use crate::events::name_pattern::CommPattern;
use crate::recording::read::Coverage;
use crate::timeline::{Block, Call, Interval, Request, Segment, State, Thread};

/// The threads, CPUs and times that a report is about. An empty list admits everything.
#[derive(Clone)]
pub struct Filter {
    pub pids: BTreeSet<u32>,
    pub tids: Vec<u32>,
    pub comms: Vec<CommPattern>,
    pub cgroups: Vec<CgroupPattern>,
    pub cpus: Option<CpuSet>,
    pub window: Range<u64>,
}

impl Default for Filter {
    fn default() -> Self {
        let (pids, tids, comms, cgroups, cpus) = Default::default();
        Self { pids, tids, comms, cgroups, cpus, window: 0..u64::MAX }
    }
}

impl Filter {
    /// Returns the part of the interval in the window, or `None` unless the filter admits the interval's thread, its
    /// CPU and some of its time. A delay counts as being on the CPU that it waited for last. Time on no CPU passes any
    /// list of CPUs.
    #[inline(always)]
    pub fn select<'a>(&'a self, interval: &'a Interval) -> Option<Selection<'a>> {
        self.overlap(interval.span.clone())?;
        (self.admits(interval.thread) && interval.cpu().is_none_or(|cpu| self.admits_cpu(cpu)))
            .then(|| Selection {
                interval,
                filter: self,
                segments: interval.segments_in(&self.window),
            })
    }

    /// Returns whether the request is in the report. A request that reaches into the window counts whole. At least one
    /// of its activations must belong to an admitted thread and have begun on an admitted CPU.
    #[inline]
    pub fn selects_request(&self, request: &Request) -> bool {
        request.activations.iter().any(|of| self.admits(&of.thread) && self.admits_cpu(of.cpu))
            && self.overlap(request.span.clone()).is_some()
    }

    /// Returns whether the call is in the report. A call that reaches into the window counts whole.
    pub fn selects_call(&self, call: &Call) -> bool {
        self.admits(&call.thread) && self.overlap(call.span.clone()).is_some()
    }

    /// Returns how much of the time that the block's verdict applies to lies in the window.
    #[inline(always)]
    pub fn judged_ns(&self, block: &Block) -> u64 {
        let within = self.clip(block.judged.clone());
        block.judged_ns.min(within.end - within.start)
    }

    /// Returns the part of `span` inside the window, or `None` if there is no such part. The result is an empty range
    /// only if `span` is itself empty and lies in the window.
    #[inline(always)]
    pub fn overlap(&self, span: Range<u64>) -> Option<Range<u64>> {
        let is_instant_inside = span.is_empty() && self.window.contains(&span.end);
        Some(self.clip(span)).filter(|part| is_instant_inside || !part.is_empty())
    }

    #[inline(always)]
    pub fn admits(&self, thread: &Thread) -> bool {
        !self.has_thread_filter() || self.matches_thread(thread)
    }

    fn matches_thread(&self, thread: &Thread) -> bool {
        (self.pids.is_empty() || thread.pid.is_some_and(|pid| self.pids.contains(&pid)))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.comms.is_empty() || self.comms.iter().any(|comm| comm.matches(&thread.comm)))
            && (self.cgroups.is_empty()
                || thread.cgroup.as_ref().is_some_and(|cgroup| {
                    self.cgroups.iter().any(|pattern| cgroup.matches(pattern))
                }))
    }

    #[inline]
    pub fn admits_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.0.contains(&cpu))
    }

    #[inline(always)]
    pub fn has_thread_filter(&self) -> bool {
        !(self.pids.is_empty()
            && self.tids.is_empty()
            && self.comms.is_empty()
            && self.cgroups.is_empty())
    }

    /// Returns whether the thread is one of perfweave's own while the filter names no threads. A recorder's threads
    /// wait for each other between batches, so some views leave them out unless they are asked for.
    #[inline]
    pub fn is_unasked_recorder(&self, thread: &Thread) -> bool {
        !self.has_thread_filter() && thread.comm.is_perfweave()
    }

    /// Returns whether the filter leaves nothing out.
    pub fn is_empty(&self) -> bool {
        !self.has_thread_filter() && self.cpus.is_none() && self.window == (0..u64::MAX)
    }

    /// Fails if the filter asks for CPUs or cgroups that the file does not record. Such a filter could never match, and
    /// the empty report would look like an answer.
    pub fn check_against(&self, coverage: Coverage) -> anyhow::Result<()> {
        if self.cpus.is_some() {
            coverage.require_cpus()?;
        }
        if self.cgroups.is_empty() { Ok(()) } else { coverage.require_cgroups() }
    }

    /// Returns the part of `span` inside the window, which may be empty.
    #[inline(always)]
    pub fn clip(&self, span: Range<u64>) -> Range<u64> {
        let Range { start, end } = self.window;
        span.start.max(start).min(end)..span.end.max(start).min(end)
    }
}

/// The part of an interval that lies in a filter's window.
pub struct Selection<'a> {
    pub interval: &'a Interval<'a>,
    filter: &'a Filter,
    segments: &'a [Segment],
}

/// A sum is minor if it is less than the selected time divided by this.
const MINOR_SHARE_DIVISOR: u64 = 32;

impl Selection<'_> {
    /// Returns whether the segment is one of the small sums of a crowded wait. Every waiting thread has several such
    /// sums, so an observer that keeps only the main causes of each thread saves much memory by passing over them.
    #[inline(always)]
    pub fn is_minor(&self, segment: &Segment) -> bool {
        segment.is_summed && {
            let whole = self.filter.clip(self.interval.span.clone());
            segment.span.end - segment.span.start < (whole.end - whole.start) / MINOR_SHARE_DIVISOR
        }
    }

    /// Returns each segment that reaches into the window, with the nanoseconds that it has there.
    #[inline(always)]
    pub fn segments(&self) -> impl Iterator<Item = (&Segment, u64)> {
        let within =
            self.segments.iter().map(|segment| (segment, segment.within_ns(&self.filter.window)));
        within.filter(|&(_, ns)| ns > 0)
    }

    /// Returns only the waiting segments, which together make up [`Self::wait`].
    #[inline(always)]
    pub fn waiting(&self) -> impl Iterator<Item = (&Segment, u64)> {
        self.segments().filter(|(segment, _)| segment.state == State::Waiting)
    }

    /// Returns the part of the interval's wait that lies in the window, if the interval has such a wait.
    #[inline(always)]
    pub fn wait(&self) -> Option<Range<u64>> {
        self.filter.overlap(self.interval.wait()?)
    }
}
