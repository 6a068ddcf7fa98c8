//! The explained delays, a page at a time.

use anyhow::Result;

use super::parts::{ExplainedDelay, Subject};
use super::worst::{Blocks, Page, Query, Rank, WorstDelays};
use super::{own_time, stacks, wakers};
use crate::code::symbols::{Missing, Symbols};
use crate::events::Ending;
use crate::recording::read::BlindSpot;
use crate::timeline::replay::Replay;
use crate::timeline::{Cut, Request};

/// How many wakers back a chain is followed.
const CHAIN_DEPTH_LIMIT: usize = 4;
const PAGE_SIZE: usize = 200_000;

/// The longest first.
pub fn explain(
    replay: &Replay,
    query: &Query,
    symbols: &mut Symbols,
) -> Result<Vec<ExplainedDelay>> {
    Delays::new(replay, query, symbols)?.collect()
}

/// All of each request's time.
pub fn requests(
    replay: &Replay,
    requests: impl Iterator<Item = Request>,
    symbols: &mut Symbols,
) -> Result<Vec<ExplainedDelay>> {
    let unsplit = |request: Request| {
        let delay = ExplainedDelay::unsplit(
            request.first_thread().clone(),
            request.span.clone(),
            Subject::Request,
        );
        let cut = (request.ending == Ending::Ongoing).then_some(Cut::End);
        ExplainedDelay { cut, request: Some(request.into()), ..delay }
    };
    let mut delays: Vec<_> = requests.map(unsplit).collect();
    complete(replay, &mut delays, true, symbols).map(|()| delays)
}

/// Gives the delays their parts, their wakers' parts and their stacks.
fn complete(
    replay: &Replay,
    delays: &mut [ExplainedDelay],
    splits_runs: bool,
    symbols: &mut Symbols,
) -> Result<()> {
    own_time::split(replay, delays, splits_runs)?;
    for depth in 0..CHAIN_DEPTH_LIMIT {
        wakers::follow(replay, delays, depth, splits_runs)?;
    }
    stacks::attach(replay, delays, symbols)
}

/// The same delays, of which only a page is in memory at a time.
pub struct Delays<'a> {
    replay: &'a Replay<'a>,
    query: &'a Query,
    symbols: &'a mut Symbols,
    page: std::vec::IntoIter<ExplainedDelay>,
    /// The first that no page has had room for.
    next_rank: Option<Rank>,
    left: usize,
    /// How many delays and parts a page has at most.
    pub page_size: usize,
    /// Where idle blocks are left out or put back, all the blocked time that was no stall. It is known once
    /// a delay has been asked for.
    pub idle_ns: Option<u64>,
}

impl<'a> Delays<'a> {
    pub fn new(replay: &'a Replay, query: &'a Query, symbols: &'a mut Symbols) -> Result<Self> {
        query.filter.check_against(replay.coverage)?;
        let (page, next_rank, left) = (Default::default(), Some(Rank::FIRST), query.worst);
        Ok(Self {
            replay,
            query,
            symbols,
            page,
            next_rank,
            left,
            page_size: PAGE_SIZE,
            idle_ns: None,
        })
    }

    /// What the file cannot show of what was asked.
    pub fn blind_spots(&self) -> Vec<BlindSpot> {
        self.replay.coverage.blind_spots_for(self.query.blocks != Blocks::None)
    }

    /// The files that lacked symbols for the stacks so far.
    pub fn missing(&self) -> &Missing {
        self.symbols.missing()
    }

    /// Returns how many delays it has.
    pub fn read_first_page(&mut self) -> Result<usize> {
        self.page = self.read_page(Rank::FIRST)?.into_iter();
        Ok(self.page.len())
    }

    fn read_page(&mut self, first: Rank) -> Result<Vec<ExplainedDelay>> {
        let (is_span, has_kinds) =
            (self.query.blocks == Blocks::WholeSpan, self.replay.coverage.has_block_kinds);
        let Page { mut delays, next: next_rank, idle_ns } = if is_span {
            Page {
                delays: vec![own_time::of_span(self.replay, &self.query.filter)?],
                next: None,
                idle_ns: 0,
            }
        } else {
            let search = WorstDelays::new(self.query, has_kinds, first, self.left, self.page_size);
            self.replay.play("Searching", search)?.into_page()
        };
        self.idle_ns = (has_kinds && self.query.blocks == Blocks::Stalls).then_some(idle_ns);
        complete(self.replay, &mut delays, is_span, self.symbols)?;
        self.left -= delays.len();
        self.next_rank = next_rank.filter(|_| self.left > 0);
        Ok(delays)
    }
}

impl Iterator for Delays<'_> {
    type Item = Result<ExplainedDelay>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.page.len() == 0 {
            self.page = Default::default();
            match self.next_rank.take().map(|first| self.read_page(first))? {
                Ok(page) => self.page = page.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.page.next().map(Ok)
    }
}
