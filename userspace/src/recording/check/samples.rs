//! Finds the samples that perf could not name or map, and the switches that went unrecorded.
//!
//! The records go through two pipelines. The first has no source of names or mappings, and so shows the file as perf
//! sees it. The second has the sources that `repair` uses without `--from` or `--live`.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{Comm, FileId};
use crate::events::{Body, Event, Mapping, RepairSubject};
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{FilePipeline, MergeCounts, Repairs, Sink};
use crate::recording::read::event_reader::Wanted;
use crate::recording::read::file::SavedFile;
use crate::recording::read::task_info::FileTaskInfo;

/// A process's samples that perf cannot resolve.
#[derive(Default)]
pub struct Unresolved {
    pub comm: Option<Comm>,
    pub samples: u64,
    pub has_mappings: bool,
}

/// A sink that collects what perf would fail to resolve. `unnamed` and `unmapped` are keyed by pid.
#[derive(Default)]
pub struct Audit {
    pub unnamed: FxHashMap<u32, Unresolved>,
    pub unmapped: FxHashMap<u32, Unresolved>,
    pub hit_without_inline_id: BTreeSet<Box<[u8]>>,
}

impl Sink for Audit {
    fn accept(&mut self, _: Event, _: &TaskTable) {}

    fn note_hit(&mut self, _: u32, mapping: &Mapping) {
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

pub struct Examination {
    pub as_stored: Repairs,
    pub as_repaired: Repairs,
    pub audit: Audit,
    pub merges: MergeCounts,
    pub broken_chains: u64,
}

pub fn examine(file: &SavedFile) -> Result<Examination> {
    let mut stored = FilePipeline::new(file.index.attrs(), (), Audit::default());
    let mut repaired =
        FilePipeline::new(file.index.attrs(), FileTaskInfo::for_repair(file, &[], false)?, ());
    let (mut on_cpu, mut broken_chains) = (FxHashMap::default(), 0);
    file.events("Checking", Wanted::TO_CHECK)?.for_each(|event| {
        if let Body::Switch(switch) = event.body {
            let last = on_cpu.insert(event.cpu, (switch.next_tid, switch.next_is_bystander));
            let is_broken = |(tid, is_bystander)| {
                tid != switch.prev.tid && !(is_bystander && switch.prev_is_bystander)
            };
            broken_chains += u64::from(last.is_some_and(is_broken));
        }
        if matches!(event.body, Body::Record(_) | Body::BareSample(_)) {
            stored.push(&mut event.clone())?;
        }
        repaired.push(event)
    })?;
    let (stored, as_repaired) = (stored.finish(), repaired.finish().repairs);
    Ok(Examination {
        as_stored: stored.repairs,
        as_repaired,
        audit: stored.sink,
        merges: stored.merges,
        broken_chains,
    })
}
