//! Runs all the analyses of the page. They share one pass over the file, while another thread checks the file.

use anyhow::Result;

use super::blame::BlameViews;
use super::heat_map::HeatMaps;
use super::{examples, subject};
use crate::analysis::Filter;
use crate::analysis::explain::{self, Blocks, ExplainedDelay, Query, Subject, WorstDelays};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{Latencies, LatencyReport};
use crate::analysis::profiles::ProfileKind;
use crate::analysis::profiles::profile::{Profile, Profiler};
use crate::analysis::report::{self, Report};
use crate::analysis::requests::slowest_by_label::SlowestByLabel;
use crate::analysis::requests::{RequestReport, Search};
use crate::programs::symbols::Symbols;
use crate::recording::check;
use crate::text::progress;
use crate::timeline::replay::{Replay, Survey};
use crate::views::export::options::ExportOptions;

/// How many of the worst delays have a waterfall. The worst waits for a CPU have one even if stalls outrank them.
const DELAYS_SHOWN: usize = 10;
const WAITS_SHOWN: usize = 4;
/// The most delays that one thread may have in a list, so that it does not take every place. The limit does not apply
/// if the filter names threads.
const DELAYS_OF_ONE_THREAD: usize = 3;
/// The most blocks that are shown though they may have been idle, unless the filter names threads.
const UNDECIDED_SHOWN: usize = 2;
/// This many more delays are found than are shown, to replace those that are left out.
const SPARE_DELAYS: usize = 12;
/// The slowest requests have a waterfall, and so does the slowest of each of the slowest labels.
const REQUESTS_SHOWN: usize = 8;
const LABELS_SHOWN: usize = 8;

pub struct Contents<'a> {
    pub survey: Survey<'a>,
    pub counts_stalls: bool,
    pub report: Report,
    pub latency: LatencyReport,
    /// The worst requests, stalls and waits.
    pub worst: Vec<ExplainedDelay>,
    pub requests: Option<RequestReport>,
    pub blame: BlameViews<'a>,
    pub heat: HeatMaps<'a>,
    pub profiles: Vec<Profile>,
    pub health: check::Report,
}

/// Leaves out the recorder's own delays and most blocks that may have been idle, unless the filter names threads.
fn worth_showing(delays: WorstDelays, filter: &Filter) -> impl Iterator<Item = ExplainedDelay> {
    let mut places = 0..UNDECIDED_SHOWN;
    let asked =
        delays.into_delays().into_iter().filter(|delay| !filter.is_unasked_recorder(&delay.thread));
    asked.filter(move |delay| {
        delay.subject != Subject::Undecided || filter.has_thread_filter() || places.next().is_some()
    })
}

impl<'a> Contents<'a> {
    pub fn read(
        options: &'a ExportOptions,
        replay: &Replay<'a>,
        symbols: &mut Symbols,
    ) -> Result<Self> {
        let (&ExportOptions { file, ref filter, .. }, coverage) = (options, replay.coverage);
        // Without the kinds of blocks, every idle thread would count as stalled, so the user must ask for that.
        let counts_stalls = coverage.has_block_kinds || options.shows_blocks;
        let per_thread = (!filter.has_thread_filter()).then_some(DELAYS_OF_ONE_THREAD);
        let query = |worst, blocks| Query { filter: filter.clone(), worst, per_thread, blocks };
        let lists: &[_] = match counts_stalls {
            true => &[(DELAYS_SHOWN, Blocks::Stalls), (WAITS_SHOWN, Blocks::None)],
            false => &[(DELAYS_SHOWN, Blocks::None)],
        };
        let queries = Vec::from_iter(
            lists.iter().map(|&(shown, blocks)| query(shown + SPARE_DELAYS, blocks)),
        );
        let on_cpu_event = options.on_cpu_event()?;
        std::thread::scope(|scope| {
            let checking = std::thread::Builder::new()
                .spawn_scoped(scope, || progress::hidden(|| check::check(file)))?;
            let kinds = [ProfileKind::Cpu, ProfileKind::OffCpu, ProfileKind::Wait];
            let analyses = (
                Latencies::new(Grouping::Thread, filter.clone(), counts_stalls),
                BlameViews::new(filter, counts_stalls),
                HeatMaps::new(filter.clip(subject::recorded(&file.index)), filter, counts_stalls),
                Profiler::new(&kinds, file, filter, on_cpu_event, symbols),
                Vec::from_iter(queries.iter().map(|query| WorstDelays::new(query, coverage))),
                (
                    (coverage.has_requests || coverage.has_sockets)
                        .then(|| Search::new(filter, REQUESTS_SHOWN)),
                    SlowestByLabel::new(filter, LABELS_SHOWN),
                    report::Search::new(filter),
                ),
            );
            let ((latencies, blame, heat, profiler, delays, (requests, by_label, search)), survey) =
                replay.survey_with_samples("Exporting", on_cpu_event, analyses)?;
            let (profiles, mut requests) =
                (profiler.into_profiles(), requests.map(RequestReport::of_search));
            requests.take_if(|report| !report.has_any && !coverage.has_requests);

            let lists = delays.into_iter().zip(lists);
            let mut worst = Vec::from_iter(
                lists.flat_map(|(delays, &(shown, _))| worth_showing(delays, filter).take(shown)),
            );
            requests.iter_mut().for_each(|report| worst.append(&mut report.worst));
            worst.extend(by_label.requests.into_iter().map(ExplainedDelay::of_request));
            worst.sort_by_cached_key(examples::id);
            worst.dedup_by_key(|delay| examples::id(delay));
            explain::complete(&survey, &mut worst, explain::Reach::EveryPart, symbols)?;
            let report = Report::of_search(search, &survey, symbols)?;

            let health =
                checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            let latency = latencies.into_report(coverage, file.index.omissions.clone());
            Ok(Self {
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
            })
        })
    }
}
