//! `perfweave export`: a saved file in another tool's format, or as a picture.
//!
//! Each exporter is a view of a replay. It selects from the timeline and the samples, and formats.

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
pub use options::{Format, Request};

use super::html;
use crate::code::symbols::Symbols;
use crate::timeline::replay::Replay;

pub fn write(
    request: &Request,
    symbols: &mut Symbols,
    out: &mut (impl Write + Send),
) -> Result<()> {
    let replay = Replay::new(request.file);
    request.filter.check_against(replay.coverage)?;
    let replay = if request.shows_blocks { replay.with_switches()? } else { replay };
    match request.format {
        Format::Perfetto => perfetto::write(request, &replay, symbols, out),
        Format::Html => html::write(request, &replay, symbols, out),
        Format::Parquet => parquet::write(request, &replay.with_switches()?, out),
        Format::Pprof => {
            pprof::write(&gather(request, replay, symbols)?, &request.file.index, symbols, out)
        }
        Format::Folded => {
            Ok(out
                .write_all(folded::lines(&gather(request, replay, symbols)?, symbols).as_bytes())?)
        }
        Format::Flamegraph => folded::draw(
            &gather(request, replay, symbols)?,
            &request.file.index.omissions,
            symbols,
            out,
        ),
    }
}
