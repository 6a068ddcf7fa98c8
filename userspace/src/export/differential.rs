//! A flame graph of what changed between two recordings.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use super::folded::weights_by_path;
use super::gather::gather;
use super::request::Request;
use crate::saved::replay::Replay;
use crate::symbols::Symbols;
use crate::text::shortened;

/// Two runs of one load differ by up to this share of a stack's time.
const USUAL_SHARE: f64 = 0.25;
const STANDARD_ERRORS: f64 = 3.0;
/// A stack that has changed by this share of the whole is coloured, even if it was seen only once.
const STRIKING_SHARE: f64 = 0.05;
/// Of a difference in the nanoseconds a second of all stacks, or of one.
const LEAST_NS: f64 = 1e6;

/// Its amount in a second, before and after, and how many samples or segments that rests on.
#[derive(Default)]
struct Rates([f64; 2], u64);

pub fn write(sides: [(&Request, &mut Symbols); 2], out: &mut impl Write) -> Result<()> {
    let names = sides
        .each_ref()
        .map(|(request, _)| shortened(request.file.path.as_os_str().as_encoded_bytes()));
    let (mut stacks, mut events, mut title) = (BTreeMap::<_, Rates>::new(), Vec::new(), "");
    for (side, (request, symbols)) in sides.into_iter().enumerate() {
        let profile = gather(request, Replay::new(request.file), symbols)?;
        let span = request.filter.clip(request.file.index.sampled.clone());
        for (path, weight) in weights_by_path(&profile, symbols) {
            let Rates(rates, count) = stacks.entry(path).or_default();
            rates[side] = weight.amount as f64 * 1e9 / (span.end - span.start).max(1) as f64;
            *count += weight.count;
        }
        title = profile.title();
        events.push(profile.counted_event);
    }
    let [before, after] = [0, 1].map(|side| events[side].as_deref().unwrap_or("CPU time"));
    ensure!(
        before == after,
        "{} samples {before} and {} samples {after}; record both with one -e",
        names[0],
        names[1]
    );
    let width = |Rates([before, after], _): &Rates| before.max(*after);
    let total = stacks.values().map(width).sum::<f64>();
    ensure!(
        total >= 1.0,
        "there is nothing to draw: no stack of this profile matches; widen the filters, or record for longer"
    );
    ensure!(
        total < 1e18,
        "the samples' periods add up to centuries; `perfweave check` may say what is damaged"
    );

    // inferno draws the second number and colours by the difference. With the larger rate as the width, a
    // stack that has gone stays in the picture.
    let line = |(path, rates @ Rates([before, after], count)): (&String, &Rates)| {
        let (width, difference) = (width(rates), (after - before).abs());
        let is_beyond_noise =
            difference > width * USUAL_SHARE.hypot(STANDARD_ERRORS / (*count as f64).sqrt());
        let is_striking = difference > (width / 2.0).max(total * STRIKING_SHARE).max(LEAST_NS);
        let change = if is_beyond_noise || is_striking { after - before } else { 0.0 };
        format!("{path} {} {}", (width - change) as u64, width as u64)
    };
    let lines: Vec<_> = stacks.iter().map(line).collect();
    let mut options = Options::default();
    options.title = format!("{title}: from {} to {}", names[0], names[1]);
    options.subtitle = Some(
        "Red grew, blue shrank and white is the same. A width is the larger of the two.".to_owned(),
    );
    options.count_name = format!("{} a second", events[0].as_deref().unwrap_or("ns"));
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
