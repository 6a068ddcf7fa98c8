//! Runs a workload under each tracer in turn, with an untraced run between each two.

use std::fs;
use std::panic::resume_unwind;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use super::background::Background;
use super::cpu_meter::CpuMeter;
use super::stage::{Stage, number_before};
use super::tracers::Tracer;
use super::workloads::{Placement, Workload};

/// For a tracer's rings to be drained after a run.
pub const DRAINING: Duration = Duration::from_millis(250);

/// A run is this many loads in a row. A virtual machine's neighbours slow it by a quarter for up to a second,
/// and mostly spare one of them.
const LOADS_IN_A_RUN: usize = 4;

/// Of one operation.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The mean of a run's loads, or the least where the tracer has a CPU of its own. A tracer works in bursts,
    /// which one load may escape.
    pub wall_us: f64,
    /// The workload's least, with the probes that run in its tasks, plus the tracer's own mean.
    pub cpu_us: f64,
}

/// The second of two traced runs.
pub struct Round {
    pub traced: Cost,
    /// The mean of the runs just before and just after.
    pub untraced: Cost,
    /// The tracer's own, during the run and until its rings are drained.
    pub own_cpu_us: f64,
    /// What it takes after that, to stop.
    pub ending_cpu_us: f64,
    pub file_bytes: f64,
    pub lost: f64,
    /// Only perfweave reports this.
    pub events: Option<f64>,
}

struct Runner<'a> {
    stage: &'a Stage,
    workload: &'a Workload,
    /// One for each of the loads that run at once, with its server.
    meters: Vec<CpuMeter>,
    /// The cgroup above those. A tracer has its folder in `$workload`.
    all_loads: CpuMeter,
    tracer_meter: CpuMeter,
}

/// Each tracer's rounds, in order.
pub fn run(stage: &Stage, workload: &Workload, tracers: &[Tracer]) -> Result<Vec<Vec<Round>>> {
    let loads = match workload.placement {
        Placement::EachCpu => std::thread::available_parallelism()?.get(),
        _ => 1,
    };
    let all_loads = CpuMeter::new("loads")?;
    let meters =
        (0..loads).map(|cpu| CpuMeter::new(&format!("loads/{cpu}"))).collect::<Result<_>>()?;
    let runner =
        Runner { stage, workload, meters, all_loads, tracer_meter: CpuMeter::new("tracer")? };
    let _servers = runner.start_servers()?;
    // The first warms the caches.
    let mut before = runner.run().and_then(|_| runner.run())?;
    stage.interleave(tracers, |tracer| {
        let mut round = runner.trace(tracer, before)?;
        let after = runner.run()?;
        round.untraced.wall_us = before.wall_us.midpoint(after.wall_us);
        round.untraced.cpu_us = before.cpu_us.midpoint(after.cpu_us);
        before = after;
        Ok(round)
    })
}

impl Runner<'_> {
    fn start_servers(&self) -> Result<Vec<Background>> {
        let Some(server) = self.workload.server else { return Ok(Vec::new()) };
        let start = |(cpu, meter): (usize, &CpuMeter)| {
            let script =
                format!("cpu={cpu}; taskset -pc $cpu $$; trap 'stop; wait' EXIT\n{server}\n\"$@\"");
            let script = meter.metered(&script);
            Background::start(self.stage, &format!("server{cpu}"), &script)
        };
        self.meters.iter().enumerate().map(start).collect()
    }

    fn run(&self) -> Result<Cost> {
        let each = std::thread::scope(|scope| {
            let runs = Vec::from_iter(
                (0..self.meters.len()).map(|cpu| scope.spawn(move || self.run_on(cpu))),
            );
            let ended =
                |run: ScopedJoinHandle<_>| run.join().unwrap_or_else(|panic| resume_unwind(panic));
            runs.into_iter().map(ended).collect::<Result<Vec<Cost>>>()
        })?;
        let mean = |of: fn(&Cost) -> f64| each.iter().map(of).sum::<f64>() / each.len() as f64;
        Ok(Cost { wall_us: mean(|cost| cost.wall_us), cpu_us: mean(|cost| cost.cpu_us) })
    }

    fn run_on(&self, cpu: usize) -> Result<Cost> {
        let Workload { load, operations, placement, tracer_cpu, .. } = *self.workload;
        let meter = &self.meters[cpu];
        let pin = if placement == Placement::Anywhere { "" } else { "taskset -pc $cpu $$" };
        let script = meter.metered(&format!("cpu={cpu} operations={operations}\n{pin}\n{load}"));
        let (mut least_cpu_us, mut least_wall_us, mut wall_us) =
            (f64::INFINITY, f64::INFINITY, 0.0);
        for _ in 0..LOADS_IN_A_RUN {
            let before_us = meter.total_us()?;
            let printed = self.stage.run(&script)?;
            least_cpu_us = least_cpu_us.min(meter.total_us()? - before_us);
            let rate = number_before(&printed, " per second")
                .with_context(|| format!("no figure in:\n{printed}"))?;
            least_wall_us = least_wall_us.min(1e6 / rate);
            wall_us += 1e6 / rate / LOADS_IN_A_RUN as f64;
        }
        Ok(Cost {
            wall_us: if tracer_cpu.is_some() { least_wall_us } else { wall_us },
            cpu_us: least_cpu_us / f64::from(operations),
        })
    }

    /// In a run.
    fn operations(&self) -> f64 {
        f64::from(self.workload.operations) * (LOADS_IN_A_RUN * self.meters.len()) as f64
    }

    fn trace(&self, tracer: &Tracer, untraced: Cost) -> Result<Round> {
        let pin = self.workload.tracer_cpu.map(|cpu| format!("taskset -pc {cpu} $$\n"));
        let (pin, workload) = (pin.unwrap_or_default(), self.all_loads.cgroup.display());
        let script =
            self.tracer_meter.metered(&format!("{pin}workload={workload}\n{}", tracer.script));
        let tracing = Background::start(self.stage, "tracer", &script)?;
        let drained_cpu_us = || {
            std::thread::sleep(DRAINING);
            self.tracer_meter.total_us()
        };
        // A first run takes what a tracer pays only once, such as faulting its buffers in.
        let start_us = self.run().and_then(|_| drained_cpu_us())?;
        let mut traced = self.run()?;
        let own_cpu_us = drained_cpu_us()? - start_us;
        traced.cpu_us += own_cpu_us / self.operations();
        let mut log = tracing.end().with_context(|| format!("{} failed", tracer.name))?;
        let ending_cpu_us = self.tracer_meter.total_us()? - start_us - own_cpu_us;

        if tracer.script.starts_with("perf ") {
            log = self.stage.run("perfweave check -i out | head -1")?;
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
            file_bytes: file_bytes / 2.0,
            lost: number_before(&log, " lost").unwrap_or(0.0),
            events: number_before(&log, " scheduler events").map(|events| events / 2.0),
        })
    }
}
