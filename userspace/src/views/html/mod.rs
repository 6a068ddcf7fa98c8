//! The HTML report, which is a single file. This module gathers what the report shows as JSON of bounded size, and the
//! scripts in `page/` draw it.

mod blame;
mod contents;
mod findings;
mod flame;
mod heat_map;
mod resources;
mod timeline;

use std::io::Write;

use anyhow::Result;
use blame::BlameData;
use contents::Contents;
use heat_map::HeatMapData;
use serde::Serialize;
use timeline::TimelineData;

use super::export::options::ExportOptions;
use super::text::{delay_tree as text, rows};
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::groups::Grouping;
use crate::analysis::latency::Row;
use crate::events::perf_data::features;
use crate::events::perf_data::features::id;
use crate::programs::symbols::Symbols;
use crate::recording::read::Coverage;
use crate::text::shortened;
use crate::timeline::replay::Replay;
use crate::timeline::{CauseName, describe};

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
    /// The names that the timelines' slices refer to by index.
    names: Vec<String>,
    threads: Vec<ThreadData>,
    thread_count: usize,
    /// The table of stalls, which is present only under `--blocked`.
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

pub fn write(
    options: &ExportOptions,
    replay: &Replay,
    symbols: &mut Symbols,
    out: &mut impl Write,
) -> Result<()> {
    let (file, span) = (options.file, options.filter.clip(options.file.index.sampled.clone()));
    let contents = Contents::read(options, replay, symbols)?;
    let findings = findings::in_words(&contents, replay.coverage);
    let Contents { latency, delays, requests, blame, heat, timelines, profiles, health } = contents;
    let rows = &latency.rows;
    let worst_requests = requests.as_ref().map_or(&[][..], |report| &report.worst);

    let feature = |id| features::string(&file.index.contents.features, id).map(shortened);
    let (names, mut timelines) = timelines.finish();
    let of_requests = timelines.split_off(delays.len());
    let delay = |(delay, timeline)| describe_delay(delay, timeline, span.start, replay.coverage);
    let problems = health.findings.iter().map(|finding| finding.message.clone());
    let data = PageData {
        file: file.path.file_name().map(|name| shortened(name.as_encoded_bytes())),
        host: feature(id::HOSTNAME).filter(|host| host != "(none)"),
        kernel: feature(id::OS_RELEASE),
        cpus: file.index.sampled_cpus.len(),
        start: describe::timestamp(span.start),
        duration_ns: span.end - span.start,
        findings,
        causes: findings::causes(rows),
        blame: blame.finish(replay.coverage),
        heat: heat.finish(),
        delays: delays.iter().zip(timelines).map(delay).collect(),
        requests: requests.as_ref().map(|report| RequestData {
            summary: crate::views::text::requests::summary(report, replay.follows_sockets),
            worst: worst_requests.iter().zip(of_requests).map(delay).collect(),
        }),
        names,
        threads: rows.iter().take(THREADS_SHOWN).map(describe_thread).collect(),
        thread_count: rows.len(),
        stalls: resources::describe(&latency),
        flames: profiles.iter().filter_map(|profile| flame::tree(profile, symbols)).collect(),
        health: HealthData {
            samples: health.samples,
            lost: health.lost,
            unnamed_samples: health.unnamed_samples,
            unmapped_samples: health.unmapped_samples,
            findings: problems
                .chain(symbols.missing().notes())
                .chain(options.closing_notes.to_vec())
                .collect(),
        },
    };
    // Inside a script element, a `<` could end the element or open a comment.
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
