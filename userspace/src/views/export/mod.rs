//! `perfweave export`: a saved file in another tool's format, or as a picture.
//!
//! Each exporter is a view of a replay. It selects from the timeline and the samples, and formats what it selected.

pub mod differential;
mod folded;
mod gather;
pub mod options;
pub mod parquet;
mod perfetto;
mod pprof;

use std::io::Write;

use anyhow::Result;
use gather::gather;
pub use options::{ExportOptions, Format, Table};

use super::{html, text};
use crate::analysis::profiles::ProfileKind;
use crate::programs::symbols::Symbols;
use crate::recording::read::{BlindSpot, Coverage};
use crate::timeline::replay::Replay;

pub fn write(
    options: &ExportOptions,
    symbols: &mut Symbols,
    out: &mut (impl Write + Send),
) -> Result<()> {
    let replay = Replay::new(options.file);
    options.filter.check_against(replay.coverage)?;
    let replay = if options.shows_blocks { replay.with_switches()? } else { replay };
    match options.format {
        Format::Perfetto => perfetto::write(options, &replay, symbols, out),
        Format::Html => html::write(options, &replay, symbols, out),
        Format::Parquet => parquet::write(options, &replay.with_switches()?, out),
        Format::Pprof => {
            pprof::write(&gather(options, replay, symbols)?, &options.file.index, symbols, out)
        }
        Format::Folded => {
            Ok(out
                .write_all(folded::lines(&gather(options, replay, symbols)?, symbols).as_bytes())?)
        }
        Format::Flamegraph => folded::draw(
            &gather(options, replay, symbols)?,
            &options.file.index.omissions,
            symbols,
            out,
        ),
    }
}

/// Returns the things that this export would show but that the recording lacks.
pub fn blind_spots(
    coverage: Coverage,
    format: Format,
    profile: ProfileKind,
    shows_blocks: bool,
) -> Vec<BlindSpot> {
    let has_blocks = shows_blocks || matches!(profile, ProfileKind::Wall | ProfileKind::Active);
    let (of_blocks, of_stacks) =
        (coverage.blind_spot_of_blocks(), coverage.blind_spots_of_stacks(has_blocks));
    match format {
        Format::Html => text::report::blind_spots(coverage),
        Format::Parquet => Vec::from_iter(of_blocks),
        Format::Perfetto => Vec::from_iter(of_blocks.filter(|_| has_blocks)),
        _ if profile == ProfileKind::OffCpu => Vec::new(),
        _ => of_blocks.filter(|_| has_blocks).into_iter().chain(of_stacks).collect(),
    }
}
