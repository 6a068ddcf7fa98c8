//! Compares two recordings row by row.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::change::{Change, Verdict};
use super::series::Series;
use super::side::{Measure, Side};
use super::{matching, requests};
use crate::analysis::latency::Row;
use crate::recording::read::Coverage;
use crate::text::{Printable, duration};
use crate::timeline::CauseName;

/// To count as changed, a row's waits or stalls must pass three thresholds. They must change by `LEAST_NS_A_SECOND` in
/// each second, by `LEAST_NS` over the length of the shorter recording, and by `LEAST_SHARE` of the time in which the
/// row was not idle.
const LEAST_NS_A_SECOND: f64 = 2e6;
const LEAST_NS: f64 = 25e6;
const LEAST_SHARE: f64 = 0.1;

pub struct DiffReport {
    /// The recording from before the change, and then the one from after it.
    pub sides: [Side; 2],
    /// The rows that changed come first, then the uncertain ones, and then the rest. Within each of these classes, the
    /// largest difference comes first.
    pub rows: Vec<RowChange>,
    pub requests: Option<Vec<Change>>,
    /// Sentences that say what was not compared, and why.
    pub notes: Vec<String>,
}

pub struct RowChange {
    /// The index of the row among each side's rows, or `None` for a side that lacks the row.
    pub places: [Option<usize>; 2],
    /// The figures, in nanoseconds a second. The total of the waits comes first and is followed by their causes. Then
    /// come the total of the stalls and their kinds.
    pub changes: Vec<Change>,
    pub verdict: Verdict,
    /// The size of the largest change whose verdict is not `Same`, or of the largest change if all are `Same`.
    pub size: f64,
}

/// Fails if the two recordings were made in such different ways that this alone would make their figures differ.
pub fn check_comparable(files: [(&Path, Coverage); 2]) -> Result<()> {
    for [(full, has), (other, lacks)] in [files, [files[1], files[0]]] {
        let (full, other) = (Printable::path(full), Printable::path(other));
        if has.has_facts && !lacks.has_facts {
            bail!(
                "{other} is perf's and {full} is perfweave's, and perf's waits start earlier and show no throttling; record both with one tool"
            );
        }
        ensure!(
            lacks.has_wakeups || !has.has_wakeups,
            "{other} has no wake-ups and {full} has, so they count different waits; record both with the same events"
        );
    }
    Ok(())
}

impl DiffReport {
    pub fn new(sides: [Side; 2]) -> Result<Self> {
        check_comparable(sides.each_ref().map(|side| (&*side.path, side.latency.coverage)))?;
        let rows = sides.each_ref().map(|side| &side.latency.rows[..]);
        ensure!(
            rows.iter().any(|rows| !rows.is_empty()),
            "no thread of either recording matches; widen the filters"
        );
        let mut notes = Vec::new();
        let mut both_have = |has: fn(Coverage) -> bool, what, effect| {
            let lacking = Vec::from_iter(sides.iter().filter(|side| !has(side.latency.coverage)));
            if let [side] = lacking[..] {
                notes.push(format!(
                    "{} was recorded without {what}, so {effect}.",
                    Printable::path(&side.path)
                ));
            }
            lacking.len() != 1
        };
        let has_causes =
            both_have(|has| has.has_interrupts, "--irq", "interrupts count as tasks in both");
        let has_stalls =
            both_have(|has| has.has_block_kinds, "the kinds of blocks", "stalls are not compared");
        let has_all_stalls = has_stalls
            && both_have(
                |has| has.has_sockets,
                "--sockets",
                "only stalls on file locks, kernel locks, disks and memory are compared",
            );
        // Marked requests are not comparable with those on sockets.
        let has_requests =
            both_have(|has| has.has_requests, "--request", "requests are not compared")
                && (sides.iter().all(|side| side.requests.is_none())
                    || both_have(
                        |has| has.has_requests || has.has_sockets,
                        "--sockets",
                        "requests are not compared",
                    ));
        let compared_as = |measure| match measure {
            Measure::Wait(CauseName::Irq | CauseName::Softirq, _) if !has_causes => {
                Some(Measure::Wait(CauseName::Task, false))
            }
            Measure::Stall(kind) if !has_stalls || (!has_all_stalls && !kind.is_always_stall()) => {
                None
            }
            measure => Some(measure),
        };
        if sides.iter().all(|side| !side.latency.coverage.has_block_kinds) {
            notes.push("Neither file tells idle threads from stalled ones, so any block that a task or a device ended counts as a stall.".to_owned());
        } else if sides.iter().all(|side| !side.latency.coverage.has_sockets) {
            notes.push("Neither file has --sockets, so perfweave cannot tell whether waits for input or for a condition held anything up.".to_owned());
        }
        let mut pairs = matching::pairs(rows, sides[0].latency.grouping);
        if pairs.iter().all(|pair| pair.contains(&None)) {
            notes.push("No row is in both recordings. Check that they are of the same work, and that no filter is on an id that only one has.".to_owned());
        }
        if let Some(side) =
            (0..2).find(|&side| sides[side].is_filtered && !sides[1 - side].is_filtered)
        {
            pairs.retain(|pair| pair[side].is_some());
            let name = Printable::path(&sides[side].path);
            notes.push(format!(
                "{name} was recorded with --only-target, so only its rows are compared."
            ));
        }
        if let least_ns @ 2.5e7.. = least_ns_a_second(&sides) {
            notes.push(format!(
                "A recording this short shows no change under {} a second; record for longer.",
                duration(least_ns as u64)
            ));
        }
        let mut rows: Vec<_> =
            pairs.into_iter().map(|places| compare(&sides, places, compared_as)).collect();
        rows.sort_by_key(|row| Reverse((row.verdict, row.size as u64)));
        Ok(Self {
            requests: requests::changes(&sides).filter(|_| has_requests),
            sides,
            rows,
            notes,
        })
    }

