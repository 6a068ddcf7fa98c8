//! Finds the samples that show what each part's task was doing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::frames::StackFrame;
use super::parts::{ExplainedDelay, Part, RequestWait, SpanList, visit_parts};
use super::span_index::Spans;
use crate::events::{Sampled, Source};
use crate::programs::known::known_wait;
use crate::programs::runtimes::native_code;
use crate::programs::symbols::{FrameId, Location, Symbols};
use crate::recording::read::samples::usual_on_cpu_event;
use crate::timeline::replay::Replay;
use crate::timeline::{CauseName, Observer};

/// A description of which samples of a thread are wanted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Running {
        tid: u32,
    },
    /// The thread was running on `cpu`, which another thread was waiting for.
    Holding {
        tid: u32,
        cpu: u32,
    },
    Blocked {
        tid: u32,
    },
    /// The thread was found in a block that went on.
    StillBlocked {
        tid: u32,
    },
    Waking {
        tid: u32,
        woken_tid: u32,
    },
    /// A task of the process's runtime was on no thread.
    Parked {
        pid: u32,
        task_id: u64,
    },
}

/// For each stack, the number of samples that had it and the time of the first such sample.
type Counts = BTreeMap<Arc<[Location]>, (u64, u64)>;

struct Collector<'a> {
    requests: Spans<Key>,
    /// For each entry of `requests`, the spans in which samples are wanted and the stacks that were found there.
    counts: Vec<(SpanList, Counts)>,
    symbols: &'a mut Symbols,
}

/// Returns which samples would fill the part's `stack` and its `waker_stack`, and which could stand in for the first. A block's sample spans the whole block,
/// but begins and ends at slightly different times, so it is looked for at the block's middle.
fn wanted(part: &Part) -> [Option<(Key, SpanList)>; 3] {
    let (tid, owner_tid) = (part.thread().and_then(|thread| thread.single_tid()), part.owner.tid);
    if let Some(RequestWait::Parked(parking)) = &part.request_wait {
        // A parking may end at the very time of its last sample.
        let spans = SpanList::new(
            part.spans.all().iter().map(|span| span.start + 1..span.end.saturating_add(1)),
        );
        return [
            Some((Key::Parked { pid: parking.pid, task_id: parking.task_id }, spans)),
            None,
            None,
        ];
    }
    if let Some(block) = part.segment.as_ref().filter(|_| part.is_block()) {
        let middle = |span: &Range<u64>| {
            let middle_ns = span.start.midpoint(span.end);
            SpanList::one(&(middle_ns..middle_ns.saturating_add(1)))
        };
        // The last try of a wait may be too short to have been sampled.
        let longest = part.spans.all().iter().max_by_key(|span| span.end - span.start);
        let blocked = longest.filter(|_| part.is_retried).unwrap_or(&block.span);
        let waking = block.cause.culprit().map(|waker| {
            (Key::Waking { tid: waker.tid, woken_tid: owner_tid }, middle(&block.span))
        });
        // A holder may have been found before or after the part of its block that held the victim up.
        let whole = if part.is_retried { part.spans.clone() } else { SpanList::one(&block.span) };
        return [
            Some((Key::Blocked { tid: owner_tid }, middle(blocked))),
            waking,
            Some((Key::StillBlocked { tid: owner_tid }, whole)),
        ];
    }
    // Reclaim and steal get no stack. Nothing says which of a thread's samples fell in reclaim, and no sample is taken
    // during steal.
    let tid = tid.filter(|_| !matches!(part.cause, CauseName::Reclaim | CauseName::Steal));
    let key = |tid| part.wait().map_or(Key::Running { tid }, |(_, cpu)| Key::Holding { tid, cpu });
    [tid.map(|tid| (key(tid), part.spans.clone())), None, None]
}

pub fn attach(replay: &Replay, delays: &mut [ExplainedDelay], symbols: &mut Symbols) -> Result<()> {
    let on_cpu_event = usual_on_cpu_event(&replay.file.index);
    let mut requests = Vec::new();
    visit_parts(delays, &mut |part, _| requests.extend(wanted(part).into_iter().flatten()));
    if requests.is_empty() || (on_cpu_event.is_none() && !replay.coverage.has_block_stacks) {
        return Ok(());
    }
    let counts = requests.iter().map(|(_, spans)| (spans.clone(), Counts::new())).collect();
    let requests = Spans::new(requests.iter().map(|(key, spans)| (*key, spans.extent())));
    let collector = Collector { requests, counts, symbols };
    let counts = replay.play_stacks("Stacks", on_cpu_event, collector)?.counts;
    let mut named = FxHashMap::<_, Arc<[StackFrame]>>::default();
    let describe = |&Location { frame, line }: &Location| StackFrame {
        frame: symbols.frame(frame).clone(),
        line: line.map(|line| symbols.line(line)).map(|(path, number)| (path.to_owned(), number)),
    };
    let mut stacks = counts.into_iter().map(|(_, counts)| {
        let share = collector_share(&counts, symbols);
        let hottest = hottest(&counts, symbols)?;
        let common_frame = common_frame(&hottest, &counts);
        let described = named.entry(hottest);
        let stack = described.or_insert_with_key(|stack| stack.iter().map(describe).collect());
        Some((stack.clone(), share, common_frame))
    });
    visit_parts(delays, &mut |part, _| {
        let [(stack, share, common_frame), (waker_stack, ..), (found, ..)] =
            wanted(part).map(|key| key.and_then(|_| stacks.next()?).unwrap_or_default());
        // A block that is older than the recording has no user frames at its end, unless stacks are unwound.
        (part.stack, part.waker_stack) =
            (if found.len() > stack.len() { found } else { stack }, waker_stack);
        part.common_frame = if part.is_block() { 0 } else { common_frame };
        if part.cause == CauseName::Running {
            part.collector_ns = (part.ns as f64 * share) as u64;
        }
        name_known_wait(part);
    });
    Ok(())
}

