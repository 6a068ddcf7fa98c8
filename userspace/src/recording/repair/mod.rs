//! `perfweave repair`: writes a new file that has all of the old file's samples, and that perf 6.1 can open.
//!
//! A repair adds no events and no samples. Repairing a repaired file writes the same bytes again.

mod formats;
mod rewriter;

use std::fs::File;

use anyhow::{Context, Result};
pub use formats::Restored;
use rewriter::Rewriter;

use super::pipeline::{FilePipeline, Finished, MergeCounts, Repairs};
use super::read::event_reader::Wanted;
use super::read::file::SavedFile;
use super::read::task_info::FileTaskInfo;
use crate::events::perf_data::writer::Style;
use crate::programs::unwind::StackCounts;
use crate::text::Printable;

pub struct RepairOptions<'a> {
    pub file: &'a SavedFile,
    pub donors: &'a [SavedFile],
    pub is_live: bool,
    /// Whether missing formats may be sought in the running kernel.
    pub asks_kernel: bool,
    /// Whether copies of user stacks are replaced with call chains.
    pub unwinds: bool,
    pub style: Style,
}

pub struct Repaired {
    pub bytes: u64,
    pub repairs: Repairs,
    pub merges: MergeCounts,
    pub formats: Restored,
    pub stacks: StackCounts,
}

pub fn repair(options: &RepairOptions, output: File) -> Result<Repaired> {
    let RepairOptions { file, donors, is_live, asks_kernel, unwinds, style } = *options;
    let task_info = FileTaskInfo::for_repair(file, donors, is_live)?;
    let mut contents = file.index.contents.clone();
    let formats = formats::restore(&mut contents, file, donors, asks_kernel);
    let unwinder = unwinds.then(|| {
        contents.events.iter_mut().for_each(|event| event.attr = event.attr.unwound());
        file.unwinder().with_context(|| {
            format!(
                "{} has no copies of x86-64 or arm64 stacks, as --call-graph dwarf makes; leave out --unwind",
                Printable::path(&file.path)
            )
        })
    });
    let (unwinder, attrs) =
        (unwinder.transpose()?, contents.events.iter().map(|event| event.attr).collect());
    let rewriter = Rewriter::start(output, style, contents)?;
    let mut pipeline = FilePipeline::new(attrs, task_info, rewriter).unwinding(unwinder);
    file.events("Repairing", Wanted::EVERY_RECORD)?.for_each(|event| pipeline.push(event))?;
    let Finished { sink, repairs, merges, stacks, .. } = pipeline.finish();
    Ok(Repaired { repairs, formats, merges, stacks, bytes: sink.finish()? })
}
