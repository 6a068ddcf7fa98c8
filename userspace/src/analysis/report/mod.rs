//! `perfweave report`: the problems of a recording, with the costliest first.
//!
//! ```text
//! one pass:  requests, threads ─► tallies ─► suspects      sums by what the pass can tell of a cause
//! then:      a few examples of each suspect ─► chains      each followed to its root
//! last:      suspects with the same root ─► one finding
//! ```
//!
//! So the figures are exact sums, the cause is that of most of the examples, and the memory is bounded.

mod examples;
mod held_up_threads;
mod leads;
mod merge;
mod scope;
mod slow_requests;
mod suspect;
mod tallies;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use held_up_threads::HeldUpThreads;
pub use merge::Ranked;
use scope::Scope;
pub use slow_requests::ServerLoad;
use slow_requests::SlowRequests;

use super::Filter;
use super::critical_path::{CriticalPath, CriticalPathFinder};
use super::explain::{ExplainedDelay, Subject};
use super::extent::{Extent, ExtentFinder};
use super::findings::Effect;
use super::overruns::OverrunFinder;
use super::targets::Targets;
use crate::events::Event;
use crate::events::perf_data::side_band::SideBand;
use crate::events::perfweave_events::Target;
use crate::programs::symbols::Symbols;
use crate::timeline::replay::{Replay, Survey};
use crate::timeline::{Call, Interval, Needs, Observer, Request, RequestTime, SwitchIn, Thread};

/// The most periodic threads, and the most steps of a critical path, that are explained.
const EFFECTS_LIMIT: usize = 4;

pub struct Report {
    /// The targets that the user named. There are none if the report is about the whole machine, or about a filter's threads.
    pub targets: Vec<Arc<Target>>,
    /// Whether the filter names threads.
    pub is_filtered: bool,
    pub extent: Extent,
    /// Whether the filter selects any time at all.
    pub has_match: bool,
    /// The servers whose requests took longest in all come first.
    pub servers: Vec<ServerLoad>,
    pub findings: Vec<Ranked>,
}

/// The observer of the report's one whole pass.
pub struct Search<'a> {
    scope: Scope<'a>,
    extent: ExtentFinder<'a>,
    requests: SlowRequests,
    threads: HeldUpThreads,
    overruns: OverrunFinder<'a>,
    critical_path: CriticalPathFinder<'a>,
}

impl<'a> Search<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self {
            scope: Scope { filter, targets: Targets::default() },
            extent: ExtentFinder::new(filter),
            requests: SlowRequests::default(),
            threads: HeldUpThreads::default(),
            overruns: OverrunFinder::new(filter),
            critical_path: CriticalPathFinder::new(filter),
        }
    }
}

impl Report {
    pub fn read(replay: &Replay, filter: &Filter, symbols: &mut Symbols) -> Result<Self> {
        filter.check_against(replay.coverage)?;
        let (search, survey) = replay.survey("Searching", Search::new(filter))?;
        Self::of_search(search, &survey, symbols)
    }

    pub fn of_search(search: Search, survey: &Survey, symbols: &mut Symbols) -> Result<Self> {
        let Search { scope, extent, mut requests, threads, overruns, critical_path } = search;
        let ExtentFinder { extent, has_match, .. } = extent;
        let path = critical_path.finish();
        let effects = effects(overruns, path.as_ref());
        let mut suspects = requests.take_suspects();
        suspects.extend(threads.into_suspects(&scope, extent.duration_ns()));
        // The parallel parts of a job keep its CPUs and its pipes full, which costs the job nothing.
        let is_job =
            path.is_some_and(|path| path.fills_machine || path.serial_steps().next().is_some());
        suspects.retain(|suspect| !(is_job && suspect.is_within_command));
        let findings = examples::explain(suspects, effects, extent.duration_ns(), survey, symbols)?;

        let (mut servers, is_filtered) = (requests.servers, scope.filter.has_thread_filter());
        servers.sort_by_key(|load| Reverse(load.total_ns));
        let targets = if is_filtered { Vec::new() } else { scope.targets.named };
        Ok(Self { targets, is_filtered, extent, has_match, servers, findings })
    }
}

/// Returns the overruns and the serial steps, each with the span that shows its cause.
fn effects(overruns: OverrunFinder, path: Option<&CriticalPath>) -> Vec<(Effect, ExplainedDelay)> {
    let span = |thread: &Arc<Thread>, span: &Range<u64>| {
        ExplainedDelay::unsplit(thread.clone(), span.clone(), Subject::Span)
    };
    let overruns = overruns.finish().into_iter().take(EFFECTS_LIMIT).map(|overruns| {
        let example = span(&overruns.thread, &overruns.typical);
        (Effect::Overruns(overruns), example)
    });

    let steps = path.iter().flat_map(|path| path.serial_steps().map(|step| (step, path.length_ns)));
    let steps = steps.take(EFFECTS_LIMIT).map(|(step, length_ns)| {
        (
            Effect::Serial(step.clone().into(), length_ns),
            span(&step.example.thread, &step.example.span),
        )
    });
    overruns.chain(steps).collect()
}

impl Observer for Search<'_> {
    fn needs(&mut self) -> Needs {
        Needs { joins_requests: true, ..Needs::USUAL }
    }

    #[inline]
    fn interval(&mut self, interval: &Interval) {
        self.extent.interval(interval);
        self.critical_path.interval(interval);
        if self.scope.has(interval.thread) {
            self.threads.add(interval, &self.scope);
            self.overruns.interval(interval);
        }
    }

    #[inline]
    fn switch_in(&mut self, switch_in: &SwitchIn) {
        self.extent.switch_in(switch_in);
    }

    fn request_ended(&mut self, request: &Request) {
        self.critical_path.request_ended(request);
    }

    fn request_completed(&mut self, request: &Request, time: &RequestTime) {
        if request.ending.has_duration() && self.scope.filter.selects_request(request) {
            self.threads.note_server(request.first_thread());
            self.requests.add(request, time);
        }
    }

    fn call_ended(&mut self, call: &Call) {
        if call.parent_id.is_none() {
            self.threads.add_call(call, &self.scope);
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        self.scope.targets.event(event);
        self.overruns.event(event);
        self.critical_path.event(event);
    }

    fn side_band(&mut self, record: &SideBand, time_ns: u64) {
        self.scope.targets.side_band(record, time_ns);
        self.critical_path.follow(self.scope.targets.command_pid);
    }
}
