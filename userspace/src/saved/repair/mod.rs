//! `perfweave repair`: a new file with all of the old one's samples, that perf 6.1 opens.
//!
//! It adds no events and no samples, and given its own output it writes the same bytes again.

mod formats;
mod rewriter;

use std::fs::File;

use anyhow::Result;

pub use formats::Restored;

use super::SavedFile;
use super::task_info::FileTaskInfo;
use crate::format::writer::Style;
use crate::pipeline::deferred_callchains::{CallchainMerger, MergeCounts};
use crate::pipeline::synthesize::{Repairs, Synthesizer};
use rewriter::Rewriter;

pub struct Request<'a> {
    pub file: &'a SavedFile,
    pub donors: &'a [SavedFile],
    pub is_live: bool,
    /// Whether missing formats may be sought in the running kernel.
    pub asks_kernel: bool,
    pub style: Style,
}

pub struct Repaired {
    pub bytes: u64,
    pub repairs: Repairs,
    pub merges: MergeCounts,
    pub formats: Restored,
}

pub fn repair(request: &Request, output: File) -> Result<Repaired> {
    let Request { file, donors, is_live, style, .. } = *request;
    let evidence = FileTaskInfo::gather(file, donors, is_live)?;
    let mut contents = file.index.contents.clone();
    let formats = formats::restore(&mut contents, request);
    let attrs = file.index.attrs();
    let rewriter = Rewriter::start(output, style, contents)?;
    let mut synthesizer =
        Synthesizer::for_saved_file(attrs.clone(), evidence, CallchainMerger::new(attrs, rewriter));

    file.sorted(Some("Repairing"))?.read_ahead(|event| {
        FileTaskInfo::mend(&mut synthesizer, event).map(|_| !synthesizer.sink.sink.has_failed())
    })?;
    let (repairs, tasks, mut merger) = synthesizer.finish();
    merger.finish(&tasks);
    Ok(Repaired { repairs, formats, merges: merger.counts, bytes: merger.sink.finish()? })
}
