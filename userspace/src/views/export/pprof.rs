//! The pprof export, and the parts of pprof's `profile.proto` that it uses. Every location is written with its names,
//! so pprof needs no binaries.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::analysis::profiles::{ProfileKind, profile};
use crate::programs::symbols::Symbols;
use crate::recording::read::index::FileIndex;
use crate::text::{Printable, file_name, for_json};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    /// The string table. Every other text in the profile is an index into it.
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The ids of the stack's locations, with the innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_ids: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file_name: u64,
    /// Setting this keeps pprof from looking for the mapped file.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    /// The location's frames, with the innermost first. All but the last are inlined.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    number: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file_name: u64,
}

pub fn write(
    profile: &profile::Profile,
    index: &FileIndex,
    symbols: &Symbols,
    out: &mut impl Write,
) -> Result<()> {
    let (mut strings, mut indices) = (Vec::new(), BTreeMap::new());
    // Every string is escaped, because pprof prints strings to terminals.
    let mut text = |bytes: &[u8]| {
        *indices.entry(Printable(bytes).to_string()).or_insert_with_key(|text| {
            strings.push(text.clone());
            strings.len() as u64 - 1
        })
    };
    text(b"");
    let amounts = match (profile.kind, &profile.counted_event) {
        (ProfileKind::Cpu, Some(event)) => (event.as_str(), "count"),
        (ProfileKind::Cpu, None) => ("cpu", "nanoseconds"),
        (ProfileKind::OffCpu, _) => ("off-cpu", "nanoseconds"),
        (ProfileKind::Wait, _) => ("wait", "nanoseconds"),
        (ProfileKind::Wall, _) => ("wall", "nanoseconds"),
        (ProfileKind::Active, _) => ("active", "nanoseconds"),
    };
    let sample_types = [("samples", "count"), amounts]
        .map(|(name, unit)| ValueType { name: text(name.as_bytes()), unit: text(unit.as_bytes()) });
    let mut message = Profile {
        sample_types: sample_types.into(),
        duration_ns: index.sampled.end - index.sampled.start,
        comments: index
            .omissions
            .sentence()
            .iter()
            .map(|sentence| text(sentence.as_bytes()))
            .collect(),
        ..Profile::default()
    };

    let (mut mapping_ids, mut function_ids, mut location_ids) =
        (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    // pprof takes the first mapping for the main binary.
    let program = main_program(profile, symbols);
    if let Some(program) = &program {
        mapping_ids.insert(program, 1);
        message.mappings.push(Mapping {
            id: 1,
            file_name: text(program.as_bytes()),
            has_functions: true,
        });
    }
    for (stack, weight) in &profile.stacks {
        // A location is a function with the calls that were inlined into it.
        let locations = stack.frames.split_inclusive(|at| !symbols.frame(at.frame).is_inlined);
        let location_ids = locations.map(|frames| {
            *location_ids.entry(frames).or_insert_with(|| {
                let mapping_id = *mapping_ids
                    .entry(&symbols.frame(frames[0].frame).file)
                    .or_insert_with_key(|file| {
                        let id = message.mappings.len() as u64 + 1;
                        message.mappings.push(Mapping {
                            id,
                            file_name: text(file.as_bytes()),
                            has_functions: true,
                        });
                        id
                    });
                let lines = frames.iter().map(|at| {
                    let (path, number) = at.line.map_or(("", 0), |line| symbols.line(line));
                    let function_id = *function_ids.entry((at.frame, path)).or_insert_with(|| {
                        let (id, name) =
                            (message.functions.len() as u64 + 1, &symbols.frame(at.frame).name);
                        message.functions.push(Function {
                            id,
                            name: text(name.as_bytes()),
                            file_name: text(path.as_bytes()),
                        });
                        id
                    });
                    Line { function_id, number: number.into() }
                });
                let id = message.locations.len() as u64 + 1;
                message.locations.push(Location { id, mapping_id, lines: lines.collect() });
                id
            })
        });
        let location_ids = location_ids.collect();
        message.samples.push(Sample {
            location_ids,
            values: vec![weight.count, weight.amount.min(i64::MAX as u64)],
            labels: stack
                .comm
                .iter()
                .map(|comm| Label { key: text(b"comm"), text: text(comm.bytes()) })
                .collect(),
        });
    }
    message.strings = strings;
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&message.encode_to_vec())?;
    Ok(gzip.try_finish()?)
}

/// Returns the path of the program whose stacks have the most weight. If no stack has a frame of a program, it returns
/// the thread name that has the most weight.
fn main_program(profile: &profile::Profile, symbols: &Symbols) -> Option<String> {
    let is_program = |path: &&String| {
        let name = file_name(path.as_bytes());
        path.starts_with('/')
            && !path.starts_with("//")
            && !name
                .split(|&byte| byte == b'.')
                .skip(1)
                .any(|part| matches!(part, b"so" | b"ko" | b"map"))
    };
    let mut weights = BTreeMap::<_, u64>::new();
    for (stack, weight) in &profile.stacks {
        let program =
            stack.frames.iter().rev().map(|at| &symbols.frame(at.frame).file).find(is_program);
        let name = program.cloned().or_else(|| Some(for_json(stack.comm?.bytes())));
        let total = weights.entry((program.is_some(), name)).or_default();
        *total = total.saturating_add(profile.width(*weight));
    }
    weights.into_iter().max_by_key(|&((is_file, _), weight)| (is_file, weight))?.0.1
}
