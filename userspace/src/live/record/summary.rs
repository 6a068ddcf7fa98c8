//! What `record` prints when it has finished.

use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use indicatif::{HumanBytes, HumanCount};

use super::files::{Totals, unwritable};
use super::options::Options;
use crate::analysis::Filter;
use crate::analysis::report::Report;
use crate::events::Lane;
use crate::live::capture::sampling::{CallGraph, STACK_BYTES_LIMIT, UNWIND_STACK_BYTES};
use crate::programs::binaries::cache::cache_option;
use crate::programs::binaries::finder::Search;
use crate::programs::known::usual_path;
use crate::programs::symbols::{Detail, Symbols};
use crate::programs::unwind::StackCounts;
use crate::programs::uprobes::Uprobes;
use crate::recording::pipeline::runtimes::RuntimeCounts;
use crate::recording::pipeline::{MergeCounts, Repairs};
use crate::recording::read::SavedFile;
use crate::text::{Printable, count, duration, input_option, say, sudo, terminal};
use crate::timeline::replay::Replay;
use crate::views::text::{findings, report as text};

/// The summary has no finding for a larger file, because reading that would keep the user waiting for seconds.
const ANALYSED_BYTES_LIMIT: u64 = 256 << 20;

pub struct Outcome {
    pub files: Totals,
    pub is_pipe: bool,
    pub duration_ns: u64,
    pub repairs: Repairs,
    pub merges: MergeCounts,
    pub stacks: StackCounts,
    pub runtimes: RuntimeCounts,
    pub late_events: u64,
    pub bystander_hits: u64,
}

/// Prints the summary. Fails if the recording was cut short, unless the cause is that the pipe's reader closed it.
pub fn report(options: &Options, outcome: &Outcome) -> Result<()> {
    let failure = outcome.files.failure.as_ref();
    if failure.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return Ok(());
    }
    if !options.is_quiet {
        lines(options, outcome).iter().for_each(|line| say!("{line}"));
    }
    if !options.is_quiet && !outcome.is_pipe {
        let Totals { path, last_file_bytes, .. } = &outcome.files;
        if path.is_file() && *last_file_bytes <= ANALYSED_BYTES_LIMIT {
            first_finding(options, path).inspect(|finding| say!("{finding}"));
        }
        say!("Next: {}", next_command(options, path));
    }
    let (events, samples) = outcome.files.unwritten;
    match failure {
        Some(error) if error.kind() == io::ErrorKind::TimedOut && outcome.is_pipe => bail!(
            "the pipe's reader stopped reading, so {} and {} were not written; keep it reading, or give -o a file",
            count(events, "scheduler event"),
            count(samples, "sample")
        ),
        Some(error) if outcome.is_pipe => Err(unwritable(&options.output, error)),
        Some(error) => bail!(
            "the recording ended early: {}. {} is finished and holds what fitted; free some space, or choose another path with -o",
            error.kind(),
            Printable::path(&outcome.files.path)
        ),
        None => Ok(()),
    }
}

