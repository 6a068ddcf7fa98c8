//! `perfweave check`: what is wrong with a recording, and whether `repair` can mend it.
//!
//! The file goes through the mend stage twice side by side: once alone, which shows it as perf
//! sees it, and once with its own evidence, which shows what `repair` would make of it.

mod findings;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use findings::{Finding, of_structure};

use super::SavedFile;
use super::task_info::FileTaskInfo;
use crate::event::{Event, Mapping, RepairSubject};
use crate::format::build_id::BuildIdEntry;
use crate::format::features::id;
use crate::format::record::TaskId;
use crate::format::side_band::{Comm, FileId};
use crate::pipeline::Sink;
use crate::pipeline::deferred_callchains::{CallchainMerger, MergeCounts};
use crate::pipeline::synthesize::{Repairs, Synthesizer};
use crate::pipeline::task_table::TaskTable;

#[derive(Serialize)]
pub struct Report {
    pub samples: u64,
    pub lost: u64,
    pub unnamed_samples: u64,
    pub unmapped_samples: u64,
    pub findings: Vec<Finding>,
    /// What perf 6.1 does not know, and `repair` would leave out. It is no fault of the file's.
    pub skipped: BTreeMap<String, u64>,
}

/// A process's samples that perf cannot resolve.
#[derive(Default)]
struct Unresolved {
    comm: Option<Comm>,
    samples: u64,
    has_mappings: bool,
}

/// Watches the file as perf sees it.
#[derive(Default)]
struct Audit {
    unnamed: FxHashMap<u32, Unresolved>,
    unmapped: FxHashMap<u32, Unresolved>,
    hit_without_inline_id: BTreeSet<Box<[u8]>>,
}

impl Sink for Audit {
    fn accept(&mut self, _: Event, _: &TaskTable) {}

    fn note_hit(&mut self, mapping: &Mapping) {
        let path = &mapping.file.path;
        let is_binary =
            path.starts_with(b"/") && !mapping.is_anonymous() && !path.starts_with(b"/memfd:");
        if is_binary
            && matches!(mapping.file.id, FileId::Inode(_))
            && !self.hit_without_inline_id.contains(path)
        {
            self.hit_without_inline_id.insert(path.clone());
        }
    }

    fn note_unresolved(&mut self, task: TaskId, subject: RepairSubject, tasks: &TaskTable) {
        let by_pid =
            if subject == RepairSubject::Name { &mut self.unnamed } else { &mut self.unmapped };
        let process = by_pid.entry(task.pid).or_default();
        process.samples += 1;
        process.comm = tasks.comm(task.pid).or(process.comm);
        process.has_mappings |=
            tasks.process(task.pid).is_some_and(|process| process.maps.iter().next().is_some());
    }
}

/// All that the second pass found.
struct Examination {
    as_stored: Repairs,
    as_repaired: Repairs,
    audit: Audit,
    merges: MergeCounts,
    broken_chains: u64,
}

pub fn check(file: &SavedFile) -> Result<Report> {
    let mut examination = examine(file)?;
    let listed = file.index.contents.features.get(&id::BUILD_ID).map_or(&[][..], Vec::as_slice);
    for entry in BuildIdEntry::parse_all(listed) {
        examination.audit.hit_without_inline_id.remove(&entry.path[..]);
    }
    let mut findings = of_structure(&file.index);
    findings.extend(findings::of_records(&file.index, &examination));
    Ok(Report {
        samples: file.index.samples + file.index.damage.skipped_samples,
        lost: file.index.lost,
        unnamed_samples: examination.as_stored.unnamed_samples,
        unmapped_samples: examination.as_stored.unmapped_samples,
        findings,
        skipped: file.index.damage.foreign(),
    })
}

fn examine(file: &SavedFile) -> Result<Examination> {
    let attrs = file.index.attrs();
    let mut stored = Synthesizer::for_saved_file(
        attrs.clone(),
        (),
        CallchainMerger::new(attrs.clone(), Audit::default()),
    );
    let mut repaired =
        Synthesizer::for_saved_file(attrs, FileTaskInfo::gather(file, &[], false)?, ());
    let (mut on_cpu, mut broken_chains) = (FxHashMap::default(), 0);
    let mut events = file.sorted(Some("Checking"))?;
    while let Some(event) = events.next_event()? {
        let cpu = event.cpu;
        stored.push(event.clone());
        if let Some(named) = FileTaskInfo::mend(&mut repaired, event)? {
            let switch = named.switch;
            let last = on_cpu.insert(cpu, (switch.next_tid, switch.next_is_bystander));
            let is_broken = |(tid, is_bystander)| {
                tid != switch.prev.tid && !(is_bystander && switch.prev_is_bystander)
            };
            broken_chains += u64::from(last.is_some_and(is_broken));
        }
    }
    let (as_stored, tasks, mut merger) = stored.finish();
    merger.finish(&tasks);
    Ok(Examination {
        as_stored,
        as_repaired: repaired.finish().0,
        audit: merger.sink,
        merges: merger.counts,
        broken_chains,
    })
}
