//! A report in one file. This gathers what it shows, as JSON of bounded size; the page draws it.

mod blame;
mod findings;
mod flame;
mod heat_map;
mod resources;
mod timeline;

use std::io::Write;

use anyhow::Result;
use blame::{BlameData, BlameViews};
use heat_map::{HeatMap, HeatMapData};
use serde::Serialize;
use timeline::{TimelineData, Timelines};

use super::export::options::ExportOptions;
use super::text::explain as text;
use crate::analysis::explain::{Blocks, ExplainedDelay, Query, explain};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{Latencies, Row};
use crate::analysis::profiles::ProfileKind;
use crate::analysis::profiles::profile::Profiler;
use crate::analysis::requests::RequestReport;
use crate::code::symbols::Symbols;
use crate::events::perf_data::features;
use crate::events::perf_data::features::id;
use crate::recording::check::check;
use crate::recording::read::Coverage;
use crate::text::shortened;
use crate::timeline::replay::Replay;
use crate::timeline::{CauseName, Observer, ObserverSet, describe};
use crate::views::text::rows;

const PAGE: &str = include_str!("page/report.html");
const STYLE: &str = include_str!("page/report.css");
const SCRIPTS: [&str; 6] = [
    include_str!("page/common.js"),
    include_str!("page/blame.js"),
    include_str!("page/heat.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/report.js"),
];
const DELAYS_SHOWN: usize = 10;
/// So that one thread does not take every place.
const DELAYS_OF_ONE_THREAD: usize = 3;
const THREADS_SHOWN: usize = 1000;
const LINE_CHARACTERS_LIMIT: usize = 640;
const STACK_COLUMNS: usize = 120;

/// All that the page's scripts are given.
#[derive(Serialize)]
struct PageData {
    file: Option<String>,
    host: Option<String>,
    kernel: Option<String>,
    cpus: usize,
    start: String,
    duration_ns: u64,
    findings: Vec<String>,
    causes: Vec<(CauseName, u64)>,
    blame: BlameData,
    heat: Option<HeatMapData>,
    delays: Vec<DelayData>,
    requests: Option<RequestData>,
    /// Of the timelines' slices.
    names: Vec<String>,
    threads: Vec<ThreadData>,
    thread_count: usize,
    /// Under `--blocked`.
    stalls: Option<resources::StallData>,
    flames: Vec<flame::FlameData>,
    health: HealthData,
}

#[derive(Serialize)]
struct RequestData {
    summary: Vec<String>,
    worst: Vec<DelayData>,
}

#[derive(Serialize)]
struct DelayData {
    thread: String,
    at_ns: u64,
    duration_ns: u64,
    lines: Vec<String>,
    timeline: TimelineData,
}

#[derive(Serialize)]
struct ThreadData {
    name: String,
    run_ns: u64,
    wait_ns: u64,
    switches: u64,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    cause: String,
}

#[derive(Serialize)]
struct HealthData {
    samples: u64,
    lost: u64,
    unnamed_samples: u64,
    unmapped_samples: u64,
    findings: Vec<String>,
}

struct PageViews<'a> {
    latencies: Latencies,
    blame: BlameViews<'a>,
    heat: HeatMap<'a>,
    timelines: Timelines,
    profiler: Profiler<'a>,
}

