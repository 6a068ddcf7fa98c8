//! `perfweave explain`: the worst delays, each split into parts that add up to it.
//!
//! Memory stays flat because the file is replayed for each query: once to find the delays, once
//! for each step back along their wake-up chains, and once for the stacks.

pub mod json;
mod stacks;
pub mod text;
mod wakers;
mod worst;

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::cause_totals::CauseTotals;
use super::{CauseName, Filter};
use crate::event::Context;
use crate::saved::replay::Replay;
use crate::sched::{Block, Cause, Cut, IdleCpu, Thread};
use crate::symbols::Symbols;

/// How many wakers back a chain is followed.
pub const CHAIN_DEPTH_LIMIT: usize = 4;

pub struct Query {
    pub filter: Filter,
    pub worst: usize,
    /// How many of them may be one thread's.
    pub per_thread: Option<usize>,
    /// Whether a delay includes the block before it.
    pub includes_blocks: bool,
}

pub struct Explained {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    pub parts: Vec<Part>,
    pub has_block: bool,
    pub cut: Option<Cut>,
    pub idle_cpu: Option<IdleCpu>,
}

pub struct Part {
    pub cause: CauseName,
    pub ns: u64,
    /// Whose time this is.
    pub owner: Arc<Thread>,
    /// The time lies somewhere in here.
    pub span: Range<u64>,
    pub detail: Detail,
    /// Innermost first: the culprit's hottest, or the owner's while it was blocked.
    pub stack: Vec<String>,
    pub waker_stack: Vec<String>,
    /// What the waker was doing meanwhile.
    pub parts: Vec<Part>,
}

pub enum Detail {
    Waited {
        cause: Cause,
        cpu: u32,
    },
    Ran,
    Blocked {
        waker: Option<Arc<Thread>>,
    },
    /// Blocks too many and short to list, or time that is unknown.
    Remainder,
}

/// A waker kept off the CPU by a task that the stalled thread would itself have displaced.
pub struct Inversion<'a> {
    pub holder: &'a Arc<Thread>,
    pub culprit: &'a Arc<Thread>,
    pub ns: u64,
}

impl Part {
    fn new(
        cause: CauseName,
        ns: u64,
        owner: &Arc<Thread>,
        span: Range<u64>,
        detail: Detail,
    ) -> Self {
        Self {
            cause,
            ns,
            owner: owner.clone(),
            span,
            detail,
            stack: Vec::new(),
            waker_stack: Vec::new(),
            parts: Vec::new(),
        }
    }

    fn of_waits(totals: &CauseTotals, owner: &Arc<Thread>, span: &Range<u64>) -> Vec<Self> {
        let shares = totals.shares().into_iter();
        shares
            .map(|share| {
                Self::new(
                    share.name,
                    share.ns,
                    owner,
                    span.clone(),
                    Detail::Waited { cause: share.cause.clone(), cpu: share.cpu },
                )
            })
            .collect()
    }

    fn of_block(block: &Block, owner: &Arc<Thread>, span: Range<u64>) -> Self {
        let waker = block.wake.as_ref().and_then(|wake| wake.waker.clone());
        Self::new(cause_of(block), span.end - span.start, owner, span, Detail::Blocked { waker })
    }

    /// The task that is meant, if one is.
    pub fn thread(&self) -> Option<&Arc<Thread>> {
        match &self.detail {
            Detail::Waited { cause: Cause::Task(thread), .. }
            | Detail::Blocked { waker: Some(thread) } => Some(thread),
            Detail::Ran => Some(&self.owner),
            _ => None,
        }
    }
}

fn cause_of(block: &Block) -> CauseName {
    match block.wake.as_ref().map(|wake| wake.context) {
        _ if block.is_in_io => CauseName::Io,
        Some(Context::Task) => CauseName::Waker,
        Some(Context::Timer) => CauseName::Sleep,
        Some(Context::HardIrq | Context::SoftIrq) => CauseName::Io,
        Some(Context::SomeInterrupt) if block.state == crate::event::TaskState::UNINTERRUPTIBLE => {
            CauseName::Io
        }
        Some(Context::SomeInterrupt) => CauseName::Sleep,
        None => CauseName::Unknown,
    }
}

/// Visits every part, each before its own parts.
fn visit_parts(delays: &mut [Explained], visit: &mut impl FnMut(&mut Part, usize)) {
    fn descend(parts: &mut [Part], depth: usize, visit: &mut impl FnMut(&mut Part, usize)) {
        for part in parts {
            visit(part, depth);
            descend(&mut part.parts, depth + 1, visit);
        }
    }
    delays.iter_mut().for_each(|delay| descend(&mut delay.parts, 0, visit));
}

impl Explained {
    pub fn duration_ns(&self) -> u64 {
        self.span.end - self.span.start
    }

    /// The largest, if it is a tenth of the delay or more.
    pub fn inversion(&self) -> Option<Inversion<'_>> {
        let (mut found, mut unvisited) = (Vec::new(), Vec::from_iter(&self.parts));
        while let Some(part) = unvisited.pop() {
            unvisited.extend(&part.parts);
            if let Detail::Waited { cause: Cause::Task(culprit), .. } = &part.detail
                && part.owner.prio > self.thread.prio
                && culprit.prio > self.thread.prio
            {
                found.push(Inversion { holder: &part.owner, culprit, ns: part.ns });
            }
        }
        found
            .into_iter()
            .max_by_key(|inversion| inversion.ns)
            .filter(|inversion| inversion.ns >= self.duration_ns() / 10)
    }
}

/// The longest first.
pub fn explain(replay: &Replay, query: &Query, symbols: &mut Symbols) -> Result<Vec<Explained>> {
    query.filter.suits(replay.coverage)?;
    let mut delays = replay.play("Searching", worst::Worst::new(query))?.into_delays();
    for depth in 0..CHAIN_DEPTH_LIMIT {
        wakers::follow(replay, &mut delays, depth)?;
    }
    stacks::attach(replay, &mut delays, symbols)?;
    Ok(delays)
}
