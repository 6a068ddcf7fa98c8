//! The time that each tracer adds, as a bar chart.

use super::estimate::Estimate;

const LABEL_WIDTH: f64 = 230.0;
const BAR_WIDTH: f64 = 400.0;
const ROW_HEIGHT: usize = 30;

/// Medians as bars, and their intervals as lines.
pub fn bars(added: &[(String, Estimate)]) -> String {
    let mut added = added.to_vec();
    added.sort_by(|a, b| b.1.median.total_cmp(&a.1.median));
    let scale = BAR_WIDTH
        / added.iter().map(|(_, estimate)| estimate.high).fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| LABEL_WIDTH + value.max(0.0) * scale;
    let row = |(index, (name, estimate)): (usize, &(String, Estimate))| {
        let (y, fill) = (
            62 + index * ROW_HEIGHT,
            if name.starts_with("perfweave") { "#2f6fde" } else { "#a3abb8" },
        );
        let [low, middle, high] = [estimate.low, estimate.median, estimate.high].map(x);
        format!(
            r##"<text x="{}" y="{y}" dy="4" text-anchor="end">{name}</text>
<path d="M{LABEL_WIDTH} {y}H{middle:.1}" stroke="{fill}" stroke-width="20"/>
<path d="M{low:.1} {y}H{high:.1}" stroke="#1b2230"/>
<text x="{:.1}" y="{y}" dy="4">{:.2}</text>
"##,
            LABEL_WIDTH - 10.0,
            high + 8.0,
            estimate.median
        )
    };
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{}" font-family="sans-serif" font-size="13" fill="#1b2230">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-weight="bold">Microseconds added to each round trip of a pipe ping-pong (median and 95% interval)</text>
{}</svg>
"##,
        58 + added.len() * ROW_HEIGHT,
        added.iter().enumerate().map(row).collect::<String>()
    )
}
