//! Tests of reading and repairing made-up recordings, whole and damaged. The end-to-end tests use recordings that perf
//! itself made.

use std::io::{Read, Seek};

use proptest::prelude::{any, prop, proptest};
use zerocopy::IntoBytes;

use super::SavedFile;
use crate::events::perf_data::attr::{Attr, EventDesc, field};
use crate::events::perf_data::features::Features;
use crate::events::perf_data::record::{Builder, Origin, TaskId, kind, misc};
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::{Comm, SideBand};
use crate::events::perf_data::writer::{Style, Writer};
use crate::events::{Body, Sampled, Source};
use crate::fuzzing;
use crate::fuzzing::{in_memory, no_symbols, open, repaired};
use crate::recording::check::check;
use crate::testing::{chain_attr, mapping, sample, seeded};

const TASK: TaskId = TaskId { pid: 7, tid: 7 };

fn sample_bytes(time_ns: u64, task: TaskId, chain: &[u64]) -> Vec<u8> {
    let Body::Record(record) = sample(time_ns, task, 0x5000, chain).body else { unreachable!() };
    record.bytes.to_vec()
}

fn side_band(record: SideBand, time_ns: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(
        &mut bytes,
        &Origin { task: record.task(), time_ns, cpu: 0, id: 1 },
        &chain_attr(),
    );
    bytes
}

fn description(task: TaskId, time_ns: u64, name: &str) -> Vec<u8> {
    let comm = SideBand::Comm { task, comm: Comm::new(name.as_bytes()), is_exec: time_ns != 0 };
    [
        side_band(comm, time_ns),
        side_band(SideBand::Mmap(mapping(0x5000, 0x6000, name).to_record(task)), time_ns),
    ]
    .concat()
}

