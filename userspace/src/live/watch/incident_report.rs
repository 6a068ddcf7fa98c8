//! Builds the JSON report beside an incident's recording: what triggered the incident, and what `explain --json` says
//! about the recording.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;

use super::triggers::{Alarm, Subject, TRIGGERS};
use crate::analysis::Filter;
use crate::analysis::explain::{self, Blocks, ExplainedDelay, Query, WorstDelays};
use crate::analysis::findings::Finding;
use crate::analysis::report;
use crate::analysis::requests::{Choice, RequestReport, Search};
use crate::programs::binaries::finder;
use crate::programs::symbols::{Detail, Symbols};
use crate::recording::read::SavedFile;
use crate::timeline::replay::Replay;
use crate::timeline::{Cut, LongWait, Request};
use crate::views::json;
use crate::views::json::resource::{Resource, Task};
use crate::views::text::findings;

const DELAYS_EXPLAINED: usize = 5;

/// The value of `incident.recorder`. The incident folder deletes no recording whose report lacks it.
pub const RECORDER: &str = "perfweave watch";

#[derive(Serialize)]
struct Report<'a> {
    incident: Incident,
    /// The finding that raised the incident. For a signal this is the worst delay, or null if there is no delay.
    finding: Option<json::finding::Finding>,
    /// What `report` finds in the recording, for the watched threads.
    findings: Vec<json::finding::Finding>,
    #[serde(flatten)]
    explanation: json::explain::Report<'a>,
}

#[derive(Serialize)]
struct Incident {
    recorder: &'static str,
    trigger: &'static str,
    tid: Option<u32>,
    time: String,
    time_ns: u64,
    start_ns: u64,
    end_ns: u64,
    shortened: bool,
    shed_wakeups: u64,
    lost: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<Resource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holder: Option<Task>,
}

/// The part of the history that an incident's recording has, and how many records are missing from that part.
pub struct SavedPart {
    pub window: Range<u64>,
    pub shed_wakeups: u64,
    pub lost: u64,
}

pub struct Explainer {
    pub cache_root: PathBuf,
    pub blocks: Blocks,
}

impl Explainer {
    /// Reads the saved `recording`. Returns the report's text, and a sentence about the delay that raised the alarm.
    pub fn report(
        &self,
        recording: &Path,
        alarm: &Alarm,
        watched: &Filter,
        part: &SavedPart,
        wall_ns: u64,
    ) -> Result<(String, String)> {
        let stall =
            if let Subject::Stall(_, stall, _) = &alarm.subject { Some(stall) } else { None };
        let incident = Incident {
            recorder: RECORDER,
            trigger: TRIGGERS[alarm.trigger()],
            tid: alarm.subject.thread().map(|thread| thread.tid),
            time: humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(wall_ns))
                .to_string(),
            time_ns: alarm.time_ns,
            start_ns: part.window.start,
            end_ns: part.window.end,
            shortened: part.window != alarm.window,
            shed_wakeups: part.shed_wakeups,
            lost: part.lost,
            resource: stall.and_then(|stall| stall.resource.as_ref()).map(Into::into),
            holder: stall.and_then(|stall| stall.culprit()).map(|holder| (&**holder).into()),
        };
        let search =
            finder::Search { cache_root: Some(self.cache_root.clone()), ..Default::default() };
        let file = SavedFile::open_with(recording, search)?;
        let (replay, omissions) = (Replay::new(&file).with_switches()?, &file.index.omissions);
        let mut symbols = Symbols::new(&file.index.kernel, file.finder.clone(), Detail::Lean);
        let (delays, own, whole) = self.explain(&replay, alarm, watched, &mut symbols)?;
        let finding = finding(&alarm.subject, own.map(|place| &delays[place]));

