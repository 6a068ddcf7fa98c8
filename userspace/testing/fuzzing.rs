//! Feeds arbitrary bytes to the parsers and reports, for the fuzz targets and the property tests. Any panic is a fault.

use std::fs::File;
use std::sync::Arc;

use crate::analysis::blame::{BlameReport, Counted};
use crate::analysis::diff::{DiffReport, Side};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::Latencies;
use crate::analysis::profiles::ProfileKind;
use crate::analysis::{Filter, unmatched};
use crate::events::cgroup_pattern::CgroupPattern;
use crate::events::container_ids::Container;
use crate::events::name_pattern::CommPattern;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::build_id::BuildIdEntry;
use crate::events::perf_data::record::{Builder, Record, kind};
use crate::events::perf_data::side_band::{FileId, PROT_READ_EXEC, Span};
use crate::events::perf_data::tracing;
use crate::events::perf_data::user_stack::abi;
use crate::events::perf_data::writer::Style;
use crate::events::{MappedFile, Mapping};
use crate::host::container_names::{container_names, pod_names};
use crate::host::lock_holders;
use crate::host::sys::descriptor_path;
use crate::programs::runtimes::RUNTIMES;
use crate::programs::runtimes::executable::Executable;
use crate::programs::symbols::{Detail, Symbols};
use crate::programs::unwind::{BinarySource, Processor, Unwinder};
use crate::recording::check::check;
use crate::recording::read::SavedFile;
use crate::recording::read::archive::Archive;
use crate::recording::repair::{RepairOptions, repair};
use crate::timeline::replay::Replay;
use crate::views::export;
use crate::views::export::Format;

