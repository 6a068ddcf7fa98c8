//! `record --runtimes` beside `record --call-graph unwind` and py-spy, on two saturated web applications.
//!
//! The difference is far less than a machine's speed drifts between two recordings. So two copies of a server run on
//! one CPU, each under its own recorder, and take turns at loads of a tenth of a second. In each round the recorders
//! also change servers, which cancels whatever makes one copy faster than the other.

mod recorder;
mod server;

use std::thread::sleep;

use anyhow::{Context, Result};

use super::background::Background;
use super::cpu_meter::CpuMeter;
use super::estimate::Estimate;
use super::rounds::DRAINING;
use super::stage::{Stage, number_before};
use recorder::{RATE_HZ, Recorder, Samples};
pub use server::programs;
use server::{Application, FLASK, OFF_SERVERS_CPU, SYMFONY, Server};

/// Each with the name of its file. The second is measured against the first.
const RECORDINGS: [(&str, &str); 2] = [("native", "--call-graph unwind"), ("named", "--runtimes")];
/// The order in which the two recordings' servers are loaded. It cancels a steady drift.
const TURNS: [usize; 8] = [0, 1, 1, 0, 1, 0, 0, 1];
/// In one load, which takes either server about a tenth of a second.
const REQUESTS: u32 = 50;
const PY_SPY_OPTIONS: [&str; 2] = ["", "--nonblocking"];

/// What one recorder and its server did in their turns.
#[derive(Clone, Copy, Default)]
struct Side {
    /// These two are for each request. The CPU is the server's, with the probes, plus the recorder's.
    wall_us: f64,
    cpu_us: f64,
    /// These two are for each sample.
    recorder_us: f64,
    probes_us: f64,
}

/// The two halves of a round. Each has its sides in the order of [`RECORDINGS`], and the samples of `--runtimes`.
struct Round([([Side; 2], Samples); 2]);

impl Round {
    fn mean(&self, of: impl Fn(&Side, &Side) -> f64) -> f64 {
        let [first, second] = self.0.map(|([native, named], _)| of(&native, &named));
        first.midpoint(second)
    }
}

pub fn compare(stage: &Stage) -> Result<()> {
    for (application, py_spy_options) in [(&FLASK, &PY_SPY_OPTIONS[..]), (&SYMFONY, &[])] {
        let start = |name| Server::start(stage, application, name);
        let servers = [start("left")?, start("right")?];
        let halves = stage.interleave(&[0, 1], |&half| {
            let sides = take_turns(stage, &servers, half)?;
            Ok((sides, Samples::read(stage, application, RECORDINGS[1].0)?))
        })?;
        let rounds = Vec::from_iter(halves[0].iter().zip(&halves[1]).map(|(a, b)| Round([*a, *b])));
        let peers =
            stage.interleave(py_spy_options, |options| py_spy_us(stage, &servers[0], options))?;
        print(application, &rounds, &peers);
    }
    Ok(())
}

