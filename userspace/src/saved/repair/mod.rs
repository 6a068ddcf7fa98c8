//! `perfweave repair`: a new file with all of the old one's samples, that perf 6.1 opens.
//!
//! It adds no events and no samples, and given its own output it writes the same bytes again.

mod formats;
mod rewriter;

use std::fs::File;

use anyhow::Result;

pub use formats::Restored;

use super::SavedFile;
use super::task_info::Evidence;
use crate::format::writer::Style;
use crate::pipeline::deferred_callchains::{Joined, Joiner};
use crate::pipeline::synthesize::{Mended, Mender};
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
    pub mended: Mended,
    pub joined: Joined,
    pub formats: Restored,
}

pub fn repair(request: &Request, output: File) -> Result<Repaired> {
    let Request { file, donors, is_live, style, .. } = *request;
    let evidence = Evidence::gather(file, donors, is_live)?;
    let mut contents = file.survey.contents.clone();
    let formats = formats::restore(&mut contents, request);
    let attrs = file.survey.attrs();
    let rewriter = Rewriter::start(output, style, contents)?;
    let mut mender = Mender::for_saved_file(attrs.clone(), evidence, Joiner::new(attrs, rewriter));

    file.sorted(Some("Repairing"))?.read_ahead(|event| {
        Evidence::mend(&mut mender, event).map(|_| !mender.sink.sink.has_failed())
    })?;
    let (mended, tasks, mut joiner) = mender.finish();
    joiner.finish(&tasks);
    Ok(Repaired { mended, formats, joined: joiner.counts, bytes: joiner.sink.finish()? })
}
