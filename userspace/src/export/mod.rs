//! `perfweave export`: a saved file in another tool's format, or as a picture.
//!
//! Each exporter is a view of a replay. It selects from the timeline and the samples, and formats.

mod call_tree;
mod folded;
mod html;
mod perfetto;
mod pprof;
mod profile;
mod request;
mod sample_filter;
mod wall;

use std::io::Write;

use anyhow::{Result, bail, ensure};

pub use request::{Format, ProfileKind, Request};

use crate::saved::replay::Replay;
use crate::symbols::Symbols;
use crate::text::Printable;
use profile::{Profile, Profiler};
use wall::WallProfiler;

pub fn write(request: &Request, symbols: &mut Symbols, out: &mut impl Write) -> Result<()> {
    let replay = Replay::new(request.file);
    request.filter.check_against(replay.coverage)?;
    let replay = if request.shows_blocks { replay.with_switches()? } else { replay };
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
        ProfileKind::Wait | ProfileKind::Wall => replay.with_switches()?,
        _ if request.filter.cgroups.is_empty() => replay.without_model(),
        _ => replay,
    };
    match request.profile {
        ProfileKind::Cpu if on_cpu_event.is_none() => {
            bail!(
                "{name} has no CPU samples; try --profile wait, or name one of its tracepoints with -e"
            )
        }
        ProfileKind::OffCpu if !replay.coverage.has_block_stacks => {
            bail!("{name} has no stacks of blocked threads; record with --off-cpu")
        }
        _ => {}
    }
    let profile = if request.profile == ProfileKind::Wall {
        let profiler = WallProfiler::new(&request.filter, symbols);
        replay.play_with_samples("Exporting", on_cpu_event, profiler)?.into_profile()
    } else {
        let profiler = Profiler::new(&[request.profile], request, on_cpu_event, symbols);
        replay
            .play_with_samples("Exporting", on_cpu_event, profiler)?
            .into_profiles()
            .swap_remove(0)
    };
    ensure!(
        !profile.stacks.is_empty() || request.format != Format::Flamegraph,
        "there is nothing to draw: no stack of this profile matches; widen the filters, or record for longer"
    );
    Ok(profile)
}
