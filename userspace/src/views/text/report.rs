//! `perfweave report` as text.

use std::io::{self, Write};

use super::next_command::{self, Source};
use super::{delay, findings, not_shown};
use crate::analysis::report::{Ranked, Report, ServerLoad};
use crate::events::TargetKind;
use crate::recording::read::{BlindSpot, Coverage};
use crate::text::{Printable, count, duration, sudo, terminal};
use crate::timeline::describe;

/// The report takes no more rows than this unless more findings are asked for, which leaves room for two prompts.
const SCREEN_ROWS: usize = 22;
const SCREEN_COLUMNS: usize = 100;
const TARGETS_NAMED: usize = 3;

/// Says what the report is about, as in `10.0 s of shop: 41,208 requests to nginx :80, p50 600 µs, p99 148 ms`.
pub fn heading(report: &Report) -> String {
    let load = |ServerLoad { server, durations, .. }: &ServerLoad| {
        let [median, tail] = [50, 99].map(|percent| duration(durations.percentile_ns(percent)));
        let (requests, server) =
            (count(durations.count, "request"), describe::server_by_port(server));
        format!(": {requests} to {server}, p50 {median}, p99 {tail}")
    };
    let (length, load) = (
        duration(report.extent.duration_ns()),
        report.servers.iter().find(|load| load.durations.count > 0).map(load),
    );
    format!("{length} of {}{}", subject(report), load.unwrap_or_default())
}

fn subject(report: &Report) -> String {
    let mut names = Vec::from_iter(report.targets.iter().map(|target| match target.kind {
        TargetKind::Thread => format!("{}/{}", Printable(&target.name), target.id),
        _ => Printable(&target.name).to_string(),
    }));
    names.sort();
    names.dedup();
    if names.len() > TARGETS_NAMED {
        let others = names.split_off(TARGETS_NAMED - 1);
        names.push(count(others.len() as u64, "other program"));
    }
    match names.split_last() {
        None if report.is_filtered => "the chosen threads".to_owned(),
        None => format!("the whole machine ({})", count(report.extent.cpus(), "CPU")),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// Returns the sentence that follows the findings, of which `shown` are listed.
pub fn verdict(report: &Report, shown: usize, coverage: Coverage) -> String {
    let caveat =
        if blind_spots(coverage).is_empty() { "" } else { " in what this recording shows" };
    match report.findings.len().saturating_sub(shown) as u64 {
        0 if shown > 0 => format!("Nothing else stands out{caveat}."),
        0 if report.servers.is_empty() => {
            format!("Nothing stands out{caveat}: no thread was held up for long.")
        }
        0 => format!("Nothing stands out{caveat}: no request or thread was held up for long."),
        more => format!("{} cost less; --top 0 shows all.", count(more, "more finding")),
    }
}

/// Returns what the recording cannot show of the causes that the report looks for.
pub fn blind_spots(coverage: Coverage) -> Vec<BlindSpot> {
    let coverage = coverage.for_tables();
    let mut spots = match coverage.has_requests {
        true => coverage.blind_spots_of_requests(),
        false => coverage.blind_spots_for(true),
    };
    spots.extend(coverage.blind_spots_of_stacks(false));
    spots
}

fn paragraph(number: usize, Ranked { finding, example }: &Ranked, source: Source) -> String {
    let columns = Some(terminal::width().min(SCREEN_COLUMNS));
    let sentence = findings::summary(finding) + ".";
    let sentence = terminal::hanging(&format!("{number}. "), &sentence, 0, columns).join("\n");
    let heading = delay::heading(example, example.duration_ns());
    let example_line = terminal::fitted(&format!("     Example: {heading}"), columns);
    let see = next_command::can_be_read_again(source.input).then(|| {
        let words = next_command::words(&next_command::for_example(example, source));
        format!("     See: {}perfweave{words}\n", sudo())
    });
    format!("{sentence}\n{example_line}\n{}\n", see.unwrap_or_default())
}

/// Prints the `top` findings, or all of them for zero, or without a number as many as fit on one screen.
pub fn print(
    out: &mut impl Write,
    report: &Report,
    top: Option<usize>,
    source: Source,
    coverage: Coverage,
) -> io::Result<()> {
    let (mut opening, mut closing) = (terminal::wrapped(&heading(report)) + "\n\n", Vec::new());
    not_shown::print(&mut closing, &blind_spots(coverage), coverage)?;
    let (closing, mut shown) = (String::from_utf8_lossy(&closing), 0);
    for (ranked, number) in report.findings.iter().zip(1..) {
        let paragraph = paragraph(number, ranked, source);
        let rows = [&*opening, &*paragraph, &*closing].map(|text| text.lines().count());
        let fits =
            top.map_or(rows.iter().sum::<usize>() < SCREEN_ROWS, |top| top == 0 || number <= top);
        if !fits && shown > 0 {
            break;
        }
        (opening, shown) = (opening + &paragraph, number);
    }
    write!(out, "{opening}{}\n{closing}", verdict(report, shown, coverage))
}
