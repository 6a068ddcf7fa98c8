//! `perfweave report`: the problems of a recording, with the costliest first.
//!
//! ```text
//! one pass:  requests, threads ─► tallies ─► suspects      sums by what the pass can tell of a cause
//! then:      a few examples of each suspect ─► chains      each followed to its root
//! last:      suspects with the same root ─► one finding
//! ```
//!
//! So the figures are exact sums, the cause is that of most of the examples, and the memory is bounded.

mod held_up_threads;
mod merge;
mod slow_requests;
mod suspect;
mod tallies;

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use held_up_threads::{HeldUpThreads, Scope};
use merge::Explained;
pub use merge::Ranked;
pub use slow_requests::ServerLoad;
use slow_requests::SlowRequests;

use super::extent::{Extent, ExtentFinder};
use super::targets::Targets;
use super::{Filter, explain};
use crate::events::Event;
use crate::events::perf_data::side_band::SideBand;
use crate::events::perfweave_events::Target;
use crate::programs::symbols::Symbols;
use crate::timeline::replay::{Replay, Survey};
use crate::timeline::{Interval, Needs, Observer, Request, RequestTime, SwitchIn};

/// The most suspects that are explained.
const SUSPECTS_LIMIT: usize = 16;
/// A suspect is explained only if it cost more than the costliest divided by this number.
const LEAST_SHARE_DIVISOR: u64 = 100;
/// Only a suspect that cost more than the costliest divided by this number has more than one example explained.
const VOTING_SHARE_DIVISOR: u64 = 10;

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
    filter: &'a Filter,
    targets: Targets,
    extent: ExtentFinder<'a>,
    requests: SlowRequests,
    threads: HeldUpThreads,
}

impl<'a> Search<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let (targets, requests, threads) = Default::default();
        Self { filter, targets, extent: ExtentFinder::new(filter), requests, threads }
    }

    /// Returns whether the report is about some tasks. The threads that a filter names take the place of the targets.
    #[inline]
    fn is_chosen(&self) -> bool {
        self.targets.is_chosen() || self.filter.has_thread_filter()
    }
}

impl Report {
    pub fn read(replay: &Replay, filter: &Filter, symbols: &mut Symbols) -> Result<Self> {
        filter.check_against(replay.coverage)?;
        let (search, survey) = replay.survey("Searching", Search::new(filter))?;
        Self::of_search(search, &survey, symbols)
    }

    pub fn of_search(mut search: Search, survey: &Survey, symbols: &mut Symbols) -> Result<Self> {
        let scope = Scope {
            duration_ns: search.extent.extent.duration_ns(),
            is_chosen: search.is_chosen(),
        };
        let mut suspects = search.requests.take_suspects();
        suspects.extend(search.threads.into_suspects(scope));
        suspects
            .sort_by_key(|suspect| Reverse((suspect.tally.lost_ns, suspect.tally.longest_ns())));
        let most_ns = suspects.first().map_or(0, |costliest| costliest.tally.lost_ns);
        suspects.retain(|suspect| suspect.tally.lost_ns > most_ns / LEAST_SHARE_DIVISOR);
        suspects.truncate(SUSPECTS_LIMIT);

        let (mut examples, mut counts) = (Vec::new(), Vec::new());
        for suspect in &mut suspects {
            let mut own = suspect.tally.take_examples();
            own.truncate(if suspect.tally.lost_ns > most_ns / VOTING_SHARE_DIVISOR {
                3
            } else {
                1
            });
            counts.push(own.len());
            examples.append(&mut own);
        }
        explain::complete(survey, &mut examples, symbols)?;
        let mut examples = examples.into_iter();
        let explained = suspects.into_iter().zip(counts).filter_map(|(suspect, count)| {
            Explained::new(suspect, examples.by_ref().take(count).collect())
        });
        let findings = merge::findings(explained.collect());

        let (mut servers, ExtentFinder { extent, has_match, .. }) =
            (search.requests.servers, search.extent);
        servers.sort_by_key(|load| Reverse(load.total_ns));
        let is_filtered = search.filter.has_thread_filter();
        let targets = if is_filtered { Vec::new() } else { search.targets.named };
        Ok(Self { targets, is_filtered, extent, has_match, servers, findings })
    }
}

impl Observer for Search<'_> {
    fn needs(&mut self) -> Needs {
        Needs { joins_requests: true, ..Needs::USUAL }
    }

    #[inline]
    fn interval(&mut self, interval: &Interval) {
        self.extent.interval(interval);
        let is_wanted = match self.filter.has_thread_filter() {
            true => self.filter.admits(interval.thread),
            false => self.targets.has(interval.thread) && !interval.thread.comm.is_perfweave(),
        };
        if is_wanted {
            self.threads.add(interval, self.filter, self.is_chosen());
        }
    }

    #[inline]
    fn switch_in(&mut self, switch_in: &SwitchIn) {
        self.extent.switch_in(switch_in);
    }

    fn request_completed(&mut self, request: &Request, time: &RequestTime) {
        if request.ending.has_duration() && self.filter.selects_request(request) {
            self.threads.note_server(request.first_thread());
            self.requests.add(request, time);
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        self.targets.event(event);
    }

    fn side_band(&mut self, record: &SideBand, time_ns: u64) {
        self.targets.side_band(record, time_ns);
    }
}