        let explanation = json::explain::Report {
            incomplete: omissions,
            delays: json::explain::Delays { all: &delays, depth: None },
            cannot_show: replay.coverage.blind_spots(),
            missing_symbols: symbols.missing().files(),
            idle_ns: None,
        };
        let findings = whole.findings.iter().map(|ranked| (&ranked.finding).into()).collect();
        let report =
            Report { incident, finding: finding.as_ref().map(Into::into), findings, explanation };
        let missing =
            omissions.clause().map_or(String::new(), |missing| format!("(incomplete: {missing}) "));
        let summary = finding.map_or("no watched thread waited".to_owned(), |finding| {
            findings::summary(&finding.without_labels())
        });
        Ok((serde_json::to_string_pretty(&report)? + "\n", missing + &summary))
    }

    /// Returns the worst delays in the file, and the index among them of the delay that raised the alarm, if the file
    /// has that delay. For a signal, the index is that of the worst delay. The last value is the report on the whole file.
    fn explain(
        &self,
        replay: &Replay,
        alarm: &Alarm,
        watched: &Filter,
        symbols: &mut Symbols,
    ) -> Result<(Vec<ExplainedDelay>, Option<usize>, report::Report)> {
        // If a wait for a CPU raised the alarm, the report covers only such waits and leaves blocks out.
        let blocks =
            if matches!(alarm.subject, Subject::Wait(_)) { Blocks::None } else { self.blocks };
        let query = |filter, worst| Query { filter, worst, per_thread: None, blocks };
        let (tid, moment_ns) = (alarm.subject.thread().map(|thread| thread.tid), alarm.time_ns - 1);
        let own = Filter {
            tids: Vec::from_iter(tid),
            window: moment_ns..alarm.time_ns,
            ..Filter::default()
        };
        let (of_all, of_own) = (query(watched.clone(), DELAYS_EXPLAINED), query(own, 1));
        let request_id =
            if let Subject::Request(request) = &alarm.subject { Some(request.id) } else { None };
        let everything = Filter::default();
        let searches = (
            WorstDelays::new(&of_all, replay.coverage),
            (tid.is_some() && request_id.is_none())
                .then(|| WorstDelays::new(&of_own, replay.coverage)),
            request_id.map(|id| Search::new(&everything, 1).choosing(Choice::One(id))),
            report::Search::new(watched),
        );
        let ((worst, own_delay, own_request, whole), survey) =
            replay.survey("Searching", searches)?;

        let mut delays = worst.into_delays();
        let place = if let Some(search) = own_request {
            let found = RequestReport::of_search(search).worst;
            let place = (!found.is_empty()).then_some(0);
            delays.splice(..0, found);
            place
        } else if let Some(search) = own_delay {
            let is_own = |delay: &ExplainedDelay| {
                Some(delay.thread.tid) == tid && delay.span.contains(&moment_ns)
            };
            delays.iter().position(is_own).or_else(|| {
                delays.push(search.into_delays().pop()?);
                Some(delays.len() - 1)
            })
        } else {
            (!delays.is_empty()).then_some(0)
        };
        explain::complete(&survey, &mut delays, explain::Reach::EveryPart, symbols)?;
        Ok((delays, place, report::Report::of_search(whole, &survey, symbols)?))
    }
}

/// Returns the finding for the alarm's subject. `saved` is the delay that raised the alarm, as far as the saved file
/// has it. If the file lacks that delay, or the start of a stall, the finding has only what the live model saw.
fn finding(subject: &Subject, saved: Option<&ExplainedDelay>) -> Option<Finding> {
    let seen = match (subject, saved) {
        (Subject::Stall(thread, stall, may_go_on), _)
            if saved.is_none_or(|saved| saved.span.start > stall.span.start) =>
        {
            ExplainedDelay {
                cut: may_go_on.then_some(Cut::Present),
                ..ExplainedDelay::of_block(thread, stall)
            }
        }
        (Subject::Wait(LongWait { thread, wait, .. }), None) => ExplainedDelay {
            began_earlier: true,
            ..ExplainedDelay::unsplit(thread.clone(), wait.clone(), explain::Subject::Wait)
        },
        (Subject::Request(request), None) => ExplainedDelay::of_request(Request::clone(request)),
        _ => return saved.map(Finding::of_delay),
    };
    Some(Finding::of_delay(&seen))
}
