//! Folded stacks, and the flame graph that is drawn from them.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::color::{BasicPalette, Color, Palette, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use crate::analysis::profiles::profile::{Profile, Weight};
use crate::analysis::profiles::{ProfileKind, call_tree};
use crate::programs::symbols::{Frame, Symbols};
use crate::recording::read::Omissions;
use crate::text::Printable;

/// Escapes whatever readers of the folded format would take for syntax: the separator, the start of a comment, spaces
/// at either end, and a last word that could be a count.
fn escaped(name: &[u8]) -> String {
    let text = Printable(name).to_string().replace(';', r"\x3b");
    let ends_in_count = text.rsplit_once(' ').is_some_and(|(_, last)| last.parse::<f64>().is_ok());
    match text.strip_prefix('#') {
        _ if text.is_empty() => "[no name]".to_owned(),
        _ if ends_in_count || text.trim() != text => text.replace(' ', r"\x20"),
        Some(rest) => format!(r"\x23{rest}"),
        None => text,
    }
}

/// Sums the profile's weights by path. A path has the thread's name and then the frames, starting with the outermost.
/// An inlined frame ends in `_[i]`, which flame graph tools recognise.
pub fn weights_by_path(profile: &Profile, symbols: &Symbols) -> BTreeMap<String, Weight> {
    let name =
        |frame: &Frame| escaped(frame.name.as_bytes()) + if frame.is_inlined { "_[i]" } else { "" };
    let names: Vec<_> = symbols.frames().iter().map(name).collect();
    let mut weights = BTreeMap::<String, Weight>::new();
    for (stack, Weight { count, amount }) in &profile.stacks {
        let comm = stack.comm.map(|comm| escaped(comm.bytes()));
        let frames = stack.frames.iter().rev().map(|at| &names[at.frame.0 as usize]);
        let path: Vec<_> = comm.iter().chain(frames).map(String::as_str).collect();
        let sum = weights.entry(path.join(";")).or_default();
        *sum = Weight { count: sum.count + count, amount: sum.amount.saturating_add(*amount) };
    }
    weights
}

pub fn lines(profile: &Profile, symbols: &Symbols) -> String {
    let weights = weights_by_path(profile, symbols).into_iter();
    weights.map(|(path, weight)| format!("{path} {}\n", profile.width(weight))).collect()
}

/// Returns folded lines for the flame graph, in which each function is labelled with the source line that takes most of
/// its box.
fn lines_to_draw(profile: &Profile, symbols: &Symbols) -> Vec<String> {
    let (nodes, mut lines) = (call_tree::nodes(profile, |_| true), Vec::new());
    let mut unvisited: Vec<_> = nodes[0].children.iter().map(|&at| (at, String::new())).collect();
    while let Some((at, callers)) = unvisited.pop() {
        let (node, path) = (&nodes[at], callers + &escaped(&nodes[at].label(symbols)));
        let own_width =
            node.children.iter().fold(node.width, |left, &child| left - nodes[child].width);
        lines.extend((own_width > 0).then(|| format!("{path} {own_width}")));
        unvisited.extend(node.children.iter().map(|&child| (child, format!("{path};"))));
    }
    lines
}

/// Returns a colour for each leaf of a wall-clock profile that names a state.
fn colors_of_states(lines: &[String]) -> PaletteMap {
    const STATES: [(&str, Color); 3] = [
        ("[running", Color::new(110, 200, 120)),
        ("[waiting", Color::new(240, 120, 110)),
        ("[blocked", Color::new(130, 170, 240)),
    ];
    let mut colors = PaletteMap::default();
    for leaf in lines.iter().filter_map(|line| line.rsplit_once(' ')?.0.rsplit(';').next()) {
        if let Some(&(_, color)) = STATES.iter().find(|(start, _)| leaf.starts_with(start)) {
            colors.insert(leaf, color);
        }
    }
    colors
}

/// Writes the profile as an SVG flame graph. `omissions` says what the recording lacks, and becomes the subtitle.
pub fn draw(
    profile: &Profile,
    omissions: &Omissions,
    symbols: &Symbols,
    out: &mut impl Write,
) -> Result<()> {
    ensure!(
        !profile.stacks.is_empty(),
        "there is nothing to draw: no stack of this profile matches; widen the filters, or record for longer"
    );
    let total = profile
        .stacks
        .iter()
        .try_fold(0_u64, |total, (_, weight)| total.checked_add(profile.width(*weight)));
    ensure!(
        total.is_some_and(|total| total < 1 << 62),
        "the samples' periods add up to centuries; `perfweave check` may say what is damaged"
    );
    let lines = lines_to_draw(profile, symbols);
    let mut state_colors = matches!(profile.kind, ProfileKind::Wall | ProfileKind::Active)
        .then(|| colors_of_states(&lines));
    let mut options = Options::default();
    options.palette_map = state_colors.as_mut();
    options.title = profile.title().to_owned();
    options.subtitle = omissions.sentence();
    (options.hash, options.text_truncate_direction) = (true, TextTruncateDirection::Right);
    let (palette, unit) = match profile.kind {
        ProfileKind::Cpu => (BasicPalette::Hot, "samples"),
        ProfileKind::OffCpu => (BasicPalette::Io, "ns"),
        ProfileKind::Wait => (BasicPalette::Aqua, "ns"),
        ProfileKind::Wall | ProfileKind::Active => (BasicPalette::Yellow, "ns"),
    };
    (options.colors, options.count_name) = (Palette::Basic(palette), unit.to_owned());
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
