//! What `--request` and `--sockets` add to a request and to PostgreSQL, and the report's memory.

use anyhow::{Context, Result};

use super::spread::Spread;
use super::stage::{Stage, number_before};

const CALLS: u32 = 100_000;
/// The kernel's own uprobes, which count and record nothing.
const COUNTING: &str = "
    events=/sys/kernel/tracing/uprobe_events; trap 'echo -:bench$$/in >>$events; echo -:bench$$/out >>$events' EXIT
    entry=$BIN/requests:$(requests entry)
    echo p:bench$$/in $entry >>$events; echo r:bench$$/out $entry >>$events
    perf stat -o /dev/null -e bench$$:in,bench$$:out";

/// Each with the workload's step. The first is what the others are measured against.
const MARKINGS: [(&str, &str, &str); 7] = [
    ("record", "perfweave record -q -o out", "many"),
    ("perf stat, counting an entry and a return", COUNTING, "many"),
    (
        "a function, outside the target",
        "perfweave record -q -o out -t $$ --request $BIN/requests:handle",
        "many",
    ),
    ("a function", "perfweave record -q -o out --request requests:handle", "many"),
    (
        "with a string as its label",
        "perfweave record -q -o out --request requests:handle --request-label arg0:str",
        "many",
    ),
    (
        "a function with a stack protector",
        "perfweave record -q -o out --request requests:guarded",
        "guards",
    ),
    (
        "two USDT probes",
        "perfweave record -q -o out --request requests:usdt:shop:start..usdt:shop:done",
        "probes",
    ),
];

/// The first is what the others are measured against.
const RECORDINGS: [(&str, &str); 8] = [
    ("record", "-p $server"),
    ("the same again", "-p $server"),
    (
        "two probes, outside the target",
        "--request $binary:usdt:postgresql:query__start..usdt:postgresql:query__done",
    ),
    ("--request postgres", "-p $server --request postgres"),
    ("with labels", "-p $server --request postgres --request-label arg0:str"),
    ("--sockets, with neither end a target", "-t $$ --sockets"),
    ("--sockets", "-p $server --sockets"),
    ("--request-label auto", "-p $server --request-label auto"),
];

/// The recorder's options for a server on a socket. The first is what the others are measured against.
const SOCKET_RECORDINGS: [(&str, &str); 5] = [
    ("record", "-p $server"),
    ("the same again", "-p $server"),
    ("--sockets, with neither end a target", "-t $$ --sockets"),
    ("--sockets", "-p $server --sockets"),
    ("--request-label auto", "-p $server --request-label auto"),
];

/// The place in [`SOCKET_RECORDINGS`] of the recording in which neither end is a target.
const NEITHER_END: usize = 2;

/// Starts `$server`, which does nothing but answer.
const TURNS_SERVER: &str = "
    rm -f out port; taskset -pc 1 $$; taskset -c 0 turns serve & server=$!; trap 'kill $server' EXIT
    until [ -e port ]; do kill -0 $server; sleep 0.01; done";

const SERVER: &str = concat!(
    "trap 'stop; wait' EXIT\n",
    include_str!("postgres.sh"),
    "binary=$(awk '/postgres-server/ { print $6; exit }' /proc/$server/maps)"
);

pub fn compare(stage: &Stage) -> Result<()> {
    each_request(stage)?;
    memory(stage, "marked", |calls| {
        format!(
            "rm -f out; perfweave record -q -o out --request requests:handle --request-label arg1 -- requests many:{calls} 2>/dev/null"
        )
    })
}

pub fn compare_sockets(stage: &Stage) -> Result<()> {
    each_request_on_a_socket(stage)?;
    postgres(stage)?;
    memory(stage, "on a socket", |calls| {
        format!(
            "{TURNS_SERVER}\nperfweave record -q -N -o out -p $server --request-label auto -- taskset -c 0 turns {calls}"
        )
    })
}

/// The server and its client share a CPU, so a round trip also has what the probes add at the client. The client is no
/// target and does just what the server does, so its part is half of what is added when neither end is a target.
fn each_request_on_a_socket(stage: &Stage) -> Result<()> {
    let runs = stage.interleave(&SOCKET_RECORDINGS, |(_, options)| {
        let script = format!(
            "{TURNS_SERVER}\nperfweave record -q -N -o out {options} -- taskset -c 0 turns {CALLS}"
        );
        figure(stage, &script, " ns each")
    })?;
    println!(
        "\n## Sockets: added to each request, µs\n\nUnder `record`: {} µs.\n",
        Spread::of(runs[0].iter().map(|ns| ns / 1e3))
    );
    let added_us = |index: usize, round: usize| (runs[index][round] - runs[0][round]) / 1e3;
    println!("| Recording | To the round trip (quartiles) | At the server |\n|---|---|---|");
    for (index, (name, options)) in SOCKET_RECORDINGS.iter().enumerate().skip(1) {
        let rounds = || 0..stage.rounds;
        let has_probes = *options != SOCKET_RECORDINGS[0].1;
        let clients_us = |round| if has_probes { added_us(NEITHER_END, round) / 2.0 } else { 0.0 };
        println!(
            "| {name} | {:.2} | {:.2} |",
            Spread::of(rounds().map(|round| added_us(index, round))),
            Spread::of(rounds().map(|round| added_us(index, round) - clients_us(round)))
        );
    }
    Ok(())
}

