//! The options of an export: its input, its format and what it should show.

use anyhow::{Context, Result};

use crate::analysis::Filter;
use crate::analysis::profiles::ProfileKind;
use crate::events::perf_data::attr::field;
use crate::recording::read::SavedFile;
use crate::recording::read::samples::usual_on_cpu_event;
use crate::text::Printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A native trace, with CPU tracks and thread states
    Perfetto,
    /// A gzipped profile
    Pprof,
    /// A line for each stack
    Folded,
    /// An interactive SVG
    Flamegraph,
    /// A report in one file
    Html,
    /// A row for each segment of each thread, for DuckDB or Spark
    Parquet,
}

/// What the rows of a Parquet file are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Table {
    /// A row for each segment of each thread
    #[default]
    Segments,
    /// A row for each request and each call, with a key that joins the two across hosts
    Requests,
}

pub struct ExportOptions<'a> {
    pub file: &'a SavedFile,
    pub format: Format,
    pub profile: ProfileKind,
    pub table: Table,
    /// The name of the event whose samples show what ran, if the user chose one.
    pub event_name: Option<&'a str>,
    pub filter: Filter,
    /// Whether the Perfetto trace shows blocks, and the HTML report those whose kind the recording lacks.
    pub shows_blocks: bool,
    /// What the recording cannot show, which the HTML report says after its findings.
    pub closing_notes: &'a [String],
}

impl ExportOptions<'_> {
    pub fn on_cpu_event(&self) -> Result<Option<u32>> {
        let index = &self.file.index;
        let Some(wanted) = self.event_name else { return Ok(usual_on_cpu_event(index)) };
        let names = || index.contents.events.iter().map(|event| Printable(&event.name).to_string());
        // perf adds modifiers and terms to the name that it was given.
        let is_meant = |name: &str| {
            name.strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
        };
        // A tracepoint that was recorded for its call chains is listed after perfweave's own event of the same name, so
        // an event that has call chains is preferred to the first match.
        let meant = (0..).zip(names()).zip(index.attrs()).filter(|((_, name), _)| is_meant(name));
        let chosen = meant.min_by_key(|(_, attr)| !attr.carries(field::CALLCHAIN));
        chosen.map(|((event, _), _)| Some(event)).with_context(|| {
            format!(
                "the recording has no event '{}'; it has {}",
                wanted.escape_debug(),
                names().collect::<Vec<_>>().join(", ")
            )
        })
    }
}
