//! The JSON beside an incident's recording: what triggered it, and `explain --json` of it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;

use super::triggers::{Alarm, Subject, TRIGGERS};
use crate::analysis::Filter;
use crate::analysis::explain::{Blocks, ExplainedDelay, Explanation, Query};
use crate::analysis::requests::RequestReport;
use crate::code::binaries::finder::Search;
use crate::code::symbols::{Detail, Symbols};
use crate::recording::read::SavedFile;
use crate::text::duration;
use crate::timeline::replay::Replay;
use crate::timeline::{Cause, LongWait, describe};
use crate::views::json::explain as json;
use crate::views::json::resource::{Resource, Task};
use crate::views::text::delay as text;

const DELAYS_EXPLAINED: usize = 5;

/// `IncidentFolder` recognises our incidents by how this begins, so its first keys must stay first.
#[derive(Serialize)]
struct Report<'a> {
    incident: Incident,
    #[serde(flatten)]
    explanation: json::Report<'a>,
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

/// How much of the history a recording has.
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
    /// The report's text, and the alarm's own delay in a sentence.
    pub fn report(
        &self,
        recording: &Path,
        alarm: &Alarm,
        watched: &Filter,
        part: &SavedPart,
        wall_ns: u64,
    ) -> Result<(String, String)> {
        let stall = if let Subject::Stall(_, stall) = &alarm.subject { Some(stall) } else { None };
        let incident = Incident {
            recorder: "perfweave watch",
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
        let search = Search { cache_root: Some(self.cache_root.clone()), ..Search::default() };
        self.explain(&SavedFile::open_with(recording, search)?, incident, alarm, watched)
    }

    fn explain(
        &self,
        file: &SavedFile,
        incident: Incident,
        alarm: &Alarm,
        watched: &Filter,
    ) -> Result<(String, String)> {
        let replay = Replay::new(file).with_switches()?;
        let mut symbols = Symbols::new(&file.index.kernel, file.finder.clone(), Detail::Lean);
        // The report of a wait for a CPU is about such waits.
        let blocks =
            if matches!(alarm.subject, Subject::Wait(_)) { Blocks::None } else { self.blocks };
        let mut worst = |filter, worst| {
            let query = Query { filter, worst, per_thread: None, blocks };
            Explanation::read(&replay, &query, &mut symbols).map(|explanation| explanation.delays)
        };
        let mut delays = worst(watched.clone(), DELAYS_EXPLAINED)?;
        let mut own = 0;
        let moment = alarm.time_ns - 1..alarm.time_ns;
        if let Subject::Request(request) = &alarm.subject {
            let filter = Filter {
                tids: vec![request.first_thread().tid],
                window: moment,
                ..Filter::default()
            };
            let found = RequestReport::new(&replay, &filter, 1, &mut symbols)?.worst;
            own = if found.is_empty() { delays.len() } else { 0 };
            delays.splice(..0, found);
        } else if let Some(thread) = alarm.subject.thread() {
            let is_own = |delay: &ExplainedDelay| {
                delay.thread.tid == thread.tid && delay.span.contains(&moment.start)
            };
            own = delays.iter().position(is_own).unwrap_or(delays.len());
            if own == delays.len() {
                delays.extend(worst(
                    Filter { tids: vec![thread.tid], window: moment, ..Filter::default() },
                    1,
                )?);
            }
        }
        let cause = match (delays.get(own), &alarm.subject) {
            // The recording may have only a part of it.
            (_, Subject::Stall(thread, stall)) => format!(
                "{} stalled {}{}, {}",
                describe::thread(thread),
                duration(stall.span.end - stall.span.start),
                if matches!(stall.cause, Cause::Unknown | Cause::Sleep) { " or more" } else { "" },
                text::block_in_a_clause(stall, thread)
            ),
            (Some(delay), _) => text::sentence(delay),
            (None, Subject::Wait(LongWait { thread, .. })) => {
                format!(
                    "{} waited too long, and what is saved does not show why",
                    describe::thread(thread)
                )
            }
            (None, Subject::Request(request)) => format!(
                "{} took {} or more, and what is saved does not show why",
                describe::thread(request.first_thread()),
                duration(request.duration_ns())
            ),
            (None, Subject::Signal) => "no watched thread waited".to_owned(),
        };
        let omissions = &file.index.omissions;
        let cause = omissions
            .clause()
            .map_or(cause.clone(), |missing| format!("(incomplete: {missing}) {cause}"));
        let explanation = json::Report {
            incomplete: omissions,
            delays: json::Delays { all: &delays, depth: None },
            cannot_show: replay.coverage.blind_spots(),
            missing_symbols: symbols.missing().files(),
            idle_ns: None,
        };
        Ok((serde_json::to_string_pretty(&Report { incident, explanation })? + "\n", cause))
    }
}
