//! What changed in the requests.

use super::change::{Change, Verdict};
use super::series::Estimate;
use super::side::Side;
use crate::report::histogram::Histogram;
use crate::report::requests::{ACTIVITIES, RequestReport};

/// A part of a request counts if it has changed by this share of the whole.
const LEAST_SHARE: f64 = 0.1;
pub const RATE_KEY: &str = "per_second";

/// `None` unless both recordings marked requests. The rate comes first, and the rest are nanoseconds.
pub fn changes(sides: &[Side; 2]) -> Option<Vec<Change>> {
    let reports = [sides[0].requests.as_ref()?, sides[1].requests.as_ref()?];
    let rates = sides.each_ref().map(|side| side.request_rate);
    let mut changes = vec![Change::new(RATE_KEY, "a second", rates, 0.0)];
    if reports.iter().any(|report| report.durations.count == 0) {
        return Some(changes);
    }
    for (key, title, percent) in [("p50_ns", "p50", 50), ("p99_ns", "p99", 99)] {
        changes.push(Change::new(
            key,
            title,
            reports.map(|of| percentile(&of.durations, percent)),
            0.0,
        ));
    }
    let means = reports.map(|report| mean(report, report.all.total_ns()));
    changes.push(Change::new("mean_ns", "mean", means, 0.0));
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

/// The error is how far the value moves with the rank, which varies as a binomial count does.
fn percentile(durations: &Histogram, percent: u64) -> Estimate {
    let (count, share) = (durations.count as f64, percent as f64 / 100.0);
    let spread = (count * share * (1.0 - share)).sqrt().max(1.0);
    let at = |rank: f64| durations.at_rank_ns(rank.ceil().clamp(1.0, count) as u64) as f64;
    let error = (at(count * share + 3.0 * spread) - at(count * share - 3.0 * spread)) / 3.0;
    Estimate { value: durations.percentile_ns(percent) as f64, error }
}

/// Any part of a request may be what makes their durations vary, so each has the error of the whole.
fn mean(report: &RequestReport, total_ns: u64) -> Estimate {
    let count = report.durations.count as f64;
    Estimate {
        value: total_ns as f64 / count,
        error: report.durations.deviation_ns() / count.sqrt(),
    }
}
