//! Compares the requests of two recordings: their rate, their failures and their durations.

use super::change::{Change, STANDARD_ERRORS, Verdict};
use super::series::Estimate;
use super::side::Side;
use crate::analysis::histogram::Histogram;
use crate::analysis::requests::Summary;
use crate::events::Ending;
use crate::timeline::ACTIVITIES;

/// A part of the mean request counts as changed only if it moved by more than this share of the whole mean.
const LEAST_SHARE: f64 = 0.1;
/// With fewer requests than this, the slowest one recorded says little about how slow requests can be.
const FEW_REQUESTS: u64 = 100;
pub const RATE_KEY: &str = "per_second";
/// The keys of the figures that are numbers of requests rather than times.
pub const COUNT_KEYS: [&str; 2] = ["unfinished", "stuck"];

/// Compares the requests, or returns `None` unless both recordings have requests. The rate and the counts come first,
/// and the remaining figures are in nanoseconds.
pub fn changes(sides: &[Side; 2]) -> Option<Vec<Change>> {
    let reports = [sides[0].requests.as_ref()?, sides[1].requests.as_ref()?];
    let rates = sides.each_ref().map(|side| side.request_rate);
    let mut changes = vec![Change::new(RATE_KEY, "a second", rates, 0.0)];
    changes.extend(unfinished(sides, reports));
    let stuck = stuck(sides, reports);
    let more_stuck = stuck.as_ref().map_or(0.0, |stuck| stuck.after - stuck.before);
    changes.extend(stuck);
    let fewest = reports[0].durations.count.min(reports[1].durations.count);
    if fewest == 0 {
        return Some(changes);
    }
    let percentiles = |percent| reports.map(|of| percentile(&of.durations, percent));
    let means = reports.map(|report| mean(report, report.all.total_ns()));
    for (key, title, estimates) in [
        ("p50_ns", "p50", percentiles(50)),
        ("p99_ns", "p99", percentiles(99)),
        ("mean_ns", "mean", means),
    ] {
        let mut change = Change::new(key, title, estimates, 0.0);
        let is_rough =
            estimates.iter().any(|estimate| STANDARD_ERRORS * estimate.error > estimate.value);
        // These figures leave out the requests that are stuck, which are the slowest of all.
        if more_stuck != 0.0 {
            change.doubt_if_explained_by(more_stuck * f64::INFINITY);
        }
        let is_in_doubt =
            is_rough || more_stuck != 0.0 || (key == "p99_ns" && fewest < FEW_REQUESTS);
        changes.push(if is_in_doubt { change.doubting_sameness() } else { change });
    }
    let least = LEAST_SHARE * means[0].value.max(means[1].value);
    let part = |(place, title): (usize, &&str)| {
        let means = reports.map(|report| mean(report, report.all.by_activity_ns[place]));
        Change::new(
            &format!("mean_ns.{}", title.replace(' ', "_").to_lowercase()),
            title,
            means,
            least,
        )
        .into_part()
    };
    let mut parts: Vec<_> = ACTIVITIES.iter().enumerate().map(part).collect();
    parts.retain(|part| part.verdict != Verdict::Same);
    parts.sort_by(|a, b| b.size().total_cmp(&a.size()));
    changes.extend(parts);
    Some(changes)
}

/// Compares the numbers of requests that ended without finishing, for example in an error. Returns `None` if neither
/// recording has any.
fn unfinished(sides: &[Side; 2], reports: [&Summary; 2]) -> Option<Change> {
    let ended = |report: &Summary| {
        report
            .unfinished()
            .filter(|(ending, _)| *ending != Ending::Ongoing)
            .map(|(_, count)| count as f64)
            .sum::<f64>()
            .max(0.0)
    };
    let [before, after] = Some(reports.map(ended)).filter(|counts| *counts != [0.0; 2])?;
    let rates = [(before, &sides[0]), (after, &sides[1])].map(|(count, side)| {
        let seconds = side.duration_ns() as f64 / 1e9;
        Estimate { value: count / seconds, error: count.sqrt() / seconds }
    });
    Some(Change { before, after, ..Change::new(COUNT_KEYS[0], "did not finish", rates, 0.0) })
}

/// Compares the numbers of requests that never finished and that took longer than any finished request of either
/// recording. Returns `None` if neither recording has any.
fn stuck(sides: &[Side; 2], reports: [&Summary; 2]) -> Option<Change> {
    let longest_ns = reports[0].durations.max_ns.max(reports[1].durations.max_ns);
    let has_few = reports[0].durations.count + reports[1].durations.count < FEW_REQUESTS;
    let counts = sides.each_ref().map(|side| {
        let value = side.unfinished_ns.iter().filter(|&&ns| ns > longest_ns).count() as f64;
        Estimate { value, error: if has_few { value.sqrt() } else { 0.0 } }
    });
    counts
        .iter()
        .any(|count| count.value > 0.0)
        .then(|| Change::new(COUNT_KEYS[1], "got stuck", counts, 0.0))
}

/// Estimates a percentile. The percentile's rank varies as a binomial count does, and the error is how far the duration
/// moves when the rank varies by that much.
fn percentile(durations: &Histogram, percent: u64) -> Estimate {
    let (count, share) = (durations.count as f64, percent as f64 / 100.0);
    let spread = (count * share * (1.0 - share)).sqrt().max(1.0);
    let at = |rank: f64| durations.at_rank_ns(rank.ceil().clamp(1.0, count) as u64) as f64;
    let error = (at(count * share + 3.0 * spread) - at(count * share - 3.0 * spread)) / 3.0;
    Estimate { value: durations.percentile_ns(percent) as f64, error }
}

/// Estimates the mean of `total_ns` over the requests. Any part of a request may be what makes the durations vary, so
/// every part gets the error of the whole duration.
fn mean(report: &Summary, total_ns: u64) -> Estimate {
    let count = report.durations.count as f64;
    Estimate {
        value: total_ns as f64 / count,
        error: report.durations.deviation_ns() / count.sqrt(),
    }
}
