//! Reads the profile that the export's options ask for from the saved file.

use anyhow::{Result, bail};

use super::options::ExportOptions;
use crate::analysis::profiles::ProfileKind;
use crate::analysis::profiles::profile::{Profile, Profiler};
use crate::analysis::profiles::wall::WallProfiler;
use crate::programs::symbols::Symbols;
use crate::text::Printable;
use crate::timeline::replay::Replay;

pub fn gather(options: &ExportOptions, replay: Replay, symbols: &mut Symbols) -> Result<Profile> {
    let (name, on_cpu_event) = (Printable::path(&options.file.path), options.on_cpu_event()?);
    let replay = match options.profile {
        ProfileKind::Wait | ProfileKind::Wall | ProfileKind::Active => replay.with_switches()?,
        _ if options.filter.cgroups.is_empty() => replay.without_model(),
        _ => replay,
    };
    match options.profile {
        ProfileKind::Cpu if on_cpu_event.is_none() => {
            bail!(
                "{name} has no CPU samples; try --profile wait, or name one of its tracepoints with -e"
            )
        }
        ProfileKind::OffCpu if !replay.coverage.has_block_stacks => {
            bail!(
                "{name} has no stacks of blocked threads; record with --off-cpu, as in `perfweave record --full`"
            )
        }
        _ => {}
    }
    if matches!(options.profile, ProfileKind::Wall | ProfileKind::Active) {
        let profiler = WallProfiler::new(options.profile, &options.filter, symbols);
        return Ok(replay.play_with_samples("Exporting", on_cpu_event, profiler)?.into_profile());
    }
    let profiler =
        Profiler::new(&[options.profile], options.file, &options.filter, on_cpu_event, symbols);
    Ok(replay
        .play_with_samples("Exporting", on_cpu_event, profiler)?
        .into_profiles()
        .swap_remove(0))
}
