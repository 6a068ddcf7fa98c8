//! A recorder on one server: what it costs, and how many of its samples have the program's whole stack.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use xtask::profile::{self, Stack};

use super::server::{Application, OFF_SERVERS_CPU, Server};
use crate::bench::background::Background;
use crate::bench::cpu_meter::CpuMeter;
use crate::bench::stage::{Stage, number_before};

pub const RATE_HZ: u32 = 997;

pub struct Recorder {
    script: Background,
    pub meter: CpuMeter,
}

impl Recorder {
    /// Records to the file `name`.
    pub fn start(stage: &Stage, server: &Server, name: &str, options: &str) -> Result<Self> {
        let (meter, [master, worker]) = (CpuMeter::new(name)?, server.pids()?);
        // The recorder gives way to the load, which would otherwise leave the server idle.
        let script = meter.metered(&format!(
            r#"{OFF_SERVERS_CPU}; rm -f {name}
            exec nice perfweave record -e cpu-clock -F {RATE_HZ} {options} -p {master},{worker} -o {name} -- "$@""#
        ));
        Ok(Self { script: Background::start(stage, name, &script)?, meter })
    }

    /// Returns how long the recorder's probes have run while `bpf_stats` did.
    pub fn probes_us(&self) -> Result<f64> {
        let mut programs = BTreeMap::new();
        for entry in fs::read_dir(format!("/proc/{}/fdinfo", self.script.pid()))? {
            // The recorder may have closed this descriptor since.
            let facts = fs::read_to_string(entry?.path()).unwrap_or_default();
            let fact = |name: &str| -> Option<u64> {
                facts.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
            };
            programs.extend(fact("prog_id:").zip(fact("run_time_ns:")));
        }
        Ok(programs.values().sum::<u64>() as f64 / 1e3)
    }

    /// Returns how many samples it took.
    pub fn end(self) -> Result<f64> {
        let printed = self.script.end()?;
        let counts = printed.lines().find(|line| line.contains(" scheduler events"));
        let samples = counts.and_then(|counts| number_before(counts, " samples"));
        samples.with_context(|| format!("no figure in:\n{printed}"))
    }
}

/// Counts of a recording's samples, taken from their stacks.
#[derive(Clone, Copy, Default)]
pub struct Samples {
    pub all: u64,
    /// Those that have a frame of the interpreter's main loop, or of the program.
    pub interpreted: u64,
    /// Those whose outermost frame of the program is its entry, and whose frames of the program all have names.
    pub whole: u64,
    pub program_frames: u64,
}

impl Samples {
    pub fn read(stage: &Stage, application: &Application, file: &str) -> Result<Self> {
        stage.run(&format!("rm -f cpu.pprof; perfweave export -i {file} -o cpu.pprof"))?;
        let (pprof, profile) =
            (stage.programs.join("pprof"), stage.scratch.path().join("cpu.pprof"));
        let mut counts = Self::default();
        for Stack { samples, frames } in profile::stacks(&pprof, &profile)? {
            let own = Vec::from_iter(frames.iter().filter(|it| it.binary == application.code_path));
            let is_in_loop = frames.iter().any(|it| it.function.starts_with(application.main_loop));
            let has_entry =
                own.first().is_some_and(|it| (&*it.function, &*it.file) == application.entry);
            // A frame without a name is `[unreadable]`, or an offset in brackets.
            let is_whole = has_entry && !own.iter().any(|it| it.function.starts_with('['));
            counts.all += samples;
            counts.interpreted += samples * u64::from(is_in_loop || !own.is_empty());
            counts.whole += samples * u64::from(is_whole);
            counts.program_frames += samples * own.len() as u64;
        }
        Ok(counts)
    }
}
