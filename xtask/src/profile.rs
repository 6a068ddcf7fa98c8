//! Reads the stacks of a pprof profile, with their files and lines, as pprof itself lists them.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::Run;

#[derive(Clone, Debug)]
pub struct Frame {
    pub binary: String,
    /// The function's name, as far as its first space.
    pub function: String,
    /// The name of the source file, without its folder.
    pub file: String,
    /// Zero if the line is not known.
    pub line: u32,
}

pub struct Stack {
    pub samples: u64,
    /// The frames, outermost first. Of the functions that share one through inlining, it has the innermost.
    pub frames: Vec<Frame>,
}

pub fn stacks(pprof: &Path, profile: &Path) -> Result<Vec<Stack>> {
    let listing = Command::new(pprof).args(["-raw", "-symbolize=none"]).arg(profile).read()?;
    parse(&listing).with_context(|| format!("cannot read pprof's listing:\n{listing:.2000}"))
}

fn parse(listing: &str) -> Option<Vec<Stack>> {
    let (samples, rest) = listing.split_once("\nSamples:\n")?.1.split_once("\nLocations\n")?;
    let (locations, mappings) = rest.split_once("\nMappings\n")?;
    // A mapping is `0x0/0x0/0x0 PATH BUILD_ID [FN]`.
    let binaries: HashMap<_, _> = entries(mappings)
        .map(|(id, text)| Some((id, text.split(' ').nth(1)?)))
        .collect::<Option<_>>()?;
    // A location is `ADDRESS M=MAPPING FUNCTION FILE:LINE s=START`.
    let frame = |text: &str| {
        let (mapping, text) = text.split_once(" M=")?.1.split_once(' ')?;
        let (function, place) = text.rsplit_once(" s=")?.0.split_once(' ')?;
        let (path, line) = place.rsplit_once(':')?;
        Some(Frame {
            binary: binaries.get(mapping)?.to_string(),
            function: function.into(),
            file: path.rsplit('/').next()?.into(),
            line: line.parse().ok()?,
        })
    };
    let frames: HashMap<_, _> =
        entries(locations).map(|(id, text)| Some((id, frame(text)?))).collect::<Option<_>>()?;
    let stack = |(values, ids): (&str, &str)| {
        let frames = ids.split_whitespace().rev().map(|id| frames.get(id).cloned());
        let samples = values.split(' ').next()?.parse().ok()?;
        Some(Stack { samples, frames: frames.collect::<Option<_>>()? })
    };
    entries(samples).map(stack).collect()
}

/// Splits each line that begins with numbers and a colon. The other lines have labels and inlined functions.
fn entries(section: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = section.lines().filter_map(|line| line.trim_start().split_once(": "));
    lines.filter(|(numbers, _)| numbers.bytes().all(|it| it.is_ascii_digit() || it == b' '))
}
