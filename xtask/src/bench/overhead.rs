//! What each tracer adds to a workload, and how that compares with perf and Perfetto.

use anyhow::Result;

use super::estimate::Estimate;
use super::rounds::{self, Round};
use super::spread::Spread;
use super::stage::Stage;
use super::tracers::{CONTROL, PERF, PERFETTO, Tracer};
use super::workloads::Workload;

fn added_wall_us(round: &Round) -> f64 {
    round.traced.wall_us - round.untraced.wall_us
}

fn added_cpu_us(round: &Round) -> f64 {
    round.traced.cpu_us - round.untraced.cpu_us
}

/// Prints the tables, and returns the wall time that each tracer added.
pub fn compare(
    stage: &Stage,
    workload: &Workload,
    tracers: &[Tracer],
) -> Result<Vec<(String, Estimate)>> {
    let rounds = rounds::run(stage, workload, tracers)?;
    let all = || rounds.iter().flatten();
    let events = Spread::of(all().filter_map(|round| round.events)).median;
    println!(
        "\n## {}\n\nUntraced, {} takes {:.2} µs, and {:.2} µs of CPU. Medians of {} rounds, with 95% intervals.",
        workload.name,
        workload.operation,
        Spread::of(all().map(|round| round.untraced.wall_us)).median,
        Spread::of(all().map(|round| round.untraced.cpu_us)).median,
        stage.rounds,
    );
    print_beside_peers("Wall time added, µs", 3, tracers, &rounds, added_wall_us);
    print_beside_peers("CPU time added, µs", 3, tracers, &rounds, added_cpu_us);
    // Only perfweave counts them, and it may have been left out.
    if events.is_finite() {
        println!("\nA run has {events:.0} scheduler events.");
        let own_ns = |round: &Round| round.own_cpu_us * 1e3 / events;
        print_beside_peers("Own CPU, ns an event", 0, tracers, &rounds, own_ns);
    }
    print_files_and_loss(tracers, &rounds, events);
    let added = rounds.iter().map(|own| Estimate::of(own.iter().map(added_wall_us)));
    Ok(tracers.iter().map(|tracer| tracer.name.clone()).zip(added).collect())
}

/// `events` is how many a run has, or NaN.
fn print_files_and_loss(tracers: &[Tracer], rounds: &[Vec<Round>], events: f64) {
    println!("\n| | CPU to stop, ms | File, bytes an event | Lost |\n|---|---:|---:|---:|");
    for (tracer, own) in tracers.iter().zip(rounds).filter(|(tracer, _)| tracer.name != CONTROL) {
        let median = |of: fn(&Round) -> f64| Spread::of(own.iter().map(of)).median;
        let event_bytes = median(|round| round.file_bytes) / events;
        println!(
            "| {} | {:.0} | {} | {} |",
            tracer.name,
            median(|round| round.ending_cpu_us) / 1e3,
            if events.is_finite() { format!("{event_bytes:.1}") } else { String::new() },
            own.iter().map(|round| round.lost).sum::<f64>()
        );
    }
}

fn print_beside_peers(
    title: &str,
    digits: usize,
    tracers: &[Tracer],
    rounds: &[Vec<Round>],
    figure: impl Fn(&Round) -> f64,
) {
    let figures: Vec<Vec<_>> = rounds.iter().map(|own| own.iter().map(&figure).collect()).collect();
    println!("\n| | {title} | Share of perf's | Share of Perfetto's |\n|---|---|---|---|");
    for (tracer, own) in tracers.iter().zip(&figures) {
        let [of_perf, of_perfetto] = [PERF, PERFETTO].map(|name| {
            let peer = tracers.iter().position(|peer| peer.name == name);
            match peer.filter(|_| ![name, CONTROL].contains(&&*tracer.name)) {
                Some(peer) => Estimate::of_ratio(own, &figures[peer])
                    .map_or("cannot be told apart".to_owned(), |ratio| ratio.to_string()),
                None => String::new(),
            }
        });
        let estimate = Estimate::of(own.iter().copied());
        println!("| {} | {estimate:.digits$} | {of_perf} | {of_perfetto} |", tracer.name);
    }
}