pub fn write(
    options: &ExportOptions,
    replay: &Replay,
    symbols: &mut Symbols,
    out: &mut impl Write,
) -> Result<()> {
    let (file, filter) = (options.file, &options.filter);
    let on_cpu_event = options.on_cpu_event()?;
    let per_thread = (!filter.has_thread_filter()).then_some(DELAYS_OF_ONE_THREAD);
    let blocks = if options.shows_blocks { Blocks::Stalls } else { Blocks::None };
    let query = Query { filter: filter.clone(), worst: DELAYS_SHOWN, per_thread, blocks };
    let delays = explain(replay, &query, symbols)?;
    let requests = replay
        .coverage
        .has_requests
        .then(|| RequestReport::new(replay, filter, DELAYS_SHOWN, symbols))
        .transpose()?;
    let worst_requests = requests.as_ref().map_or(&[][..], |report| &report.worst);
    let span = filter.clip(file.index.sampled.clone());
    let views = PageViews {
        latencies: Latencies::new(Grouping::Thread, filter.clone(), options.shows_blocks),
        blame: BlameViews::new(filter, options.shows_blocks),
        heat: HeatMap::new(span.clone(), filter),
        timelines: Timelines::around(
            delays.iter().chain(worst_requests),
            &file.index,
            options.shows_blocks || requests.is_some(),
        ),
        profiler: Profiler::new(
            &[ProfileKind::Wait, ProfileKind::Cpu, ProfileKind::OffCpu],
            options,
            on_cpu_event,
            symbols,
        ),
    };
    let PageViews { mut latencies, blame, heat, timelines, profiler } =
        replay.play_with_samples("Exporting", on_cpu_event, views)?;
    let resources = latencies.take_resources();
    let (rows, profiles, health) = (latencies.into_rows(), profiler.into_profiles(), check(file)?);

    let feature = |id| features::string(&file.index.contents.features, id).map(shortened);
    let (names, mut timelines) = timelines.finish();
    let of_requests = timelines.split_off(delays.len());
    let delay = |(delay, timeline)| describe_delay(delay, timeline, span.start, replay.coverage);
    let findings = health.findings.iter().map(|finding| finding.message.clone());
    let data = PageData {
        file: file.path.file_name().map(|name| shortened(name.as_encoded_bytes())),
        host: feature(id::HOSTNAME).filter(|host| host != "(none)"),
        kernel: feature(id::OS_RELEASE),
        cpus: file.index.sampled_cpus.len(),
        start: describe::timestamp(span.start),
        duration_ns: span.end - span.start,
        findings: findings::in_words(
            &rows,
            &delays,
            worst_requests.first(),
            &health,
            replay.coverage,
        ),
        causes: findings::causes(&rows),
        blame: blame.finish(replay.coverage),
        heat: heat.finish(),
        delays: delays.iter().zip(timelines).map(delay).collect(),
        requests: requests.as_ref().map(|report| RequestData {
            summary: crate::views::text::requests::summary(report),
            worst: worst_requests.iter().zip(of_requests).map(delay).collect(),
        }),
        names,
        threads: rows.iter().take(THREADS_SHOWN).map(describe_thread).collect(),
        thread_count: rows.len(),
        stalls: resources.map(|resources| resources::describe(&resources, &rows, replay.coverage)),
        flames: profiles.iter().filter_map(|profile| flame::tree(profile, symbols)).collect(),
        health: HealthData {
            samples: health.samples,
            lost: health.lost,
            unnamed_samples: health.unnamed_samples,
            unmapped_samples: health.unmapped_samples,
            findings: findings
                .chain(symbols.missing().notes())
                .chain(options.closing_notes.to_vec())
                .collect(),
        },
    };
    // Inside a script element, a `<` could end it or open a comment.
    let data = serde_json::to_string(&data)?.replace('<', r"\u003c");
    let page = PAGE.replace("/* style */", STYLE).replace("/* script */", &SCRIPTS.concat());
    Ok(out.write_all(page.replacen("/* data */", &data, 1).as_bytes())?)
}

fn describe_delay(
    delay: &ExplainedDelay,
    timeline: TimelineData,
    origin_ns: u64,
    coverage: Coverage,
) -> DelayData {
    let lines =
        text::lines(delay, coverage, text::Style { depth: None, columns: Some(STACK_COLUMNS) });
    DelayData {
        thread: describe::thread(&delay.thread),
        at_ns: delay.span.start.saturating_sub(origin_ns),
        duration_ns: delay.duration_ns(),
        lines: lines
            .iter()
            .map(|line| console::truncate_str(line, LINE_CHARACTERS_LIMIT, "…").into())
            .collect(),
        timeline,
    }
}

fn describe_thread(row: &Row) -> ThreadData {
    ThreadData {
        name: shortened(rows::group_in_full(Grouping::Thread, &row.thread, 0).as_bytes()),
        run_ns: row.run_ns,
        wait_ns: row.wait_ns,
        switches: row.switches,
        p50_ns: row.waits.percentile_ns(50),
        p99_ns: row.waits.percentile_ns(99),
        max_ns: row.waits.max_ns,
        cause: shortened(rows::main_cause(row, Grouping::Thread).as_bytes()),
    }
}

impl ObserverSet for PageViews<'_> {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        visit(&mut self.latencies);
        visit(&mut self.blame);
        visit(&mut self.heat);
        visit(&mut self.timelines);
        visit(&mut self.profiler);
    }
}
