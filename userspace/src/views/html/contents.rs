//! Runs all the analyses of the page. They share one pass over the file, while another thread checks the file.

use anyhow::Result;

use super::blame::BlameViews;
use super::heat_map::HeatMap;
use super::timeline::Timelines;
use crate::analysis::explain::{self, Blocks, ExplainedDelay, Query, WorstDelays};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{Latencies, LatencyReport};
use crate::analysis::profiles::ProfileKind;
use crate::analysis::profiles::profile::{Profile, Profiler};
use crate::analysis::requests::{RequestReport, Search};
use crate::programs::symbols::Symbols;
use crate::recording::check;
use crate::text::progress;
use crate::timeline::replay::Replay;
use crate::views::export::options::ExportOptions;

const DELAYS_SHOWN: usize = 10;

/// The most delays that one thread may have in the list, so that it does not take every place. The limit does not apply
/// if the filter names threads.
const DELAYS_OF_ONE_THREAD: usize = 3;

pub struct Contents<'a> {
    pub latency: LatencyReport,
    pub delays: Vec<ExplainedDelay>,
    pub requests: Option<RequestReport>,
    pub blame: BlameViews<'a>,
    pub heat: HeatMap<'a>,
    /// There is a timeline for each of the delays, and then for each of the worst requests.
    pub timelines: Timelines,
    pub profiles: Vec<Profile>,
    pub health: check::Report,
}

impl<'a> Contents<'a> {
    pub fn read(
        options: &'a ExportOptions,
        replay: &Replay,
        symbols: &mut Symbols,
    ) -> Result<Self> {
        let &ExportOptions { file, ref filter, shows_blocks, .. } = options;
        std::thread::scope(|scope| {
            let checking = std::thread::Builder::new()
                .spawn_scoped(scope, || progress::hidden(|| check::check(file)))?;
            let per_thread = (!filter.has_thread_filter()).then_some(DELAYS_OF_ONE_THREAD);
            let blocks = if shows_blocks { Blocks::Stalls } else { Blocks::None };
            let query = Query { filter: filter.clone(), worst: DELAYS_SHOWN, per_thread, blocks };
            let on_cpu_event = options.on_cpu_event()?;
            let kinds = [ProfileKind::Wait, ProfileKind::Cpu, ProfileKind::OffCpu];
            let analyses = (
                Latencies::new(Grouping::Thread, filter.clone(), shows_blocks),
                BlameViews::new(filter, shows_blocks),
                HeatMap::new(filter.clip(file.index.sampled.clone()), filter),
                Profiler::new(&kinds, file, filter, on_cpu_event, symbols),
                WorstDelays::new(&query, replay.coverage),
                (replay.coverage.has_requests || replay.coverage.has_sockets)
                    .then(|| Search::new(filter, DELAYS_SHOWN)),
            );
            let ((latencies, blame, heat, profiler, worst, requests), survey) =
                replay.survey_with_samples("Exporting", on_cpu_event, analyses)?;
            let (profiles, mut requests) =
                (profiler.into_profiles(), requests.map(RequestReport::of_search));
            requests.take_if(|report| !report.has_any && !replay.coverage.has_requests);

            let mut delays = worst.into_delays();
            let first_request = delays.len();
            requests.iter_mut().for_each(|report| delays.append(&mut report.worst));
            explain::complete(&survey, &mut delays, symbols)?;
            let timelines = Timelines::read(&survey, &delays, shows_blocks || requests.is_some())?;
            requests.iter_mut().for_each(|report| report.worst = delays.split_off(first_request));

            let health =
                checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            let latency = latencies.into_report(replay.coverage, file.index.omissions.clone());
            Ok(Self { latency, delays, requests, blame, heat, timelines, profiles, health })
        })
    }
}