fn lines(options: &Options, outcome: &Outcome) -> Vec<String> {
    let (files, repairs) = (&outcome.files, &outcome.repairs);
    let (written, last) = (&files.written, Printable::path(&files.path));
    let name = match files.files {
        _ if outcome.is_pipe => "the pipe".to_owned(),
        1 => last.to_string(),
        many => format!("{many} files, the last of them {last}"),
    };
    let lost: u64 = written.lost.iter().sum();
    let mut lines = vec![
        format!(
            "Recorded {} to {name} ({}){}",
            duration(outcome.duration_ns),
            HumanBytes(files.bytes),
            if files.failure.is_some() {
                ", which is incomplete: the rest could not be written"
            } else {
                ""
            }
        ),
        format!(
            "  {}, {}, {} lost, {} repaired",
            count(written.scheduler_events, "scheduler event"),
            count(written.samples, "sample"),
            HumanCount(lost),
            HumanCount(repairs.names + repairs.mappings)
        ),
    ];
    lines.extend(options.capture.uprobes.as_ref().map(|uprobes| requests(uprobes, outcome)));
    if let [served, called] = written.turns
        && served + called > 0
    {
        lines.push(format!(
            "  {} and {} on sockets",
            count(served, "request"),
            count(called, "call")
        ));
    }
    if lost > 0 {
        let lanes = written.lost.iter().zip(Lane::NAMES).filter(|(lost, _)| **lost > 0);
        let lanes: Vec<_> =
            lanes.map(|(&lost, lane)| count(lost, &format!("{lane} record"))).collect();
        let [scheduler, _, _, samples, _, requests] = written.lost;
        let advice = if scheduler + samples + requests > 0 {
            "; a larger -m gives the rings more room"
        } else {
            ""
        };
        lines.push(format!("  Lost {}{advice}", lanes.join(", ")));
    }
    if let Some(CallGraph::Unwind { stack_bytes }) = options.capture.call_graph {
        let larger =
            [UNWIND_STACK_BYTES, STACK_BYTES_LIMIT].into_iter().find(|&bytes| bytes > stack_bytes);
        let remedy =
            larger.map_or(String::new(), |bytes| format!("; try --call-graph unwind,{bytes}"));
        lines.extend(outcome.stacks.lines(&remedy));
        lines.extend(outcome.runtimes.lines().map(|line| format!("  {line}")));
    }
    let notes = [
        (repairs.names, "Repaired", "name", ""),
        (repairs.mappings, "Repaired", "mapping", ""),
        (repairs.unnamed_samples, "Found no name for", "sample", ""),
        (
            repairs.unmapped_samples,
            "Found no mapping for",
            "sample",
            ": the process was gone or out of sight",
        ),
        (
            outcome.merges.unmatched_samples,
            "Kept",
            "sample",
            " without user frames: the thread stayed in the kernel",
        ),
        (
            repairs.dropped_mappings,
            "Forgot",
            "mapping",
            " to save memory; those that samples needed were read again",
        ),
        (outcome.late_events, "Restamped", "record", " that came too late to be put in order"),
    ];
    for (number, verb, noun, reason) in notes.into_iter().filter(|note| note.0 > 0) {
        lines.push(format!("  {verb} {}{reason}", count(number, noun)));
    }
    if let [first, others @ ..] = &files.uncopied[..] {
        let others =
            if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        lines.push(format!("  {first}{others}"));
    }
    lines
}

fn requests(uprobes: &Uprobes, outcome: &Outcome) -> String {
    let paths = uprobes
        .paths
        .iter()
        .map(|path| Printable(&usual_path(path.as_os_str().as_encoded_bytes())).to_string());
    let line = format!(
        "  {} in {}",
        count(outcome.files.written.requests, "request"),
        Vec::from_iter(paths).join(", ")
    );
    match outcome.bystander_hits {
        0 => line,
        hits => format!(
            "{line}\n  Tasks outside the target hit its probes {}; -a takes in their requests",
            count(hits, "time")
        ),
    }
}

/// Returns what `report` will say first of the finished file. A file that cannot be read has no such line, since `report`
/// itself will say why.
fn first_finding(options: &Options, path: &Path) -> Option<String> {
    let search = Search { cache_root: options.build_id_cache.clone(), ..Search::default() };
    let file = SavedFile::open_with(path, search).ok()?;
    let replay = Replay::new(&file).with_switches().ok()?;
    let mut symbols = Symbols::new(&file.index.kernel, file.finder.clone(), Detail::Lines).brief();
    let found = Report::read(&replay, &Filter::default(), &mut symbols).ok()?;
    let sentence = match found.findings.first() {
        Some(first) => findings::summary(&first.finding) + ".",
        None => text::verdict(&found, 0, replay.coverage),
    };
    Some(terminal::wrapped(&sentence))
}

/// Returns the command to run next, which is perf's own report for a recording that has only samples.
fn next_command(options: &Options, path: &Path) -> String {
    let (sudo, input) = (sudo(), input_option(path));
    let cache = cache_option(options.build_id_cache.as_deref());
    match options.capture.wants_scheduler {
        true => format!("{sudo}perfweave report{input}{cache}"),
        false => format!("{sudo}perf{cache} report{input}"),
    }
}
