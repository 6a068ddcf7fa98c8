//! Finds the samples that show what each part's task was doing.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Detail, Explained, Part, visit_parts};
use crate::event::{Body, Event};
use crate::format::attr::{Attr, OFF_CPU_NAME, kind};
use crate::format::record;
use crate::format::sample::{Mode, Sample};
use crate::saved::SavedFile;
use crate::saved::scheduler_events::{find_event, formats_by_event};
use crate::symbols::Symbols;
use crate::weave::Sink;
use crate::weave::deferred::Joiner;
use crate::weave::mend::Mender;
use crate::weave::tasks::TaskTable;

/// Frames of the tracing itself, and of the scheduler, which every such stack begins with.
const UNINFORMATIVE: [&str; 9] = [
    "bpf_",
    "__bpf_",
    "__traceiter_",
    "perf_trace_",
    "__schedule",
    "schedule",
    "io_schedule",
    "try_to_wake_up",
    "[kernel]",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    OnCpu,
    Block,
    Waker,
}

struct Wish {
    span: Range<u64>,
    counts: BTreeMap<Vec<String>, u64>,
}

struct Collector<'a> {
    attrs: Vec<Attr>,
    sources: Vec<Option<Source>>,
    wishes: Vec<Wish>,
    by_tid: FxHashMap<(Source, u32), Vec<usize>>,
    symbols: &'a mut Symbols,
}

/// Whose samples, from which source, would fill the part's `stack` and its `waker_stack`.
fn wanted(part: &Part) -> [Option<(Source, u32)>; 2] {
    match &part.detail {
        Detail::Blocked { waker } => [
            Some((Source::Block, part.owner.tid)),
            waker.as_ref().map(|waker| (Source::Waker, waker.tid)),
        ],
        _ => [part.thread().map(|thread| (Source::OnCpu, thread.tid)), None],
    }
}

pub fn attach(file: &SavedFile, delays: &mut [Explained], symbols: &mut Symbols) -> Result<()> {
    let (contents, attrs) = (&file.survey.contents, file.survey.attrs());
    let waker_event =
        find_event(&formats_by_event(contents), "perfweave:waker").map(|(event, _)| event);
    let sources = (0..).zip(&contents.events).map(|(index, event)| match event.attr.kind {
        kind::TRACEPOINT => (Some(index) == waker_event).then_some(Source::Waker),
        _ if event.name == OFF_CPU_NAME.as_bytes() => Some(Source::Block),
        _ => Some(Source::OnCpu),
    });
    let (wishes, by_tid) = Default::default();
    let mut collector =
        Collector { attrs: attrs.clone(), sources: sources.collect(), wishes, by_tid, symbols };
    visit_parts(delays, &mut |part, _| {
        for key in wanted(part).into_iter().flatten() {
            collector.by_tid.entry(key).or_default().push(collector.wishes.len());
            collector.wishes.push(Wish { span: part.span.clone(), counts: BTreeMap::new() });
        }
    });
    if collector.wishes.is_empty() || collector.sources.iter().all(Option::is_none) {
        return Ok(());
    }

    let mut mender = Mender::for_saved_file(attrs.clone(), (), Joiner::new(attrs, collector));
    let mut events = file.sorted(Some("Stacks"))?;
    while let Some(event) = events.next_event()? {
        let is_needed = matches!(&event.body, Body::Record(found) if found.kind() != record::kind::SAMPLE || mender.sink.sink.sources[found.event as usize].is_some());
        if is_needed {
            mender.push(event);
        }
    }
    let (_, tasks, mut joiner) = mender.finish();
    joiner.finish(&tasks);

    let hottest = |wish: Wish| {
        wish.counts.into_iter().max_by_key(|&(_, count)| count).map(|(stack, _)| stack)
    };
    let mut stacks = joiner.sink.wishes.into_iter().map(hottest);
    visit_parts(delays, &mut |part, _| {
        [part.stack, part.waker_stack] =
            wanted(part).map(|key| key.and_then(|_| stacks.next()?).unwrap_or_default());
    });
    Ok(())
}

impl Collector<'_> {
    fn collect(&mut self, event: &Event, tasks: &TaskTable) -> Option<()> {
        let Body::Record(record) = &event.body else { return None };
        let source = self.sources[record.event as usize]
            .filter(|_| record.kind() == record::kind::SAMPLE)?;
        let sample = Sample::parse(&record.bytes, &self.attrs[record.event as usize])?;
        let (task, time_ns) = (sample.origin.task, event.time_ns);
        for &index in self.by_tid.get(&(source, task.tid))? {
            let wish = &mut self.wishes[index];
            let middle_ns = wish.span.start.midpoint(wish.span.end);
            let is_match = match source {
                Source::OnCpu => wish.span.contains(&time_ns),
                // The period is the length of the block, which the sample follows.
                _ => (time_ns.saturating_sub(sample.period)..time_ns).contains(&middle_ns),
            };
            if !is_match {
                continue;
            }
            let own = sample.ip.filter(|_| sample.chain.0.is_empty()).map(|ip| (sample.mode, ip));
            let maps = tasks.process(task.pid).map(|process| &process.maps);
            let names = own.into_iter().chain(sample.chain.frames(sample.mode)).enumerate().map(
                |(depth, (mode, address))| {
                    // A return address may already be the next function's.
                    let address = address.saturating_sub((depth > 0).into());
                    match mode {
                        Mode::User => self.symbols.user(
                            task.pid,
                            maps.and_then(|maps| maps.find(address)),
                            address,
                        ),
                        _ => self.symbols.kernel(address),
                    }
                },
            );
            let is_noise = |name: &String| {
                source != Source::OnCpu && UNINFORMATIVE.iter().any(|start| name.starts_with(start))
            };
            let mut stack: Vec<_> = names.skip_while(is_noise).collect();
            // Code without frame pointers ends a chain with junk.
            while stack.len() > 1 && stack.pop_if(|name| name == "[unknown]").is_some() {}
            *wish.counts.entry(stack).or_default() += 1;
        }
        Some(())
    }
}

impl Sink for Collector<'_> {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        self.collect(&event, tasks);
    }
}