fn take_turns(stage: &Stage, servers: &[Server; 2], half: usize) -> Result<[Side; 2]> {
    // The recorders also change the order in which they start, since the probes that run first find the caches cold.
    let mut recorders = both(|place| {
        let (name, options) = RECORDINGS[place ^ half];
        Recorder::start(stage, &servers[place], name, options)
    })?;
    recorders.rotate_left(half);
    let servers = [&servers[half], &servers[half ^ 1]];
    let load = |side: usize| servers[side].load(REQUESTS);
    let servers_us = || both(|side| servers[side].meter.total_us());
    let drained_us = || {
        sleep(DRAINING);
        both(|side| recorders[side].meter.total_us())
    };

    // A first load takes what a recorder pays only once, such as reading unwind tables and describing functions.
    let servers_at_start_us = servers_us()?;
    both(load)?;
    let (recorders_before_us, servers_before_us) = (drained_us()?, servers_us()?);
    let mut wall_us = [0.0; 2];
    for side in TURNS {
        wall_us[side] += 1e6 / load(side)? / (TURNS.len() / 2) as f64;
    }
    let (recorders_after_us, servers_after_us) = (drained_us()?, servers_us()?);

    // Timing the probes slows them, so it has a load of its own.
    let timing = Background::start(stage, "timing", r#"exec bpf_stats "$@""#)?;
    let probes_us = both(|side| {
        let before_us = recorders[side].probes_us()?;
        load(side)?;
        Ok(recorders[side].probes_us()? - before_us)
    })?;
    timing.end()?;
    let servers_at_end_us = servers_us()?;
    let samples = recorders.map(Recorder::end).into_iter().collect::<Result<Vec<_>>>()?;

    both(|side| {
        // The samples are spread evenly over the server's CPU time.
        let rate = samples[side] / (servers_at_end_us[side] - servers_at_start_us[side]);
        let server_us = servers_after_us[side] - servers_before_us[side];
        let recorder_us = recorders_after_us[side] - recorders_before_us[side];
        let requests = f64::from(REQUESTS) * (TURNS.len() / 2) as f64;
        Ok(Side {
            wall_us: wall_us[side],
            cpu_us: (server_us + recorder_us) / requests,
            recorder_us: recorder_us / (rate * server_us),
            probes_us: probes_us[side]
                / (rate * (servers_at_end_us[side] - servers_after_us[side])),
        })
    })
}

fn both<T>(mut measure: impl FnMut(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([measure(0)?, measure(1)?])
}

/// Returns py-spy's CPU for each sample. Its start and its end are left out, and the samples that it gave up are counted.
fn py_spy_us(stage: &Stage, server: &Server, options: &str) -> Result<f64> {
    let (meter, [_, worker]) = (CpuMeter::new("py-spy")?, server.pids()?);
    // Without `--idle` it would not count the samples just before and after the load.
    let spying = meter.metered(&format!(
        r#"{OFF_SERVERS_CPU}; : >printed
        env --default-signal py-spy record --idle -r {RATE_HZ} -f raw -o spied -p {worker} {options} >printed &
        until grep -q Sampling printed; do kill -0 $!; sleep 0.005; done
        "$@"; kill -INT $!; wait $!
        sed -n 's/.*Samples: \([0-9]*\) Errors: \([0-9]*\).*/\1 taken, \2 failed/p' printed"#
    ));
    let spying = Background::start(stage, "py-spy", &spying)?;
    let before_us = meter.total_us()?;
    server.load(6 * REQUESTS)?;
    let cpu_us = meter.total_us()? - before_us;
    let printed = spying.end()?;
    let counts = number_before(&printed, " taken").zip(number_before(&printed, " failed"));
    let (samples, errors) = counts.with_context(|| format!("no figure in:\n{printed}"))?;
    Ok(cpu_us / (samples + errors))
}

/// `py_spy_us` has the rounds of each of [`PY_SPY_OPTIONS`], or nothing.
fn print(application: &Application, rounds: &[Round], py_spy_us: &[Vec<f64>]) {
    type Figure<'a> = &'a dyn Fn(&Side, &Side) -> f64;
    let estimate = |of: Figure| Estimate::of(rounds.iter().map(|round| round.mean(of)));
    let total = |of: fn(&Samples) -> u64| {
        rounds.iter().flat_map(|round| &round.0).map(|(_, samples)| of(samples)).sum::<u64>()
    };
    let (interpreted, whole) = (total(|it| it.interpreted), total(|it| it.whole));
    println!(
        "\n## Runtimes: {}\n\nUnder `--call-graph unwind`: {:.0} requests a second.\n",
        application.name,
        estimate(&|native, _| 1e6 / native.wall_us)
    );
    println!(
        "Of {} samples, {interpreted} are in the interpreter, {:.0} frames deep on average. {whole} of those, or {:.2}%, \
         have the program's whole stack.\n",
        total(|it| it.all),
        total(|it| it.program_frames) as f64 / interpreted as f64,
        100.0 * whole as f64 / interpreted as f64,
    );

    println!("| `--runtimes` beyond `--call-graph unwind` | % (95% interval) |\n|---|---|");
    let slowdowns: [(&str, Figure); 3] = [
        ("Time for each request", &|native, named| named.wall_us / native.wall_us - 1.0),
        ("CPU for each request, with the recorder's", &|native, named| {
            named.cpu_us / native.cpu_us - 1.0
        }),
        ("The probes' run time, as a share of the server's", &|native, named| {
            (named.probes_us - native.probes_us) * f64::from(RATE_HZ) / 1e6
        }),
    ];
    for (name, share) in slowdowns {
        println!("| {name} | {} |", estimate(&|native, named| 100.0 * share(native, named)));
    }

    let peers = Vec::from_iter(py_spy_us.iter().map(|own| Estimate::of(own.iter().copied())));
    let cheaper_us = peers.iter().map(|peer| peer.median).reduce(f64::min);
    println!(
        "\n| CPU for each sample | µs (95% interval) | Of the cheaper py-spy's |\n|---|---|---:|"
    );
    let row = |name: &str, cost: Estimate| {
        let share = cheaper_us.map(|peer_us| format!("{:.2}", cost.median / peer_us));
        println!("| {name} | {cost:.1} | {} |", share.unwrap_or_default());
    };
    let whole_us = |side: &Side| side.recorder_us + side.probes_us;
    let costs: [(&str, Figure); 4] = [
        ("Interpreter frames, in the recorder", &|native, named| {
            named.recorder_us - native.recorder_us
        }),
        ("Interpreter frames, in the probes", &|native, named| named.probes_us - native.probes_us),
        ("Interpreter frames, in both", &|native, named| whole_us(named) - whole_us(native)),
        ("The whole of `--runtimes`, in both", &|_, named| whole_us(named)),
    ];
    costs.into_iter().for_each(|(name, cost)| row(name, estimate(cost)));
    for (options, cost) in PY_SPY_OPTIONS.iter().zip(peers) {
        row(format!("py-spy {options}").trim_end(), cost);
    }
}
