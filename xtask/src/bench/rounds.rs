//! Runs a workload under each tracer in turn, with an untraced run between each two.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::cpu_meter::CpuMeter;
use super::stage::{Stage, number_before};
use super::tracers::Tracer;
use super::workloads::{Placement, Workload};

/// For a tracer's start-up to end, and later for its rings to be drained.
const SETTLING: Duration = Duration::from_millis(250);

/// Of one operation.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall_us: f64,
    /// The workload's, in whose tasks the probes run, and the tracer's own.
    pub cpu_us: f64,
}

/// One traced run.
pub struct Round {
    pub traced: Cost,
    /// The mean of the runs just before and just after.
    pub untraced: Cost,
    /// The tracer's own, during the run and until it has settled.
    pub own_cpu_us: f64,
    /// What it takes after that, to stop.
    pub ending_cpu_us: f64,
    pub file_bytes: f64,
    pub lost: f64,
    /// Only perfweave reports this.
    pub events: Option<f64>,
}

/// A script in the background, which waits in `"$@"` until it is ended.
struct Background {
    child: Child,
    log: std::path::PathBuf,
}

impl Background {
    fn start(stage: &Stage, name: &str, script: &str) -> Result<Self> {
        let path = |suffix| stage.scratch.path().join(format!("{name}.{suffix}"));
        let wait = format!("sh -c ': >{}; exec cat'", path("ready").display());
        let script = format!("exec >{name}.log 2>&1; set -- {wait}\n{script}");
        let child = stage.shell(&script).stdin(Stdio::piped()).spawn()?;
        let mut this = Self { child, log: path("log") };
        while fs::remove_file(path("ready")).is_err() {
            ensure!(this.child.try_wait()?.is_none(), "`{script}` failed:\n{}", this.printed()?);
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(this)
    }

    fn printed(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?)
    }

    /// Returns what it printed.
    fn end(mut self) -> Result<String> {
        ensure!(self.child.wait()?.success(), "a script failed:\n{}", self.printed()?);
        self.printed()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}

struct Runner<'a> {
    stage: &'a Stage,
    workload: &'a Workload,
    loads: usize,
    workload_meter: CpuMeter,
    tracer_meter: CpuMeter,
}

/// Each tracer's rounds, in order.
pub fn run(stage: &Stage, workload: &Workload, tracers: &[Tracer]) -> Result<Vec<Vec<Round>>> {
    let loads = match workload.placement {
        Placement::EachCpu => std::thread::available_parallelism()?.get(),
        _ => 1,
    };
    let (workload_meter, tracer_meter) = (CpuMeter::new("workload")?, CpuMeter::new("tracer")?);
    let runner = Runner { stage, workload, loads, workload_meter, tracer_meter };
    let _servers = runner.start_servers()?;
    // The first warms the caches.
    let mut before = runner.load().and_then(|_| runner.load())?;
    stage.interleave(tracers, |tracer| {
        let mut round = runner.trace(tracer, before)?;
        let after = runner.load()?;
        round.untraced.wall_us = before.wall_us.midpoint(after.wall_us);
        round.untraced.cpu_us = before.cpu_us.midpoint(after.cpu_us);
        before = after;
        Ok(round)
    })
}

impl Runner<'_> {
    fn start_servers(&self) -> Result<Vec<Background>> {
        let Some(server) = self.workload.server else { return Ok(Vec::new()) };
        let start = |cpu| {
            let script =
                format!("cpu={cpu}; taskset -pc $cpu $$; trap 'stop; wait' EXIT\n{server}\n\"$@\"");
            let script = self.workload_meter.metered(&script);
            Background::start(self.stage, &format!("server{cpu}"), &script)
        };
        (0..self.loads).map(start).collect()
    }

    fn load(&self) -> Result<Cost> {
        let Workload { load, operations, placement, .. } = *self.workload;
        let pin = if placement == Placement::Anywhere { ":" } else { "taskset -pc $cpu $self" };
        let script = format!(
            "operations={operations}
            for cpu in $(seq 0 {}); do (read self rest </proc/self/stat; {pin} >/dev/null; {load}) & done; wait",
            self.loads - 1
        );
        let before_us = self.workload_meter.total_us()?;
        let printed = self.stage.run(&self.workload_meter.metered(&script))?;
        let cpu_us = self.workload_meter.total_us()? - before_us;
        let rates: Vec<_> =
            printed.lines().filter_map(|line| number_before(line, " per second")).collect();
        ensure!(rates.len() == self.loads, "`{load}` failed:\n{printed}");
        let wall_us = rates.iter().map(|rate| 1e6 / rate).sum::<f64>() / self.loads as f64;
        Ok(Cost { wall_us, cpu_us: cpu_us / self.operations() })
    }

    fn operations(&self) -> f64 {
        f64::from(self.workload.operations) * self.loads as f64
    }

    fn trace(&self, tracer: &Tracer, untraced: Cost) -> Result<Round> {
        let pin = self.workload.tracer_cpu.map(|cpu| format!("taskset -pc {cpu} $$\n"));
        let script = self.tracer_meter.metered(&(pin.unwrap_or_default() + &tracer.script));
        let tracing = Background::start(self.stage, "tracer", &script)?;
        let settled_cpu_us = || {
            std::thread::sleep(SETTLING);
            self.tracer_meter.total_us()
        };
        let start_us = settled_cpu_us()?;
        let mut traced = self.load()?;
        let own_cpu_us = settled_cpu_us()? - start_us;
        traced.cpu_us += own_cpu_us / self.operations();
        let mut log = tracing.end().with_context(|| format!("{} failed", tracer.name))?;
        let ending_cpu_us = self.tracer_meter.total_us()? - start_us - own_cpu_us;

        if tracer.script.starts_with("perf ") {
            log = self.stage.run("perfweave latency -i out | head -1 | sed 's/ records* / /'")?;
        }
        let file = self.stage.scratch.path().join("out");
        let file_bytes = file.metadata().map_or(0, |file| file.len()) as f64;
        // Before the kernel writes it back, during the next run.
        let _ = fs::remove_file(file);
        Ok(Round {
            traced,
            untraced,
            own_cpu_us,
            ending_cpu_us,
            file_bytes,
            lost: number_before(&log, " lost").unwrap_or(0.0),
            events: number_before(&log, " scheduler events"),
        })
    }
}
