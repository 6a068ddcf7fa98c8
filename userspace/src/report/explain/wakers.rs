//! One step back along wake-up chains: what each waker did while its thread was blocked.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Detail, Explained, Part, visit_parts};
use crate::report::CauseName;
use crate::report::cause_totals::CauseTotals;
use crate::saved::replay::Replay;
use crate::sched::{Interval, Kind, Observer, Thread};

/// A waker's longest blocks are listed and followed, and the others summed by cause.
const BLOCKS_LISTED: usize = 3;

struct Account {
    waker: Arc<Thread>,
    span: Range<u64>,
    run_ns: u64,
    waits: CauseTotals,
    blocks: Vec<Part>,
    other_blocks_ns: FxHashMap<CauseName, u64>,
}

#[derive(Default)]
struct Accounts {
    all: Vec<Account>,
    by_serial: FxHashMap<u64, Vec<usize>>,
}

fn waker_of(part: &Part) -> Option<&Arc<Thread>> {
    part.thread().filter(|_| part.cause == CauseName::Waker)
}

/// Splits the waker parts that lie `depth` levels down.
pub fn follow(replay: &Replay, delays: &mut [Explained], depth: usize) -> Result<()> {
    let mut accounts = Accounts::default();
    visit_parts(delays, &mut |part, at| {
        if let Some(waker) = waker_of(part).filter(|_| at == depth) {
            accounts.by_serial.entry(waker.serial).or_default().push(accounts.all.len());
            let (waits, blocks, other_blocks_ns) = Default::default();
            accounts.all.push(Account {
                waker: waker.clone(),
                span: part.span.clone(),
                run_ns: 0,
                waits,
                blocks,
                other_blocks_ns,
            });
        }
    });
    if accounts.all.is_empty() {
        return Ok(());
    }
    let mut settled = replay.play("Following", accounts)?.all.into_iter();
    visit_parts(delays, &mut |part, at| {
        if at == depth && waker_of(part).is_some() {
            part.parts = settled.next().map(Account::into_parts).unwrap_or_default();
        }
    });
    Ok(())
}

impl Observer for Accounts {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        for &index in self.by_serial.get(&interval.thread.serial).into_iter().flatten() {
            let account = &mut self.all[index];
            let span =
                interval.start_ns.max(account.span.start)..interval.end_ns.min(account.span.end);
            match &interval.kind {
                _ if span.is_empty() => {}
                Kind::Running { .. } => account.run_ns += span.end - span.start,
                Kind::Delay(delay) => delay
                    .segments
                    .iter()
                    .for_each(|segment| account.waits.add(segment, segment.within_ns(&span))),
                Kind::Blocked(block) => {
                    account.add_block(Part::of_block(block, &account.waker, span))
                }
                Kind::Unknown => {}
            }
        }
    }
}

impl Account {
    fn add_block(&mut self, block: Part) {
        self.blocks.insert(self.blocks.partition_point(|other| other.ns >= block.ns), block);
        if self.blocks.len() > BLOCKS_LISTED
            && let Some(shortest) = self.blocks.pop()
        {
            *self.other_blocks_ns.entry(shortest.cause).or_default() += shortest.ns;
        }
    }

    fn into_parts(self) -> Vec<Part> {
        let part = |cause, ns, detail| Part::new(cause, ns, &self.waker, self.span.clone(), detail);
        let mut parts = Part::of_waits(&self.waits, &self.waker, &self.span);
        parts.extend(self.blocks);
        parts.push(part(CauseName::Task, self.run_ns, Detail::Ran));
        parts.extend(
            self.other_blocks_ns.into_iter().map(|(cause, ns)| part(cause, ns, Detail::Remainder)),
        );
        let known_ns: u64 = parts.iter().map(|part| part.ns).sum();
        parts.push(part(
            CauseName::Unknown,
            (self.span.end - self.span.start).saturating_sub(known_ns),
            Detail::Remainder,
        ));
        parts.retain(|part| part.ns > 0);
        parts.sort_by_key(|part| (std::cmp::Reverse(part.ns), part.cause));
        parts
    }
}