/// Names the lock that a block's stack shows. The recorder has missed it if only a file of debug symbols names its function.
fn name_known_wait(part: &mut Part) -> Option<()> {
    let resource = part
        .resource
        .as_mut()
        .filter(|of| of.kind.may_be_known_wait() && of.known_wait().is_none())?;
    let lock = known_wait(part.stack.iter().map(|at| (at.frame.file.as_bytes(), &*at.frame.name)))?;
    Arc::make_mut(resource.details.get_or_insert_default()).known_wait = Some(lock);
    part.segment.as_mut()?.resource.clone_from(&part.resource);
    Some(())
}

/// Returns the share of the samples that show work for a garbage collector.
fn collector_share(counts: &Counts, symbols: &Symbols) -> f64 {
    let is_collectors = |at: &Location| {
        native_code().any(|code| (code.is_collector)(&symbols.frame(at.frame).name))
    };
    let collecting = counts.iter().filter(|(stack, _)| stack.iter().any(is_collectors));
    let (collecting, all): (u64, u64) = (
        collecting.map(|(_, (count, _))| count).sum(),
        counts.values().map(|(count, _)| count).sum(),
    );
    collecting as f64 / all.max(1) as f64
}

/// Returns the commonest stack. Stacks are ranked first by their functions alone, and then by their lines and inlined
/// calls. A tie goes to the stack that was sampled first, because the order of frames' ids depends on what else has
/// been explained.
fn hottest(counts: &Counts, symbols: &Symbols) -> Option<Arc<[Location]>> {
    let functions = |stack: &[Location]| -> Vec<FrameId> {
        stack.iter().map(|at| at.frame).filter(|&id| !symbols.frame(id).is_inlined).collect()
    };
    let mut totals = FxHashMap::<_, u64>::default();
    counts
        .iter()
        .for_each(|(stack, (count, _))| *totals.entry(functions(stack)).or_default() += count);
    let hottest = counts.iter().max_by_key(|(stack, (count, first_ns))| {
        (totals[&functions(stack)], *count, Reverse(*first_ns))
    });
    hottest.map(|(stack, _)| stack.clone())
}

/// Returns the place in `stack` of the innermost function that half of the samples have. Where the samples are spread
/// thin, the innermost function of the commonest stack accounts for little of the time.
fn common_frame(stack: &[Location], counts: &Counts) -> usize {
    let all: u64 = counts.values().map(|(count, _)| count).sum();
    let is_common = |wanted: &Location| {
        let having =
            counts.iter().filter(|(stack, _)| stack.iter().any(|at| at.frame == wanted.frame));
        2 * having.map(|(_, (count, _))| count).sum::<u64>() >= all
    };
    stack.iter().position(is_common).unwrap_or(0)
}

impl Observer for Collector<'_> {
    fn sample(&mut self, sampled: &Sampled) {
        let &Sampled { source, sample, time_ns, .. } = sampled;
        let (tid, cpu) = (sample.origin.task.tid, sample.origin.cpu);
        let (moment, block) =
            (time_ns..time_ns.saturating_add(1), time_ns.saturating_sub(sample.period)..time_ns);
        let (keys, span) = match source {
            Source::OnCpu => {
                ([Some(Key::Running { tid }), Some(Key::Holding { tid, cpu })], moment)
            }
            Source::Block => ([Some(Key::Blocked { tid }), None], block),
            Source::Ongoing => ([Some(Key::StillBlocked { tid }), None], moment),
            Source::Parked => {
                let pid = sample.origin.task.pid;
                ([sampled.task_id.map(|task_id| Key::Parked { pid, task_id }), None], moment)
            }
            Source::Waker => {
                ([sampled.woken_tid.map(|woken_tid| Key::Waking { tid, woken_tid }), None], block)
            }
        };
        let mut stack: Option<Arc<[Location]>> = None;
        for key in keys.iter().flatten() {
            for index in self.requests.overlapping(key, span.clone()) {
                let (spans, counts) = &mut self.counts[index];
                if spans.overlaps(&span).next().is_some() {
                    let stack = stack.get_or_insert_with(|| Arc::from(self.symbols.stack(sampled)));
                    counts.entry(stack.clone()).or_insert((0, time_ns)).0 += 1;
                }
            }
        }
    }
}