fn figure(stage: &Stage, script: &str, unit: &str) -> Result<f64> {
    let printed = stage.run(script)?;
    number_before(&printed, unit).with_context(|| format!("no figure in:\n{printed}"))
}

fn each_request(stage: &Stage) -> Result<()> {
    let runs = stage.interleave(&MARKINGS, |(_, tracer, step)| {
        let script = format!(
            "rm -f out; taskset -pc 1 $$\n{tracer} -- taskset -c 0 $BIN/requests {step}:{CALLS}"
        );
        figure(stage, &script, " ns each")
    })?;
    println!(
        "\n## Requests: added to each, µs\n\n| Marking | Added (quartiles) | Of perf stat's |\n|---|---|---:|"
    );
    let added = |own: &[f64]| {
        Spread::of(own.iter().zip(&runs[0]).map(|(ns, plain_ns)| (ns - plain_ns) / 1e3))
    };
    for ((name, ..), own) in MARKINGS.iter().zip(&runs).skip(1) {
        println!("| {name} | {} | {:.2} |", added(own), added(own).median / added(&runs[1]).median);
    }
    Ok(())
}

/// Many short runs on one server, since the machine's speed drifts. One CPU has the server, its clients and the
/// recorder, so that all that is added comes out of the throughput.
fn postgres(stage: &Stage) -> Result<()> {
    let mut rates = RECORDINGS.map(|_| Vec::new());
    for round in 0..stage.rounds {
        let order = Vec::from_iter(
            (0..4 * RECORDINGS.len())
                .map(|turn| (turn + turn / RECORDINGS.len() + round) % RECORDINGS.len()),
        );
        let run = |&index: &usize| {
            format!(
                "rm -f out; perfweave record -q -N -o out {} -- pgbench -c 4 -t 250 2>/dev/null",
                RECORDINGS[index].1
            )
        };
        let printed = stage.run(&format!(
            "taskset -pc 0 $$\n{SERVER}\n{}",
            Vec::from_iter(order.iter().map(run)).join("\n")
        ))?;
        let found = printed.lines().filter_map(|line| number_before(line, " (without initial"));
        order.iter().zip(found).for_each(|(&index, rate)| rates[index].push(rate));
    }
    println!(
        "\n## Requests: PostgreSQL\n\nUnder `record`: {:.0} transactions a second.\n",
        Spread::of(rates[0].iter().copied())
    );
    println!("| Recording | Slowed, % (quartiles) | Standard error |\n|---|---|---:|");
    for ((name, _), own) in RECORDINGS.iter().zip(&rates).skip(1) {
        let slowed =
            Spread::of(own.iter().zip(&rates[0]).map(|(rate, plain)| 100.0 * (1.0 - rate / plain)));
        // Of the median, were the differences normal.
        let error =
            0.93 * (slowed.upper_quartile - slowed.lower_quartile) / (own.len() as f64).sqrt();
        println!("| {name} | {slowed:.1} | {error:.1} |");
    }
    Ok(())
}

/// `record` gives the script that records a number of requests to `out`.
fn memory(stage: &Stage, kind: &str, record: impl Fn(u32) -> String) -> Result<()> {
    println!(
        "\n## Requests {kind}: the report\n\n| Requests | Counted | s | MiB |\n|---:|---:|---:|---:|"
    );
    for calls in [CALLS, 10 * CALLS, 30 * CALLS] {
        let printed = stage.run(&format!(
            r#"{}
            busybox time -f '%e seconds, %M KiB' perfweave requests -i out --json >report; rm out
            sed -n 's/.*"count": \([0-9]*\).*/\1 counted/p' report | head -1"#,
            record(calls)
        ))?;
        let [counted, seconds, kib] = [" counted", " seconds", " KiB"]
            .map(|unit| number_before(&printed, unit).unwrap_or(f64::NAN));
        println!("| {calls} | {counted} | {seconds} | {:.0} |", kib / 1024.0);
    }
    Ok(())
}
