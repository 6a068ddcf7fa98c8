//! Builds the findings of `check`, each with its message.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::samples::{Examination, Unresolved};
use crate::events::perf_data::attr::kind;
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::features::id;
use crate::recording::read::decode::formats_by_event;
use crate::recording::read::index::FileIndex;
use crate::text;
use crate::text::{Printable, count};

#[derive(Serialize)]
pub struct Fault {
    pub kind: &'static str,
    pub count: u64,
    pub repairable: bool,
    pub message: String,
    /// The affected processes, starting with the one that has the most affected samples.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<Process>,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: u32,
    pub comm: Option<String>,
    pub samples: u64,
    pub cause: &'static str,
}

#[derive(Default)]
struct Faults(Vec<Fault>);

impl Faults {
    /// Adds a fault and returns it. Adds nothing if `count` is zero.
    fn add(
        &mut self,
        kind: &'static str,
        count: u64,
        repairable: bool,
        message: String,
    ) -> Option<&mut Fault> {
        (count > 0).then(|| {
            self.0.push_mut(Fault { kind, count, repairable, message, processes: Vec::new() })
        })
    }
}

/// Returns what is wrong with the file as a container. `repair` can deal with all of these faults except missing parts.
pub fn of_structure(index: &FileIndex) -> Vec<Fault> {
    let (damage, mut findings) = (&index.damage, Faults::default());
    let message = "the header is unfinished: the recorder was killed, or is still running";
    findings.add("unfinished_header", damage.is_unfinished.into(), true, message.into());
    if let Some(offset) = damage.truncated_at {
        findings.add("truncated", 1, true, format!("the file is cut off at offset {offset}"));
    }
    findings.add(
        "missing_parts",
        damage.missing_parts,
        false,
        format!("the folder lacks {} of records", count(damage.missing_parts, "file")),
    );
    for (kind, stretch, place) in [
        ("damaged_bytes", damage.garbage, "between records"),
        ("stray_bytes", damage.stray_tail, "after the last record"),
    ] {
        if let Some(stretch) = stretch {
            let message = format!(
                "{} of something else {place}, from offset {}",
                count(stretch.bytes, "byte"),
                stretch.first_offset
            );
            findings.add(kind, stretch.bytes, true, message);
        }
    }
    let damaged = damage.uninflatable + damage.skipped_records;
    findings.add(
        "damaged_records",
        damaged,
        true,
        format!("{} too damaged to read", count(damaged, "record")),
    );
    findings.add(
        "wrong_sizes",
        damage.resized_records,
        true,
        format!(
            "{} whose size takes in the records after it",
            count(damage.resized_records, "sample")
        ),
    );
    let message = format!(
        "{} not padded to 8 bytes, at which the latest perf stops",
        count(damage.unpadded_records, "record")
    );
    findings.add("unpadded_records", damage.unpadded_records, true, message);
    let (fitting, unfit) = (damage.reassigned_samples, damage.skipped_samples);
    let message = format!(
        "{} with an unknown or wrong event id: {fitting} fit exactly one event, and {unfit} must be skipped",
        count(fitting + unfit, "sample")
    );
    findings.add("unknown_sample_ids", fitting + unfit, true, message);
    findings.add(
        "disorder",
        index.disordered,
        true,
        format!("{} older than a round marker promised", count(index.disordered, "record")),
    );

    let formats = formats_by_event(&index.contents);
    let events = index.contents.events.iter().zip(formats);
    let missing = events
        .filter(|(event, format)| event.attr.kind == kind::TRACEPOINT && format.is_none())
        .count() as u64;
    findings.add(
        "missing_formats",
        missing,
        true,
        format!("{} without a format", count(missing, "tracepoint")),
    );
    findings.0
}

pub(super) fn of_records(index: &FileIndex, examination: &Examination) -> Vec<Fault> {
    let Examination { as_stored, as_repaired, audit, merges, broken_chains } = examination;
    let mut findings = Faults::default();
    findings.add(
        "lost",
        index.lost,
        false,
        format!(
            "{} lost while recording; a larger -m helps next time",
            count(index.lost, "record")
        ),
    );

    let (unnamed, unmapped) = (as_stored.unnamed_samples, as_stored.unmapped_samples);
    let nameable = unnamed.saturating_sub(as_repaired.unnamed_samples);
    let remedy = match nameable {
        0 => "repair needs --from or --live to name them".to_owned(),
        _ if nameable == unnamed => "the file itself can name them".to_owned(),
        _ => format!("the file itself can name {nameable}, and --from or --live may name the rest"),
    };
    if let Some(finding) = findings.add(
        "unnamed_samples",
        unnamed,
        nameable > 0,
        format!("{} without a name; {remedy}", count(unnamed, "sample")),
    ) {
        finding.processes = processes(index, &audit.unnamed);
    }
    let stale = as_repaired.corrected_names.saturating_sub(as_stored.corrected_names);
    findings.add(
        "stale_names",
        stale,
        true,
        format!("{} that the file's own switches contradict", count(stale, "name")),
    );
    let message = format!(
        "{} without a mapping; repair needs --from or --live to map them",
        count(unmapped, "sample")
    );
    if let Some(finding) = findings.add("unmapped_samples", unmapped, false, message) {
        finding.processes = processes(index, &audit.unmapped);
    }

    let message = format!(
        "{} whose outgoing task was not the last to come in: those between were lost, or the kernel reports them to no tracer; the reports call that time unknown",
        count(*broken_chains, "switch")
    );
    findings.add("broken_switch_chains", *broken_chains, false, message);
    let (samples, chains) = (merges.unmatched_samples, merges.unmatched_chains);
    let message = format!(
        "{} whose deferred user frames never came, and {} that no sample was waiting for; repair keeps the kernel frames",
        count(samples, "sample"),
        count(chains, "call chain")
    );
    findings.add("unmatched_deferred_call_chains", samples + chains, true, message);
    if let Some(example) = audit.hit_without_inline_id.first() {
        let files = audit.hit_without_inline_id.len() as u64;
        let message = format!(
            "{} without a build id, such as {}: perf will trust whatever has the path",
            count(files, "sampled file"),
            Printable(example)
        );
        findings.add("missing_build_ids", files, false, message);
    }
    findings.0
}

fn processes(index: &FileIndex, by_pid: &FxHashMap<u32, Unresolved>) -> Vec<Process> {
    let online_cpus = index
        .contents
        .features
        .get(&id::CPU_COUNTS)
        .and_then(|body| Cursor::new(body).read::<[u32; 2]>());
    let is_on_some_cpus = online_cpus
        .is_some_and(|[_, online]| (1..online as usize).contains(&index.sampled_cpus.len()));
    let describe = |(&pid, unresolved): (&u32, &Unresolved)| {
        let cause = if pid == 0 {
            "it ran outside the recorder's pid namespace"
        } else if index.lost > 0 {
            "its records were probably among those lost"
        } else if !index.has_snapshot && !unresolved.has_mappings {
            "it predates the file, which does not describe it: a later file of a rotation?"
        } else if is_on_some_cpus {
            "it probably started or mapped code on a CPU that was not recorded"
        } else if unresolved.has_mappings {
            "it ran code whose mapping was not announced"
        } else {
            "the recorder could not read it from /proc in time"
        };
        Process {
            pid,
            comm: unresolved.comm.map(|comm| text::for_json(comm.bytes())),
            samples: unresolved.samples,
            cause,
        }
    };
    let mut processes: Vec<_> = by_pid.iter().map(describe).collect();
    processes.sort_by_key(|process| (std::cmp::Reverse(process.samples), process.pid));
    processes
}
