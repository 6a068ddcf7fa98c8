//! Prepares the facts at the top of the page: which recording it shows, which part of it, and what is missing.

use std::ops::Range;
use std::path::Path;

use serde::Serialize;

use crate::analysis::extent::Extent;
use crate::events::perf_data::features::{self, id};
use crate::recording::read::index::FileIndex;
use crate::text::{input_option, shortened};
use crate::views::export::options::ExportOptions;
use crate::views::text::next_command;

#[derive(Serialize)]
pub struct SubjectData {
    file: Option<String>,
    host: Option<String>,
    kernel: Option<String>,
    cpus: u64,
    /// A script's numbers hold any time in microseconds exactly, but in nanoseconds only that of the first 104 days.
    start_us: u64,
    start_rest_ns: u64,
    duration_ns: u64,
    /// The option by which the page's commands name the recording.
    input: String,
    filter: String,
    incomplete: Option<String>,
}

/// Returns the span of the recording's samples, or of its records if it has only switches.
pub fn recorded(index: &FileIndex) -> Range<u64> {
    if index.sampled.is_empty() {
        index.first_ns..index.last_ns.max(index.first_ns)
    } else {
        index.sampled.clone()
    }
}

/// Returns the span of the report. It is that of `latency` if the recording has scheduler events.
pub fn span(options: &ExportOptions, extent: &Extent) -> Range<u64> {
    extent.span.clone().unwrap_or(options.filter.clip(recorded(&options.file.index)))
}

/// Returns the name by which the page's commands read the recording. A pipe has none, so the reader must fill one in.
pub fn input<'a>(options: &ExportOptions<'a>) -> &'a Path {
    let path = &options.file.path;
    if next_command::can_be_read_again(path) { path } else { Path::new("FILE") }
}

pub fn describe(
    options: &ExportOptions,
    extent: &Extent,
    incomplete: Option<String>,
) -> SubjectData {
    let (file, span) = (options.file, span(options, extent));
    let feature = |id| features::string(&file.index.contents.features, id).map(shortened);
    SubjectData {
        file: file.path.file_name().map(|name| shortened(name.as_encoded_bytes())),
        host: feature(id::HOSTNAME).filter(|host| host != "(none)"),
        kernel: feature(id::OS_RELEASE),
        cpus: if extent.cpus() > 0 { extent.cpus() } else { file.index.sampled_cpus.len() as u64 },
        start_us: span.start / 1000,
        start_rest_ns: span.start % 1000,
        duration_ns: span.end - span.start,
        input: input_option(input(options)),
        filter: next_command::options(&options.filter),
        incomplete,
    }
}
