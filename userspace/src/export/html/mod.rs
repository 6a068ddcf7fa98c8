//! A report in one file. This gathers what it shows, as JSON of bounded size; the page draws it.

mod findings;
mod flame;
mod heat_map;
mod timeline;

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::Request;
use super::profile::{Kind, Profiler};
use crate::event::Event;
use crate::format::features::{self, id};
use crate::format::side_band::Comm;
use crate::report::explain::{Explained, Query, explain, text};
use crate::report::latency::{Grouping, Latencies, Row};
use crate::report::{blind_spots, describe};
use crate::saved::check::check;
use crate::saved::decoders::Coverage;
use crate::saved::replay::Replay;
use crate::saved::samples::{SampleVisitor, Sampled};
use crate::sched::{Interval, Observer, Thread};
use crate::symbols::Symbols;
use crate::text::Printable;
use heat_map::HeatMap;
use timeline::Timelines;

const PAGE: &str = include_str!("page/report.html");
const STYLE: &str = include_str!("page/report.css");
const SCRIPTS: [&str; 5] = [
    include_str!("page/common.js"),
    include_str!("page/heat.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/report.js"),
];
const DELAYS_SHOWN: usize = 10;
/// So that one thread does not take every place.
const DELAYS_OF_ONE_THREAD: usize = 3;
const THREADS_SHOWN: usize = 1000;
/// Of a function's or a cause's name, in characters.
const TEXT_LIMIT: usize = 160;

struct PageViews<'a> {
    latencies: Latencies,
    heat: HeatMap<'a>,
    timelines: Timelines,
    profiler: Profiler<'a>,
}

pub fn write(
    request: &Request,
    replay: &Replay,
    symbols: &mut Symbols,
    out: &mut impl Write,
) -> Result<()> {
    let (file, filter) = (request.file, &request.filter);
    let on_cpu_event = request.on_cpu_event()?;
    let per_thread = (!filter.names_threads()).then_some(DELAYS_OF_ONE_THREAD);
    let query =
        Query { filter: filter.clone(), worst: DELAYS_SHOWN, per_thread, includes_blocks: false };
    let delays = explain(replay, &query, symbols)?;
    let span = filter.clip(file.index.sampled.clone());
    let views = PageViews {
        latencies: Latencies::new(Grouping::Thread, filter.clone()),
        heat: HeatMap::new(span.clone(), filter),
        timelines: Timelines::around(&delays, &file.index),
        profiler: Profiler::new(
            &[Kind::Wait, Kind::Cpu, Kind::OffCpu],
            request,
            on_cpu_event,
            symbols,
        ),
    };
    let PageViews { latencies, heat, timelines, profiler } =
        replay.play_with_samples("Exporting", on_cpu_event, views)?;
    let (rows, profiles, health) = (latencies.into_rows(), profiler.into_profiles(), check(file)?);

    let feature = |id| features::string(&file.index.contents.features, id).map(shortened);
    let (names, timelines) = timelines.finish();
    let delay = |(delay, timeline)| describe_delay(delay, timeline, span.start, replay.coverage);
    let data = json!({
        "file": file.path.file_name().map(|name| shortened(name.as_encoded_bytes())),
        "host": feature(id::HOSTNAME).filter(|host| host != "(none)"),
        "kernel": feature(id::OS_RELEASE),
        "cpus": file.index.sampled_cpus.len(),
        "start": describe::timestamp(span.start),
        "duration_ns": span.end - span.start,
        "findings": findings::in_words(&rows, &delays, &health, replay.coverage),
        "causes": findings::causes(&rows),
        "heat": heat.finish(),
        "delays": delays.iter().zip(timelines).map(delay).collect::<Vec<_>>(),
        "names": names,
        "threads": rows.iter().take(THREADS_SHOWN).map(describe_thread).collect::<Vec<_>>(),
        "thread_count": rows.len(),
        "flames": profiles.iter().filter_map(|profile| flame::tree(profile, symbols)).collect::<Vec<_>>(),
        "health": {
            "samples": health.samples,
            "lost": health.lost,
            "unnamed_samples": health.unnamed_samples,
            "unmapped_samples": health.unmapped_samples,
            "findings": health.findings.iter().map(|finding| &finding.message).collect::<Vec<_>>(),
            "cannot_show": blind_spots(replay.coverage),
        },
    });
    // Inside a script element, a `<` could end it or open a comment.
    let data = data.to_string().replace('<', r"\u003c");
    let page = PAGE.replace("/* style */", STYLE).replace("/* script */", &SCRIPTS.concat());
    Ok(out.write_all(page.replacen("/* data */", &data, 1).as_bytes())?)
}

fn shortened(text: &[u8]) -> String {
    console::truncate_str(&Printable(text).to_string(), TEXT_LIMIT, "…").into_owned()
}

fn describe_delay(delay: &Explained, timeline: Value, origin_ns: u64, coverage: Coverage) -> Value {
    let lines = text::lines(delay, coverage);
    json!({
        "thread": describe::thread(&delay.thread),
        "at_ns": delay.span.start.saturating_sub(origin_ns),
        "duration_ns": delay.duration_ns(),
        "lines": lines.iter().map(|line| console::truncate_str(line, 4 * TEXT_LIMIT, "…")).collect::<Vec<_>>(),
        "timeline": timeline,
    })
}

fn describe_thread(row: &Row) -> Value {
    json!({
        "name": describe::thread(&row.thread),
        "run_ns": row.run_ns,
        "wait_ns": row.wait_ns,
        "switches": row.switches,
        "p50_ns": row.waits.percentile_ns(50),
        "p99_ns": row.waits.percentile_ns(99),
        "max_ns": row.waits.max_ns,
        "cause": shortened(describe::main_cause(row, Grouping::Thread).as_bytes()),
    })
}

impl Observer for PageViews<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        self.latencies.interval(interval);
        self.heat.add(interval);
        self.timelines.add(interval);
        self.profiler.interval(interval);
    }

    #[inline]
    fn event(&mut self, event: &Event, comms: [Option<Comm>; 2]) {
        self.heat.note_gap(event);
        self.profiler.event(event, comms);
    }

    #[inline]
    fn switch_in(&mut self, thread: &Arc<Thread>, cpu: u32, time_ns: u64, wait_ns: Option<u64>) {
        self.latencies.switch_in(thread, cpu, time_ns, wait_ns);
    }
}

impl SampleVisitor for PageViews<'_> {
    fn sample(&mut self, sampled: &Sampled) {
        self.profiler.sample(sampled);
    }
}
