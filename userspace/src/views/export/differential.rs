//! A flame graph of what changed between two recordings.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap, StrokeColor};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use rustc_hash::FxHashMap;

use super::folded::weights_by_path;
use super::gather::gather;
use super::options::ExportOptions;
use crate::analysis::diff::{STANDARD_ERRORS, USUAL_SHARE};
use crate::analysis::profiles::ProfileKind;
use crate::events::perf_data::attr::field;
use crate::programs::symbols::Symbols;
use crate::text::shortened;
use crate::timeline::replay::Replay;

/// A frame whose difference is under this share of the whole picture is never coloured.
const LEAST_SHARE: f64 = 0.02;
/// A frame that halves or doubles is always coloured if its difference is over this share of the whole picture.
const STRIKING_SHARE: f64 = 0.05;
const WHITE: Color = Color::new(250, 250, 250);

/// The rates of one stack, or the summed rates of all the stacks that go through one frame.
#[derive(Default)]
struct Rates {
    /// The amount per second, before and after.
    amounts: [f64; 2],
    /// The number of samples or segments that `amounts` rests on.
    count: u64,
    /// Each stack is as wide as the larger of its two amounts, so that a stack that has gone stays in the picture.
    width: f64,
}

impl Rates {
    /// Returns the text that follows the frame's name, and the frame's colour. `total` is the width of the picture.
    fn mark(&self, total: f64) -> (String, Color) {
        let [before, after] = self.amounts;
        let (difference, larger) = ((after - before).abs(), before.max(after));
        let noise = larger * USUAL_SHARE.hypot(STANDARD_ERRORS / (self.count as f64).sqrt());
        let is_striking = difference > (larger / 2.0).max(total * STRIKING_SHARE);
        if difference <= noise.max(total * LEAST_SHARE) && !is_striking {
            return (String::new(), WHITE);
        }
        // The colour comes from the rounded percentage, because all frames with the same label get the same colour.
        let percent = (100.0 * (after - before) / before).round();
        let pale = (230.0
            - 130.0
                * if percent > 0.0 { 1.0 - 100.0 / (100.0 + percent) } else { -percent / 100.0 })
            as u8;
        match percent {
            f64::INFINITY => (" (new)".to_owned(), Color::new(255, pale, pale)),
            0.0.. => (format!(" (+{percent}%)"), Color::new(255, pale, pale)),
            _ => (format!(" ({percent}%)"), Color::new(pale, pale, 255)),
        }
    }
}

/// Returns each frame of a path as a context and a name. Frames with the same context and name are judged together. The
/// context is normally the frame's callers. For a leaf that names a state it is only the thread, because a state is
/// spread thinly over that thread's stacks.
fn frames(path: &str, has_state: bool) -> impl Iterator<Item = (&str, &str)> {
    let thread = path.split(';').next().unwrap_or(path);
    path.split(';').scan(0, move |start, name| {
        let callers = &path[..std::mem::replace(start, *start + name.len() + 1)];
        Some((if has_state && *start > path.len() { thread } else { callers }, name))
    })
}

/// Returns folded lines in which each frame's label shows its change, and puts the labels' colours in `colors`.
/// inferno's own differential mode is not used, because it colours only leaves, and on a scale that makes the largest
/// noise vivid.
fn marked_lines(
    stacks: &BTreeMap<String, Rates>,
    total: f64,
    has_states: bool,
    colors: &mut PaletteMap,
) -> Vec<String> {
    let mut sums = FxHashMap::<_, Rates>::default();
    for (path, own) in stacks {
        for frame in frames(path, has_states) {
            let sum = sums.entry(frame).or_default();
            sum.amounts = [0, 1].map(|side| sum.amounts[side] + own.amounts[side]);
            sum.count += own.count;
        }
    }
    colors.insert("", WHITE);
    let mut lines = Vec::new();
    for (path, own) in stacks {
        let labels = frames(path, has_states).map(|frame @ (_, name)| {
            let (mark, color) = sums[&frame].mark(total);
            let label = format!("{}{mark}", name.strip_suffix("_[i]").unwrap_or(name));
            colors.insert(&label, color);
            label
        });
        lines.push(format!("{} {}", labels.collect::<Vec<_>>().join(";"), own.width as u64));
    }
    lines
}

/// Lists the kinds of data that decide which frames a recording's time goes under, and whether this recording has each.
fn ingredients(options: &ExportOptions) -> Result<[(&'static str, bool); 5]> {
    let (coverage, attrs) = (Replay::new(options.file).coverage, options.file.index.attrs());
    let sampled = options.on_cpu_event()?.map(|event| attrs[event as usize]);
    let has_timeline = options.profile != ProfileKind::Cpu;
    Ok([
        ("CPU samples", sampled.is_some()),
        ("call chains", sampled.is_some_and(|attr| attr.carries(field::CALLCHAIN))),
        ("the stacks of blocks", has_timeline && coverage.has_block_stacks),
        ("the kinds of blocks", has_timeline && coverage.has_block_kinds),
        ("interrupts", has_timeline && coverage.has_interrupts),
    ])
}

pub fn write(sides: [(&ExportOptions, &mut Symbols); 2], out: &mut impl Write) -> Result<()> {
    let is_whole = sides.iter().all(|(options, _)| options.file.index.omissions.is_empty());
    let mark = if is_whole { "" } else { " (incomplete)" };
    let names = sides
        .each_ref()
        .map(|(options, _)| shortened(options.file.path.as_os_str().as_encoded_bytes()));
    for ((what, has), (_, other_has)) in
        ingredients(sides[0].0)?.into_iter().zip(ingredients(sides[1].0)?)
    {
        ensure!(
            has == other_has,
            "only {} has {what}, so the same time would be drawn as gone and as new; record both with the same options",
            names[usize::from(other_has)]
        );
    }
    let has_states = matches!(sides[0].0.profile, ProfileKind::Wall | ProfileKind::Active);
    let (mut stacks, mut events, mut title) = (BTreeMap::<_, Rates>::new(), Vec::new(), "");
    for (side, (options, symbols)) in sides.into_iter().enumerate() {
        let profile = gather(options, Replay::new(options.file), symbols)?;
        let span = options.filter.clip(options.file.index.sampled.clone());
        for (path, weight) in weights_by_path(&profile, symbols) {
            let rates = stacks.entry(path).or_default();
            rates.amounts[side] =
                weight.amount as f64 * 1e9 / (span.end - span.start).max(1) as f64;
            (rates.count, rates.width) =
                (rates.count + weight.count, rates.width.max(rates.amounts[side]));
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
    let total = stacks.values().map(|rates| rates.width).sum::<f64>();
    ensure!(
        total >= 1.0,
        "there is nothing to draw: no stack of this profile matches; widen the filters, or record for longer"
    );
    ensure!(
        total < 1e18,
        "the samples' periods add up to centuries; `perfweave check` may say what is damaged"
    );

    let mut colors = PaletteMap::default();
    let lines = marked_lines(&stacks, total, has_states, &mut colors);
    let mut options = Options::default();
    options.stroke_color = StrokeColor::Color(Color::new(190, 190, 190));
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(255, 255, 255)));
    options.palette_map = Some(&mut colors);
    options.title = format!("{title}: from {} to {}{mark}", names[0], names[1]);
    options.subtitle = Some(
        "Red grew, blue shrank and white is the same. A width is the larger of the two.".to_owned(),
    );
    options.count_name = format!("{} a second", events[0].as_deref().unwrap_or("ns"));
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
