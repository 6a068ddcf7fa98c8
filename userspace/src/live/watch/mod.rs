//! `perfweave watch`: a live session whose sink is a flight recorder.
//!
//! ```text
//!            ┌─► scheduler model ─► triggers, wait_metrics, blame_metrics ─► metrics ─► metrics_server
//! pipeline ──┤                         │
//!            └─► history_buffer ───► saver thread ─► incident_writer, incident_report ─► incident_folder
//! ```

pub mod blame_metrics;
mod disk_limit;
mod ended_binaries;
mod history_buffer;
mod incident_folder;
mod incident_report;
mod incident_writer;
mod memory_limit;
mod metrics;
mod metrics_server;
mod options;
mod saver;
mod slow_requests;
mod triggers;
pub mod wait_metrics;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ended_binaries::EndedBinaries;
use incident_folder::IncidentFolder;
use incident_writer::IncidentWriter;
use indicatif::HumanCount;
use memory_limit::{Extras, MemoryShares};
use metrics::SharedMetrics;
pub use options::{Options, Rules};
use saver::Saver;
use watcher::Watcher;

use super::capture::sampling::Rate;
use super::capture::target::Target;
use super::session::plan::Plan;
use super::session::running::Session;
use super::session::{Capture, HANG, NAMING_MIN, running};
use crate::analysis::Filter;
use crate::host::sys;
use crate::programs::binaries::cache::{BuildIdCache, cache_option};
use crate::programs::binaries::copier::BinaryCopier;
use crate::programs::uprobes::Uprobes;
use crate::recording::write::timestamped_name;
use crate::text::{Printable, count, duration, path_word, progress, say, sudo};
use crate::views::text::next_command;

/// The least room that the build-id cache gets, which is enough for the kernel's symbols and a few libraries.
const LEAST_CACHE_BYTES: u64 = 64 << 20;

pub async fn run(options: &Options, uprobes: Option<Uprobes>) -> Result<()> {
    let mut signals = running::prepare_long_run(true, false)?;
    progress::turn_off();
    let Rules { threshold_ns, blocked_ns, slow_request_ns, .. } = options.rules;
    // A block that lasts a tenth of an incident's threshold is worth a name, and under --full also a stack.
    let tenth = |ns: u64| Duration::from_nanos(ns / 10).max(NAMING_MIN);
    let of_requests = (uprobes.is_some() || slow_request_ns.is_some())
        .then(|| tenth(slow_request_ns.unwrap_or(0)));
    let shortest_incident_ns = blocked_ns.into_iter().fold(threshold_ns, u64::min);
    let of_full = options.is_full.then(|| tenth(shortest_incident_ns));
    let block_min =
        [blocked_ns.map(Duration::from_nanos), of_requests, of_full].into_iter().flatten().min();
    let extras = Extras {
        names_blocks: block_min.is_some(),
        is_full: options.is_full,
        has_requests: uprobes.is_some() || options.sockets.is_some(),
    };
    let shares_for = |call_graph| MemoryShares::of(options.max_memory_bytes, call_graph, extras);
    let mut capture = Capture {
        // Every task is captured, because a culprit may be any task at all.
        target: Target::Everything,
        only_target: false,
        cpus: None,
        event_names: Vec::new(),
        trigger_names: Vec::new(),
        rate: Rate::Hertz(options.hertz),
        call_graph: Some(options.call_graph),
        scope: Default::default(),
        wants_samples: true,
        wants_scheduler: true,
        times_interrupts: options.times_interrupts,
        off_cpu_min: None,
        watched_block_min: block_min,
        // A tick may come at any time during a stall, so blocks are looked at from half the threshold on.
        ongoing_block_min: blocked_ns
            .into_iter()
            .chain(slow_request_ns)
            .min()
            .map(|ns| Duration::from_nanos(ns / 2).min(HANG)),
        throttle_check_gap: None,
        is_full: false,
        reads_runtimes: false,
        uprobes,
        sockets: None,
        ring_bytes: None,
        budget: shares_for(options.call_graph)?.capture,
        avoided: 0,
    };
    if let Some(block_min) = block_min.filter(|_| options.is_full) {
        capture.make_full(block_min)?;
    }
    options.sockets.map(|sockets| capture.follow_sockets(sockets)).transpose()?;
    ensure!(
        slow_request_ns.is_none() || capture.uprobes.is_some() || capture.sockets.is_some(),
        "--slow-request needs --request on this kernel"
    );
    capture.avoid_kernel_bugs();
    // Divide the memory again, because unwinding takes memory of its own and may by now have replaced frame pointers.
    let shares = shares_for(capture.call_graph.unwrap_or(options.call_graph))?;
    capture.budget = shares.capture;
    let plan = Plan::new(&capture)?;
    let metrics = Arc::new(SharedMetrics::default());
    let address = options
        .listen
        .map(|address| metrics_server::start(address, metrics.clone()))
        .transpose()?;
    let folder = IncidentFolder::open(&options.folder, options.max_disk_bytes)?;

    let mut session = Session::start(&capture, &plan, |start| {
        let attrs = start.template.catalog.attrs();
        let cache_bytes = options.max_disk_bytes.max(LEAST_CACHE_BYTES);
        let cache = options.build_id_cache.clone();
        let copier = BinaryCopier::start(
            cache.map(|root| BuildIdCache::for_incidents(root, &options.folder, cache_bytes)),
        )?;
        let ended_binaries =
            start.binaries.map(|binaries| EndedBinaries::new(binaries, copier.clone()));
        let saver = Saver::start(
            IncidentWriter::new(start.template, folder, copier, options),
            metrics.clone(),
        )?;
        Ok(Watcher::new(
            options,
            &shares,
            (attrs, start.tables),
            start.time_ns,
            saver,
            ended_binaries,
            metrics.clone(),
        ))
    })?;
    sys::trim_heap();
    say!(
        "Watching for waits of {} or more{}{}; incidents go to {}{}",
        duration(threshold_ns),
        blocked_ns.map_or(String::new(), |ns| format!(", and stalls of {} or more", duration(ns))),
        slow_request_ns
            .map_or(String::new(), |ns| format!(", and requests of {} or more", duration(ns))),
        Printable::path(&options.folder),
        address
            .map_or(String::new(), |address| format!(", metrics are at http://{address}/metrics"))
    );
    session.run(&mut signals, options.duration, std::future::pending::<()>(), || true).await?;
    let (end_ns, start_ns) = (session.stop(), session.start_ns);
    let has_failed = session.finish().0.sink.finish(end_ns);
    ensure!(!has_failed, "incidents can no longer be saved");

    let counts = metrics.counts();
    say!(
        "Watched {}: {}, {} lost, {} saved",
        duration(end_ns - start_ns),
        count(counts.events.iter().sum(), "event"),
        HumanCount(counts.lost.iter().sum()),
        count(counts.incidents.iter().sum(), "incident")
    );
    counts.requests.inspect(|totals| say!("  {}", count(totals.endings.iter().sum(), "request")));
    counts.stacks.share_whole().inspect(|share| say!("  {share}"));
    if counts.incidents.iter().any(|&saved| saved > 0)
        && let Some(newest) = timestamped_name::newest_in(&options.folder)
    {
        let cache = cache_option(options.build_id_cache.as_deref());
        // In a saved file -p would leave out the processes' descendants, which were watched too.
        let filter = next_command::options(&Filter {
            pids: Default::default(),
            ..options.rules.filter.clone()
        });
        say!("Next: {}perfweave report -i {}{cache}{filter}", sudo(), path_word(&newest));
    }
    Ok(())
}
