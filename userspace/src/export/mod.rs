//! `perfweave export`: a saved file in another tool's format, or as a picture.
//!
//! Each exporter is an visitor of a replay. It only formats: the model and the symbols are shared.

mod folded;
mod html;
mod perfetto;
mod pprof;
mod profile;
mod sample_filter;

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};

pub use profile::Kind;

use crate::report::Filter;
use crate::saved::SavedFile;
use crate::saved::replay::Replay;
use crate::saved::samples::usual_on_cpu_event;
use crate::symbols::Symbols;
use crate::text::Printable;
use profile::{Profile, Profiler};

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
}

pub struct Request<'a> {
    pub file: &'a SavedFile,
    pub format: Format,
    pub profile: Kind,
    /// Of the event whose samples show what ran.
    pub event_name: Option<&'a str>,
    pub filter: Filter,
}

impl Request<'_> {
    fn on_cpu_event(&self) -> Result<Option<u32>> {
        let index = &self.file.index;
        let Some(wanted) = self.event_name else { return Ok(usual_on_cpu_event(index)) };
        let names = || index.contents.events.iter().map(|event| Printable(&event.name).to_string());
        // perf adds modifiers and terms to the name that it was given.
        let is_meant = |name: String| {
            name.strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
        };
        names().position(is_meant).map(|index| Some(index as u32)).with_context(|| {
            format!(
                "the recording has no event '{}'; it has {}",
                wanted.escape_debug(),
                names().collect::<Vec<_>>().join(", ")
            )
        })
    }
}

pub fn write(request: &Request, symbols: &mut Symbols, out: &mut impl Write) -> Result<()> {
    let replay = Replay::of_whatever_is_there(request.file);
    request.filter.suits(replay.coverage)?;
    match request.format {
        Format::Perfetto => perfetto::write(request, &replay, symbols, out),
        Format::Html => html::write(request, &replay, symbols, out),
        Format::Pprof => {
            pprof::write(&gather(request, replay, symbols)?, &request.file.index, symbols, out)
        }
        Format::Folded => {
            Ok(out
                .write_all(folded::lines(&gather(request, replay, symbols)?, symbols).as_bytes())?)
        }
        Format::Flamegraph => folded::draw(&gather(request, replay, symbols)?, symbols, out),
    }
}

fn gather(request: &Request, replay: Replay, symbols: &mut Symbols) -> Result<Profile> {
    let (name, on_cpu_event) = (Printable::path(&request.file.path), request.on_cpu_event()?);
    let replay = match request.profile {
        Kind::Wait => replay.with_switches()?,
        _ if request.filter.cgroups.is_empty() => replay.without_model(),
        _ => replay,
    };
    match request.profile {
        Kind::Cpu if on_cpu_event.is_none() => {
            bail!(
                "{name} has no CPU samples; try --profile wait, or name one of its tracepoints with -e"
            )
        }
        Kind::OffCpu if !replay.coverage.has_block_stacks => {
            bail!("{name} has no stacks of blocked threads; record with --off-cpu")
        }
        _ => {}
    }
    let profiler = Profiler::new(&[request.profile], request, on_cpu_event, symbols);
    let profile = replay
        .play_with_samples("Exporting", on_cpu_event, profiler)?
        .into_profiles()
        .swap_remove(0);
    ensure!(
        !profile.stacks.is_empty() || request.format != Format::Flamegraph,
        "there is nothing to draw: no stack of this profile matches; widen the filters, or record for longer"
    );
    Ok(profile)
}
