//! The explained delays, a page at a time.

use anyhow::Result;

use super::parts::ExplainedDelay;
use super::worst::{Query, Rank, WorstDelays};
use super::{stacks, wakers};
use crate::saved::replay::Replay;
use crate::symbols::{Missing, Symbols};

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
}

impl<'a> Delays<'a> {
    pub fn new(replay: &'a Replay, query: &'a Query, symbols: &'a mut Symbols) -> Result<Self> {
        query.filter.check_against(replay.coverage)?;
        let (page, next_rank, left) = (Default::default(), Some(Rank::FIRST), query.worst);
        Ok(Self { replay, query, symbols, page, next_rank, left, page_size: PAGE_SIZE })
    }

    /// The files that lacked symbols for the stacks so far.
    pub fn missing(&self) -> &Missing {
        self.symbols.missing()
    }

    fn read_page(&mut self, first: Rank) -> Result<Vec<ExplainedDelay>> {
        let search = WorstDelays::new(self.query, first, self.left, self.page_size);
        let (mut delays, next_rank) = self.replay.play("Searching", search)?.into_page();
        for depth in 0..CHAIN_DEPTH_LIMIT {
            wakers::follow(self.replay, &mut delays, depth)?;
        }
        stacks::attach(self.replay, &mut delays, self.symbols)?;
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