    /// Returns a sentence for each recording that is incomplete.
    pub fn omissions(&self) -> Vec<String> {
        let sentence = |side: &Side| {
            Some(format!(
                "{} is incomplete: {}.",
                Printable::path(&side.path),
                side.latency.omissions.clause()?
            ))
        };
        self.sides.iter().filter_map(sentence).collect()
    }

    pub fn rows_of(&self, change: &RowChange) -> [Option<&Row>; 2] {
        [0, 1].map(|side| change.places[side].map(|place| &self.sides[side].latency.rows[place]))
    }
}

fn least_ns_a_second(sides: &[Side; 2]) -> f64 {
    let shorter_seconds = sides[0].duration_ns().min(sides[1].duration_ns()) as f64 / 1e9;
    LEAST_NS_A_SECOND.max(LEAST_NS / shorter_seconds)
}

fn compare(
    sides: &[Side; 2],
    places: [Option<usize>; 2],
    compared_as: impl Fn(Measure) -> Option<Measure>,
) -> RowChange {
    let measures = |side: usize| {
        let own = places[side].into_iter().flat_map(move |place| &sides[side].measures[place]);
        own.filter_map(|(measure, series)| Some((compared_as(*measure)?, series)))
    };
    let rates = |is_meant: &dyn Fn(Measure) -> bool| {
        [0, 1].map(|side| {
            let meant = measures(side).filter(|&(measure, _)| is_meant(measure));
            Series::rate(meant.map(|(_, series)| series), sides[side].duration_ns())
        })
    };
    let [busy_before, busy_after] = [0, 1].map(|side| {
        let row = places[side].map(|place| &sides[side].latency.rows[place]);
        let busy_ns = row.map_or(0.0, |row| {
            [row.run_ns, row.wait_ns, row.stalled_ns].map(|ns| ns as f64).iter().sum()
        });
        busy_ns * 1e9 / sides[side].duration_ns() as f64
    });
    let least = least_ns_a_second(sides).max(LEAST_SHARE * busy_before.max(busy_after));
    let known: BTreeSet<_> = measures(0).chain(measures(1)).map(|(measure, _)| measure).collect();

    let mut changes = Vec::new();
    for (key, title, is_wait) in [("wait_ns", "waited", true), ("stalled_ns", "stalled", false)] {
        let is_of_it = |measure| {
            measure != Measure::Unended && matches!(measure, Measure::Wait(..)) == is_wait
        };
        let part = |&measure: &Measure| {
            let (key, title) = match measure {
                Measure::Wait(_, true) => {
                    ("causes.task.own".to_owned(), "behind its own threads".to_owned())
                }
                Measure::Wait(cause, false) => (
                    format!(
                        "causes.{}{}",
                        cause.as_str(),
                        if cause == CauseName::Task { ".neighbour" } else { "" }
                    ),
                    words_for(cause).to_owned(),
                ),
                Measure::Unended => return None,
                Measure::Stall(kind) => {
                    (format!("stalled.{}", kind.name()), format!("on {}", kind.name()))
                }
            };
            Some(Change::new(&key, &title, rates(&|found| found == measure), least).into_part())
        };
        let mut parts: Vec<_> =
            known.iter().filter(|&&measure| is_of_it(measure)).filter_map(part).collect();
        parts.sort_by(|a, b| b.size().total_cmp(&a.size()));
        changes
            .extend((!parts.is_empty()).then(|| Change::new(key, title, rates(&is_of_it), least)));
        changes.extend(parts);
    }
    let [unended_before, unended_after] = rates(&|measure| measure == Measure::Unended);
    for stall in changes.iter_mut().skip_while(|change| change.key != "stalled_ns") {
        stall.doubt_if_explained_by(unended_after.value - unended_before.value);
    }
    let verdict = changes.iter().map(|change| change.verdict).max().unwrap_or(Verdict::Same);
    let counted =
        changes.iter().filter(|change| change.verdict != Verdict::Same || verdict == Verdict::Same);
    RowChange { places, size: counted.map(Change::size).fold(0.0, f64::max), verdict, changes }
}

fn words_for(cause: CauseName) -> &'static str {
    match cause {
        CauseName::Task => "behind neighbours",
        CauseName::Irq => "behind irqs",
        CauseName::Softirq => "behind softirqs",
        CauseName::Idle => "for an idle CPU",
        cause => cause.as_str(),
    }
}
