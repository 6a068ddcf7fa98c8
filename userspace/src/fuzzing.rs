//! What the fuzz targets and the property tests do with arbitrary bytes. Any panic is a fault.

use std::fs::File;

use crate::export;
use crate::export::{Format, ProfileKind};
use crate::format::build_id::BuildIdEntry;
use crate::format::tracing;
use crate::format::writer::Style;
use crate::report::Filter;
use crate::report::latency::{Grouping, Latencies};
use crate::saved::SavedFile;
use crate::saved::check::check;
use crate::saved::repair::{Request, repair};
use crate::saved::replay::{Replay, play_once};
use crate::symbols::{Detail, Symbols};
use crate::sys::descriptor_path;

pub(crate) fn in_memory(bytes: &[u8]) -> File {
    crate::sys::memory_file(bytes).unwrap()
}

pub(crate) fn open(file: &File) -> anyhow::Result<SavedFile> {
    SavedFile::open(&descriptor_path(file))
}

pub(crate) fn no_symbols() -> Symbols {
    Symbols::new(&Default::default(), Default::default(), Detail::Lines)
}

pub(crate) fn repaired(file: &SavedFile, donors: &[SavedFile]) -> File {
    let output = in_memory(&[]);
    repair(
        &Request {
            file,
            donors,
            is_live: false,
            asks_kernel: false,
            unwinds: false,
            style: Style::default(),
        },
        output.try_clone().unwrap(),
    )
    .unwrap();
    output
}

/// Whatever opens can be checked and repaired, and the repair is a finished file.
pub fn recording(bytes: &[u8]) {
    let memory = in_memory(bytes);
    let Ok(file) = open(&memory) else { return };
    check(&file).unwrap();
    if let Ok(replay) = Replay::new(&file).with_switches() {
        let filter = Filter::default();
        replay.play("", Latencies::new(Grouping::Thread, filter)).unwrap();
    }
    for format in [Format::Perfetto, Format::Html, Format::Flamegraph] {
        let request = export::Request {
            file: &file,
            format,
            profile: ProfileKind::Cpu,
            event_name: None,
            filter: Filter::default(),
        };
        let mut symbols = no_symbols();
        let _ = export::write(&request, &mut symbols, &mut std::io::sink());
    }
    let _ = play_once(&file.path, || Latencies::new(Grouping::Thread, Filter::default()));
    let output = open(&repaired(&file, std::slice::from_ref(&file))).unwrap();
    assert!(!output.index.damage.is_unfinished && output.index.damage.truncated_at.is_none());
}

/// The smaller parsers, each given the same bytes.
pub fn metadata(bytes: &[u8]) {
    for format in tracing::parse(bytes) {
        let field = format.field("prev_comm");
        let _ = (
            format.id(),
            format.full_name(),
            field.map(|field| (field.integer(bytes), field.text(bytes))),
        );
    }
    BuildIdEntry::parse_all(bytes).for_each(drop);
    crate::host::process::MapsLine::parse(bytes);
    crate::host::kernel::Kallsyms(String::from_utf8_lossy(bytes).into()).layout(&["__schedule"]);
    crate::binaries::elf::inspect(bytes);
    crate::symbols::parse_as_each_table(bytes);
    if let Some(id) = crate::format::build_id::BuildId::new(bytes) {
        let _ = crate::binaries::elf::stamp(&in_memory(bytes), id);
    }
}