fn contents(mut file: std::fs::File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

fn write_with(attr: Attr, style: Style, records: &[Vec<u8>]) -> Vec<u8> {
    let (file, event) =
        (in_memory(&[]), EventDesc { attr, name: b"cpu-clock".into(), ids: vec![1] });
    let mut writer =
        Writer::start(file.try_clone().unwrap(), style, &[event], Features::new()).unwrap();
    for few in records.chunks(7) {
        writer.records().extend(few.concat());
        writer.flush(false, &());
    }
    writer.finish(|()| Features::new()).unwrap();
    contents(file)
}

fn file_of(records: &[Vec<u8>]) -> SavedFile {
    open(&in_memory(&write_with(chain_attr(), Style::default(), records))).unwrap()
}

fn read_all(file: &SavedFile) -> Vec<Vec<u8>> {
    file.sorted_records().into_iter().map(|(_, bytes)| bytes).collect()
}

fn samples(times: &[u64]) -> Vec<Vec<u8>> {
    (0..)
        .zip(times)
        .map(|(index, &time_ns)| sample_bytes(time_ns, TASK, &vec![index; index as usize % 5]))
        .collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_written_is_read_back_in_order_and_repair_is_stable(
        times in prop::collection::vec(1..50_u64, 0..60), is_pipe: bool, is_compressed: bool,
    ) {
        let records = samples(&times);
        let file = open(&in_memory(&write_with(chain_attr(), Style { is_pipe, compression_level: is_compressed.then_some(1), writes_behind: records.len().is_multiple_of(2), ..Style::default() }, &records))).unwrap();
        let mut expected: Vec<_> = times.iter().zip(records).collect();
        expected.sort_by_key(|(time_ns, _)| **time_ns);
        assert_eq!(read_all(&file), Vec::from_iter(expected.into_iter().map(|(_, record)| record)));

        let once = repaired(&file, &[]);
        assert_eq!(contents(repaired(&open(&once).unwrap(), &[])), contents(once));
    }

    #[test]
    fn a_cut_keeps_every_whole_record(cut in any::<prop::sample::Index>(), is_pipe: bool) {
        let records = samples(&Vec::from_iter(1..40));
        let bytes = write_with(chain_attr(), Style { is_pipe, ..Style::default() }, &records);
        let start = bytes.windows(records[0].len()).position(|window| window == records[0]).unwrap();
        let kept_bytes = cut.index(bytes.len() - start);
        let file = open(&in_memory(&bytes[..start + kept_bytes])).unwrap();
        let ends = records.iter().scan(0, |end, record| { *end += record.len(); Some(*end) });
        assert_eq!(read_all(&file), records[..ends.filter(|&end| end <= kept_bytes).count()]);
        assert!(is_pipe || file.index.damage.truncated_at.is_some());
    }

    #[test]
    fn flipped_bytes_cause_no_panic(
        flips in prop::collection::vec((any::<prop::sample::Index>(), 1..=255_u8), 1..8),
        is_pipe: bool, is_compressed: bool,
    ) {
        let records = [vec![description(TASK, 0, "/a")], samples(&[3, 1, 2, 9, 8])].concat();
        let mut bytes = write_with(chain_attr(), Style { is_pipe, compression_level: is_compressed.then_some(1), writes_behind: records.len().is_multiple_of(2), ..Style::default() }, &records);
        flips.iter().for_each(|(place, bits)| *place.get_mut(&mut bytes) ^= bits);
        fuzzing::recording(&bytes);
        fuzzing::metadata(&bytes);
        fuzzing::archive(&bytes);
        fuzzing::text(&bytes);
    }
}

#[test]
fn records_resume_after_garbage() {
    let mut records = samples(&Vec::from_iter(1..20));
    let expected = records.clone();
    records.insert(9, b"[ perf record: Woken up 1 times ]".into());
    let file = file_of(&records);
    assert_eq!(read_all(&file), expected);
    assert_eq!(file.index.damage.garbage.map(|stretch| stretch.bytes), Some(33));
}

#[test]
fn a_file_in_reverse_is_sorted_through_temporary_files() {
    let chain = [0; 1000];
    let records: Vec<_> =
        (1..5000).rev().map(|time_ns| sample_bytes(time_ns, TASK, &chain)).collect();
    assert!(read_all(&file_of(&records)).iter().eq(records.iter().rev()));
}

#[test]
fn hiperfs_fields_and_records_are_left_out() {
    let mut theirs = Vec::new();
    let plain = sample_bytes(5, TASK, &[1, 2]);
    Builder::new(&mut theirs, kind::SAMPLE, 2).put(&plain[8..]).put(&[2_u64, 100, 200]).finish();
    Builder::new(&mut theirs, kind::HIPERF_FIRST, 0).put(&0_u64).finish();
    let attr =
        Attr { sample_type: chain_attr().sample_type | field::HIPERF_SERVER_PIDS, ..chain_attr() };
    let file = open(&in_memory(&write_with(attr, Style::default(), &[theirs]))).unwrap();
    assert_eq!((read_all(&file), file.index.attrs()), (vec![plain], vec![chain_attr()]));
    assert_eq!(file.index.damage.foreign().len(), 2);
}

#[test]
fn losses_that_perf_states_twice_count_once() {
    let origin = |time_ns| Origin { task: TASK, time_ns, cpu: 0, id: 1 };
    let mut bytes = Vec::new();
    crate::events::perf_data::side_band::encode_lost(&mut bytes, 10, &origin(5), &chain_attr());
    for (time_ns, lost) in [(6, 3_u64), (0, 12)] {
        Builder::new(&mut bytes, kind::LOST_SAMPLES, 0)
            .put(lost.as_bytes())
            .finish_with_trailer(&origin(time_ns), &chain_attr());
    }
    assert_eq!(file_of(&[bytes]).index.lost, 15);
}

#[test]
fn an_earlier_donor_speaks_for_children_but_not_for_a_later_program() {
    let (child, sibling) = (TaskId::main_thread(8), TaskId { pid: 8, tid: 9 });
    let donor = file_of(&[description(TASK, 0, "/old"), sample_bytes(1, TASK, &[])]);
    let target = file_of(&[
        sample_bytes(10, TASK, &[]),
        side_band(SideBand::Fork { task: child, parent: TASK, inherits: true }, 11),
        side_band(SideBand::Comm { task: TASK, comm: Comm::new(b"new"), is_exec: true }, 12),
        sample_bytes(13, TASK, &[]),
        sample_bytes(14, child, &[]),
        sample_bytes(15, sibling, &[]),
    ]);
    let counts = |file| {
        check(file)
            .map(|report| (report.samples, report.unnamed_samples, report.unmapped_samples))
            .unwrap()
    };
    assert_eq!(counts(&target), (4, 3, 4));
    let repairs = open(&repaired(&target, &[donor])).unwrap();
    assert_eq!(counts(&repairs), (4, 0, 1));
}

#[test]
fn a_wrong_size_swallows_nothing() {
    let expected = samples(&Vec::from_iter(1..7));
    let mut records = expected.clone();
    records[1][6] += records[2].len() as u8;
    let file = file_of(&records);
    assert_eq!((read_all(&file), file.index.damage.resized_records), (expected, 1));
}

#[test]
fn a_donor_that_knows_another_program_gives_nothing() {
    let exec = side_band(
        SideBand::Comm { task: TASK, comm: Comm::new(b"new"), is_exec: true },
        100_000_000,
    );
    let named =
        side_band(SideBand::Comm { task: TASK, comm: Comm::new(b"new"), is_exec: false }, 0);
    // The first donor ran at the same time as the target and missed the exec. The second is from a later day.
    for (start, donor_times_ns) in [(exec, [1, 300_000_000]), (named, [1 << 50, 1 << 51])] {
        let donor =
            file_of(&[vec![description(TASK, 0, "/old")], samples(&donor_times_ns)].concat());
        let target = file_of(&[start, sample_bytes(200_000_000, TASK, &[])]);
        assert_eq!(
            check(&open(&repaired(&target, &[donor])).unwrap()).unwrap().unmapped_samples,
            1
        );
    }
}

#[test]
fn records_that_are_not_padded_are_all_read_and_repair_pads_them() {
    let attr = Attr { sample_type: chain_attr().sample_type | field::RAW, ..chain_attr() };
    let resized = |mut record: Vec<u8>| {
        let size = record.len() as u16;
        record[6..8].copy_from_slice(&size.to_le_bytes());
        record
    };
    let mut name =
        side_band(SideBand::Comm { task: TASK, comm: Comm::new(b"ab"), is_exec: false }, 1);
    name.drain(19..24);
    let sample = |raw_bytes: u32| {
        let start = sample_bytes(10 + u64::from(raw_bytes), TASK, &[]);
        resized([&start[..], raw_bytes.as_bytes(), &vec![7; raw_bytes as usize]].concat())
    };
    let records: Vec<_> = [resized(name)].into_iter().chain((0..16).map(sample)).collect();
    for compression_level in [None, Some(1)] {
        let bytes = write_with(attr, Style { compression_level, ..Style::default() }, &records);
        let file = open(&in_memory(&bytes)).unwrap();
        let report = check(&file).unwrap();
        let first = &report.findings[0];
        assert_eq!((report.samples, report.unnamed_samples), (16, 0));
        assert_eq!((first.kind, first.count), ("unpadded_records", 15));
        let fixed = open(&repaired(&file, &[])).unwrap();
        assert_eq!((fixed.index.samples, &fixed.index.damage), (16, &Default::default()));
    }
}

#[test]
fn a_guests_sample_gets_no_symbol_of_the_host() {
    let mut record = sample_bytes(5, TASK, &[]);
    record[4] = misc::GUEST_KERNEL as u8;
    let sample = Sample::parse(&record, &chain_attr()).unwrap();
    let mut symbols = no_symbols();
    let stack = symbols.stack(&Sampled::new(Source::OnCpu, sample, 5, &Default::default()));
    assert_eq!(
        Vec::from_iter(stack.into_iter().map(|at| symbols.frame(at.frame).name.clone())),
        ["[guest]"]
    );
}
