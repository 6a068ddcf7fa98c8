//! Finds the samples that show what each part's task was doing.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::parts::{ExplainedDelay, Part, visit_parts};
use crate::saved::replay::Replay;
use crate::saved::samples::{SampleVisitor, Sampled, Source, usual_on_cpu_event};
use crate::sched::Observer;
use crate::symbols::{FrameId, Symbols};

/// Counts the stacks of one thread's samples in a span.
struct StackRequest {
    span: Range<u64>,
    counts: BTreeMap<Vec<FrameId>, u64>,
}

struct Collector<'a> {
    requests: Vec<StackRequest>,
    by_tid: FxHashMap<(Source, u32), Vec<usize>>,
    symbols: &'a mut Symbols,
}

/// Whose samples, from which source, would fill the part's `stack` and its `waker_stack`.
fn wanted(part: &Part) -> [Option<(Source, u32)>; 2] {
    let tid = part.thread().map(|thread| thread.tid);
    match part.is_block() {
        true => [Some((Source::Block, part.owner.tid)), tid.map(|tid| (Source::Waker, tid))],
        false => [tid.map(|tid| (Source::OnCpu, tid)), None],
    }
}

pub fn attach(replay: &Replay, delays: &mut [ExplainedDelay], symbols: &mut Symbols) -> Result<()> {
    let mut collector = Collector { requests: Vec::new(), by_tid: FxHashMap::default(), symbols };
    visit_parts(delays, &mut |part, _| {
        for key in wanted(part).into_iter().flatten() {
            collector.by_tid.entry(key).or_default().push(collector.requests.len());
            collector
                .requests
                .push(StackRequest { span: part.span.clone(), counts: BTreeMap::new() });
        }
    });
    let on_cpu_event = usual_on_cpu_event(&replay.file.index);
    if collector.requests.is_empty()
        || (on_cpu_event.is_none() && !replay.coverage.has_block_stacks)
    {
        return Ok(());
    }
    let requests =
        replay.without_model().play_with_samples("Stacks", on_cpu_event, collector)?.requests;
    let hottest = |request: StackRequest| {
        let (stack, _) = request.counts.into_iter().max_by_key(|&(_, count)| count)?;
        Some(stack.into_iter().map(|id| symbols.frame(id).name.clone()).collect())
    };
    let mut stacks = requests.into_iter().map(hottest);
    visit_parts(delays, &mut |part, _| {
        [part.stack, part.waker_stack] =
            wanted(part).map(|key| key.and_then(|_| stacks.next()?).unwrap_or_default());
    });
    Ok(())
}

impl Observer for Collector<'_> {}

impl SampleVisitor for Collector<'_> {
    fn sample(&mut self, sampled: &Sampled) {
        let &Sampled { source, sample, time_ns, .. } = sampled;
        for &index in self.by_tid.get(&(source, sample.origin.task.tid)).into_iter().flatten() {
            let request = &mut self.requests[index];
            let middle_ns = request.span.start.midpoint(request.span.end);
            let is_match = match source {
                Source::OnCpu => request.span.contains(&time_ns),
                _ => (time_ns.saturating_sub(sample.period)..time_ns).contains(&middle_ns),
            };
            if is_match {
                *request.counts.entry(self.symbols.stack(sampled)).or_default() += 1;
            }
        }
    }
}