pub(crate) fn in_memory(bytes: &[u8]) -> File {
    crate::host::sys::memory_file(bytes).unwrap()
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
        &RepairOptions {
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

/// Treats the bytes as a recording, and runs the reports and exports on it. Asserts that any file that opens can be
/// checked and repaired, and that the repaired file is finished.
pub fn recording(bytes: &[u8]) {
    let memory = in_memory(bytes);
    let Ok(file) = open(&memory) else { return };
    check(&file).unwrap();
    if let Ok(replay) = Replay::new(&file).with_switches() {
        let filter = Filter::default();
        replay.play("", Latencies::new(Grouping::Thread, filter, true)).unwrap();
    }
    for format in [Format::Perfetto, Format::Html, Format::Flamegraph, Format::Parquet] {
        let options = export::ExportOptions {
            table: if bytes.len().is_multiple_of(3) {
                export::Table::Requests
            } else {
                export::Table::Segments
            },
            file: &file,
            format,
            profile: if bytes.len().is_multiple_of(2) {
                ProfileKind::Cpu
            } else {
                ProfileKind::Wall
            },
            event_name: None,
            filter: Filter::default(),
            shows_blocks: true,
            closing_notes: &[],
        };
        let mut symbols = no_symbols();
        let _ = export::write(&options, &mut symbols, &mut std::io::sink());
    }
    let (opened, filter) = (file.opened(), Filter::default());
    let _ = BlameReport::read(&opened, Grouping::Cgroup, &filter, Counted::WaitsAndStalls);
    let _ =
        unmatched::reason(&file, &Filter { comms: vec![CommPattern::new(b"absent")], ..filter });
    let side = || Side::read(&file.opened(), Grouping::Comm, &Filter::default());
    let _ = side().and_then(|before| DiffReport::new([before, side()?]));
    let output = open(&repaired(&file, std::slice::from_ref(&file))).unwrap();
    assert!(!output.index.damage.is_unfinished && output.index.damage.truncated_at.is_none());
}

/// Treats the bytes as what a client sends, for the parsers of `--request-label auto`.
pub fn protocols(bytes: &[u8]) {
    crate::programs::protocols::fuzz(bytes);
}

/// A source of binaries that gives the same bytes for every mapping.
pub(crate) struct OneBinary(pub Vec<u8>);

impl BinarySource for OneBinary {
    fn key(&self, file: &MappedFile) -> Option<u64> {
        Some(file.path.len() as u64)
    }

    fn open(&self, _: &MappedFile) -> Option<File> {
        Some(in_memory(&self.0))
    }
}

/// Treats the bytes as a binary: names addresses all over the binary, and unwinds from addresses in its first 8 KiB.
pub fn binary(bytes: &[u8]) {
    const START: u64 = 0x10_0000;
    crate::programs::symbols::name_addresses_in(bytes);
    crate::programs::uprobes::find_sites_in(bytes);
    crate::programs::binaries::variables::name_variables_in(&in_memory(bytes));
    crate::programs::binaries::lock_functions::find_lock_functions(&in_memory(bytes), b"postgres");
    let file = in_memory(bytes);
    if let Some(binary) = Executable::new(&file) {
        RUNTIMES.iter().for_each(|runtime| _ = (runtime.inspect)(&binary));
    }
    let span =
        Span { start: START, end: 2 * START, file_offset: 0, protection: PROT_READ_EXEC, flags: 0 };
    let file = Arc::new(MappedFile {
        path: (*b"/a").into(),
        id: FileId::Inode(Default::default()),
        hold: None,
    });
    let mapping = Mapping { span, file };
    let addresses: Vec<_> = (START..START + bytes.len().min(8 << 10) as u64).step_by(61).collect();
    for processor in [Processor::X86_64, Processor::Arm64] {
        let attr = Attr::new(0, 0).with_user_stack(processor.register_mask(), 0);
        let mut unwinder = Unwinder::new(processor, vec![attr], OneBinary(bytes.to_vec()), 1 << 24);
        for &address in &addresses {
            let mut sample = Vec::new();
            Builder::new(&mut sample, kind::SAMPLE, 0)
                .put(&[0, 0, 0, 0, 0, abi::BITS_64])
                .put(&vec![address & !7; processor.register_mask().count_ones() as usize][..])
                .put(&size_of_val(&addresses[..]))
                .put(&addresses[..])
                .put(&size_of_val(&addresses[..]))
                .finish();
            let outcome = unwinder.unwind(
                &mut Record { bytes: sample.into(), event: 0 },
                false,
                |_| Some(&mapping),
                None,
            );
            assert!(outcome.is_some());
        }
    }
}

/// Gives the same bytes to each of the smaller parsers.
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
    crate::programs::binaries::elf::inspect(bytes);
    if let Some(id) = crate::events::perf_data::build_id::BuildId::new(bytes) {
        let _ = crate::programs::binaries::elf::stamp(&in_memory(bytes), id);
    }
}

/// Treats the bytes as an archive, and also as the tar file inside an archive, since few changes to an archive survive
/// zstd's checksum.
pub fn archive(bytes: &[u8]) {
    for packed in [bytes, &zstd::encode_all(bytes, 1).unwrap()] {
        let Ok(Some(archive)) = Archive::unpack(&in_memory(packed)) else { continue };
        assert!(archive.stored.keys().all(|name| name.split('/').all(|part| part != "..")));
    }
}

/// Gives the bytes to the parsers of the text that users, runtimes and the kernel write. A parser that takes two texts
/// gets the bytes before and after the first NUL.
pub fn text(bytes: &[u8]) {
    let mut parts = bytes.split(|&byte| byte == 0);
    let [first, second] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let [first_text, second_text] = [first, second].map(String::from_utf8_lossy);
    crate::programs::uprobes::parse_as_each(&first_text, &second_text);
    lock_holders::holder_in(&first_text, 1);
    Container::of(first);
    let _ = (pod_names(first, &second_text), container_names(first, &second_text));
    CgroupPattern::new(first, Vec::new()).matches(second, [second; 3]);
    crate::text::did_you_mean::question(first, [second.into()]);
    crate::programs::symbols::name_addresses_by_perf_map(bytes);
    let _ = crate::programs::binaries::jit::copy_map(bytes, &mut in_memory(&[]));
}
