//! Tests the steps that need no table, and the limits. Tables are tested end to end, on those that a compiler made.

use proptest::prelude::{any, prop, proptest};

use super::table_cache::Lookup;
use super::*;
use crate::events::perf_data::sample::context::{KERNEL, TRUNCATED, USER};
use crate::fuzzing::{self, OneBinary};
use crate::testing::{mapping, seeded, stack_attr, stack_sample};

const SP: u64 = 0x8000;

/// Returns `tests/workloads/stacks.c` as an x86-64 library, built with `gcc -O2 -g -shared -nostartfiles`.
fn library() -> Vec<u8> {
    std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/stacks.so")).unwrap()
}

/// Returns `tests/workloads/folded.c` as an x86-64 library that has twins, and only `.debug_frame`. It was built with
/// `gcc -O2 -g -shared -fPIC -nostartfiles -fno-asynchronous-unwind-tables -ffunction-sections -fuse-ld=lld -Wl,--icf=all`.
fn folded_library() -> Vec<u8> {
    std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/folded.so")).unwrap()
}

/// Unwinds a sample of a process whose only mapping is generated code from 0x1000 to 0x2000.
fn unwound(mut record: Record) -> (Outcome, Vec<u64>) {
    let (attr, code) = (stack_attr(), mapping(0x1000, 0x2000, "//anon"));
    let mut unwinder = Unwinder::new(Processor::X86_64, vec![attr], HeldBinaries, 0);
    let find = |address| Some(&code).filter(|_| (0x1000..0x2000).contains(&address));
    let outcome = unwinder.unwind(&mut record, false, find, None).unwrap();
    let sample = Sample::parse(&record.bytes, &attr.unwound()).unwrap();
    assert_eq!(sample.raw_end(&attr.unwound()), record.bytes.len(), "no stack is left");
    (outcome, sample.chain.entries().collect())
}

#[test]
fn code_without_a_table_is_unwound_by_frame_pointers() {
    let stack = [7, SP + 32, 0x1100, 7, 0, 0x1200];
    let sample = stack_sample([0x1010, SP, SP + 8], &stack, &[KERNEL, 5, USER, 0x1010]);
    assert_eq!(unwound(sample), (Outcome::Whole, vec![KERNEL, 5, USER, 0x1010, 0x1100, 0x1200]));

    let over_stale_return = stack_sample([0x1010, SP, SP + 8], &[0x1050, 0, 0x1100], &[]);
    assert_eq!(unwound(over_stale_return), (Outcome::Whole, vec![USER, 0x1010, 0x1100]));
    let without_frame = stack_sample([0x1010, SP, 7], &[0x1050], &[]);
    assert_eq!(unwound(without_frame), (Outcome::NoTable, vec![USER, 0x1010, 0x1050, TRUNCATED]));
}

#[test]
fn a_chain_that_goes_astray_is_marked_and_has_no_junk() {
    let cut = (Outcome::NoTable, vec![USER, 0x1010, TRUNCATED]);
    assert_eq!(unwound(stack_sample([0x1010, SP, 0], &[7], &[])), cut, "zero may be data");
    assert_eq!(
        unwound(stack_sample([0x1010, SP, SP], &[0, 0x9999], &[])),
        cut,
        "it returns to no code"
    );
    let looping = stack_sample([0x1010, SP, SP], &[SP, 0x1100], &[]);
    assert_eq!(unwound(looping), (Outcome::NoTable, vec![USER, 0x1010, 0x1100, TRUNCATED]));
}

#[test]
fn the_kernels_frames_go_on_where_the_copy_ends() {
    let by_kernel = [USER, 0x1010, 0x1100, 0x1100, 0x1300, 0x9999];
    let sample = stack_sample([0x1010, SP, SP], &[SP + 64, 0x1100], &by_kernel);
    assert_eq!(unwound(sample), (Outcome::OutOfStack, [&by_kernel[..5], &[TRUNCATED]].concat()));
    let elsewhere =
        stack_sample([0x1010, SP, SP], &[SP + 64, 0x1100], &[USER, 0x1010, 0x1200, 0x1300]);
    assert_eq!(unwound(elsewhere).1, [USER, 0x1010, 0x1100, TRUNCATED]);
}

