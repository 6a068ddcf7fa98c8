//! `ring-candidate OBJECT PROGRAM COMMAND...` runs a command with one of the candidate programs on
//! switches and wake-ups. The rings are large enough never to need draining.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use aya::EbpfLoader;
use aya::programs::RawTracePoint;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [object, name, program, arguments @ ..] = &arguments[..] else {
        bail!("usage: ring-candidate OBJECT PROGRAM COMMAND...");
    };
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
    let mut loader = EbpfLoader::new();
    let mut ebpf = loader
        .map_max_entries("SLOTS", cpus << 17)
        .map_max_entries("CONTROLS", cpus)
        .load_file(object)?;

    let probe: &mut RawTracePoint =
        ebpf.program_mut(name).context("no such program")?.try_into()?;
    probe.load()?;
    probe.attach("sched_switch")?;
    probe.attach("sched_waking")?;
    ensure!(Command::new(program).args(arguments).status()?.success(), "the command failed");
    Ok(())
}
