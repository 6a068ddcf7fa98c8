//! The HTML report, which is a single file. This module gathers what the report shows as JSON of bounded size, and the
//! scripts in `page/` draw it. `page/types.js` describes that JSON to them.

mod blame;
mod contents;
mod examples;
mod findings;
mod flame;
mod heat_map;
mod lanes;
mod names;
mod placement;
mod requests;
mod resources;
mod subject;
mod threads;
mod track;
mod waterfall;

use std::io::Write;

use anyhow::Result;
use contents::Contents;
use names::Names;
use serde::Serialize;

use super::export::options::ExportOptions;
use crate::programs::symbols::Symbols;
use crate::timeline::replay::Replay;

const PAGE: &str = include_str!("page/report.html");
const STYLE: &str = concat!(include_str!("page/report.css"), include_str!("page/pictures.css"));
/// The scripts share one scope, and each uses only those before it.
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/address.js"),
    include_str!("page/canvas.js"),
    include_str!("page/targets.js"),
    include_str!("page/table.js"),
    include_str!("page/track.js"),
    include_str!("page/timeline.js"),
    include_str!("page/waterfall.js"),
    include_str!("page/examples.js"),
    include_str!("page/threads.js"),
    include_str!("page/heat.js"),
    include_str!("page/blame.js"),
    include_str!("page/flame.js"),
    include_str!("page/report.js"),
);

/// All that the page's scripts are given.
#[derive(Serialize)]
struct PageData<'a> {
    #[serde(flatten)]
    opening: findings::OpeningData,
    subject: subject::SubjectData,
    /// What the recording cannot show, and how to record it.
    not_shown: &'a [String],
    examples: Vec<examples::ExampleData>,
    requests: Option<requests::RequestData>,
    heat: Vec<heat_map::HeatMapData>,
    names: Names,
    blame: blame::BlameData,
    resources: Vec<resources::ResourceData>,
    threads: threads::ThreadsData,
    flames: Vec<flame::FlameData>,
    health: HealthData,
}

#[derive(Serialize)]
struct HealthData {
    samples: u64,
    lost: u64,
    unnamed_samples: u64,
    unmapped_samples: u64,
    notes: Vec<String>,
}

pub fn write(
    options: &ExportOptions,
    replay: &Replay,
    symbols: &mut Symbols,
    out: &mut impl Write,
) -> Result<()> {
    let Contents {
        survey,
        counts_stalls,
        report,
        latency,
        worst,
        requests,
        blame,
        heat,
        profiles,
        health,
    } = Contents::read(options, replay, symbols)?;
    let (span, mut names) = (subject::span(options, &latency.extent), Names::new());
    let shown =
        examples::distinct(findings::shown(&report).iter().map(|it| &it.example).chain(&worst));
    let problems = health.findings.iter().map(|finding| finding.message.clone());
    let data = PageData {
        opening: findings::describe(&report, replay.coverage, subject::input(options)),
        subject: subject::describe(options, &latency.extent, health.incomplete.sentence()),
        not_shown: options.closing_notes,
        examples: examples::read(&survey, &shown, span.start, &mut names)?,
        requests: requests
            .map(|report| requests::describe(&report, replay.follows_sockets, &shown)),
        heat: heat.finish(&span, &shown, &mut names),
        names,
        blame: blame.finish(replay.coverage),
        resources: resources::describe(&latency, &options.filter),
        threads: threads::describe(&latency, counts_stalls),
        flames: profiles.iter().filter_map(|profile| flame::tree(profile, symbols)).collect(),
        health: HealthData {
            samples: health.samples,
            lost: health.lost,
            unnamed_samples: health.unnamed_samples,
            unmapped_samples: health.unmapped_samples,
            notes: problems.chain(symbols.missing().notes()).collect(),
        },
    };
    // Inside a script element, a `<` could end the element or open a comment.
    let data = serde_json::to_string(&data)?.replace('<', r"\u003c");
    let page = PAGE.replace("/* style */", STYLE).replace("/* script */", SCRIPT);
    Ok(out.write_all(page.replacen("/* data */", &data, 1).as_bytes())?)
}