#[test]
fn the_kernels_frames_go_on_from_one_stack_to_another() {
    let (lower, by_kernel) = (SP - 0x1000, [USER, 0x1010, 0x1100, 0x1200, 0x1300]);
    let expected = [&by_kernel[..], &[TRUNCATED]].concat();
    assert_eq!(unwound(stack_sample([0x1010, SP, SP], &[lower, 0x1100], &by_kernel)).1, expected);
    let over_stale_return = stack_sample([0x1010, SP, lower], &[0x1050], &by_kernel);
    assert_eq!(unwound(over_stale_return).1, expected);

    let with_junk = stack_sample([0x1010, SP, lower], &[7], &[USER, 0x1010, 0x1100, 7, 0x1300]);
    assert_eq!(unwound(with_junk).1, [USER, 0x1010, 0x1100, TRUNCATED]);
    let looping = stack_sample([0x1010, SP, SP], &[SP, 0x1100], &[USER, 0x1010, 0x1100, 0x1100]);
    assert_eq!(unwound(looping).1, [USER, 0x1010, 0x1100, TRUNCATED]);
}

#[test]
fn every_form_of_call_is_told_from_the_end_of_a_function() {
    let may_end_call = |processor: Processor, last: &[u8]| {
        let mut code: registers::CodeAround = [0x90; _];
        code[..=registers::CODE_BEFORE_BYTES]
            .rchunks_mut(last.len())
            .next()
            .unwrap()
            .copy_from_slice(last);
        processor.may_end_call(&code)
    };
    let x86_64: [(&[u8], bool); 9] = [
        (&[0xe8, 1, 2, 3, 4], true),
        (&[0x41, 0xff, 0xd4], true),
        (&[0xff, 0x50, 8], true),
        (&[0xff, 0x54, 0x24, 8], true),
        (&[0xff, 0x15, 1, 2, 3, 4], true),
        (&[0xff, 0x94, 0x24, 1, 2, 3, 4], true),
        (&[0xff, 0xe3], false),
        (&[0xc3], false),
        (&[0x0f, 0x1f, 0x80, 0, 0, 0, 0], false),
    ];
    for (last, is_call) in x86_64 {
        assert_eq!(may_end_call(Processor::X86_64, last), is_call, "{last:x?}");
    }
    // These are bl, blr, blraa, and then ret, br and nop.
    let arm64 = [0x97ff_fff0_u32, 0xd63f_0020, 0xd73f_0822, 0xd65f_03c0, 0xd61f_0200, 0xd503_201f];
    let are_calls = arm64.map(|word| may_end_call(Processor::Arm64, &word.to_le_bytes()));
    assert_eq!(are_calls, [true, true, true, false, false, false]);
}

#[test]
fn the_cache_stays_within_its_limit_and_drops_only_idle_tables() {
    let mut tables = TableCache::new(
        Processor::X86_64,
        Box::new(OneBinary(library())),
        5 * table::OVERHEAD_BYTES / 2,
    );
    let mut is_loaded = |path, now_ms: u64| {
        tables.now_ns = now_ms * 1_000_000;
        matches!(tables.look_up(&mapping(0, 0x1000, path), 0x800), Lookup::Found(..))
    };
    let asked = [
        ("/a", 0),
        ("/bb", 500),
        ("/ccc", 900),
        ("/ccc", 1800),
        ("/bb", 1850),
        ("/ccc", 1900),
        ("/a", 2000),
    ];
    assert_eq!(
        asked.map(|(path, now_ms)| is_loaded(path, now_ms)),
        [true, true, false, false, true, true, false]
    );
}

#[test]
fn a_debug_frame_is_loaded_only_if_there_is_room_for_it_too() {
    let classes_within = |limit_bytes| {
        let source = Box::new(OneBinary(folded_library()));
        let (mut tables, code) =
            (TableCache::new(Processor::X86_64, source, limit_bytes), mapping(0, 0x1000, "/a"));
        let kinds = (0..0x1000).step_by(16).map(|address| match tables.look_up(&code, address) {
            Lookup::Found(.., class) => (!class.lacks_rules(), false),
            lookup => (false, matches!(lookup, Lookup::NoRoom)),
        });
        kinds.fold((false, false), |any, one| (any.0 || one.0, any.1 || one.1))
    };
    let (described, refused) = ((true, false), (false, true));
    assert_eq!(classes_within(2 * table::OVERHEAD_BYTES), described);
    assert_eq!(classes_within(table::OVERHEAD_BYTES + 64), refused);
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 64, ..seeded() })]

    #[test]
    fn a_damaged_binary_causes_no_panic(
        flips in prop::collection::vec((any::<prop::sample::Index>(), 1..=255_u8), 0..64),
    ) {
        for mut binary in [library(), folded_library()] {
            flips.iter().for_each(|(place, bits)| *place.get_mut(&mut binary) ^= bits);
            fuzzing::binary(&binary);
        }
    }
}
