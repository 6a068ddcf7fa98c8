//! Feeds the reader a small heap, laid out like that of Node.js 22. The end-to-end tests run the real thing.

use std::sync::Arc;
use std::time::Instant;

use proptest::prelude::{any, prop, prop_assert, proptest};

use super::builtins::Builtins;
use super::known::{Finding, Known, LAG, Marks, Occasion};
use super::layout::{Constants, Layout};
use super::leaf::caller_without_frame;
use super::reader::Reader;
use crate::programs::runtimes::function::{Call, Function};
use crate::programs::runtimes::seam::FrameReader;
use crate::programs::unwind::expression::Frame;
use crate::programs::unwind::registers::{Processor, Registers, Stack};
use crate::testing::{mapping, seeded};

const OLD_PAGE: u64 = 0x4000_0000;
const YOUNG_PAGE: u64 = 0x5000_0000;
const STACK: u64 = 0x7000_0000;
const BUILTINS: Builtins =
    Builtins { address: 0x10_0000, file_offset: 0x10_0000, bytes: 0x10_0000 };

const SOURCE: &str = "function outer() {\r\n  inner();\n}\nconst inner = () => {\n  work();\n};";

const ONE_BYTE_STRING: u16 = 8;
const JOINED_STRING: u16 = 9;
const OTHER: u16 = 200;
const FUNCTION: u16 = 2066;
const SHARED: u16 = 274;
const SCOPE: u16 = 272;
const SCRIPT: u16 = 167;
const BYTECODE: u16 = 205;
const BYTES: u16 = 186;
const CODE: u16 = 206;
const INSTRUCTIONS: u16 = 210;

fn reader() -> Reader {
    let constants = [
        ("type_JSFunction__", FUNCTION),
        ("type_SharedFunctionInfo__", SHARED),
        ("type_ScopeInfo__", SCOPE),
        ("type_Script__", SCRIPT),
        ("type_BytecodeArray__", BYTECODE),
        ("type_ByteArray__", BYTES),
        ("type_Code__", CODE),
        ("type_InstructionStream__", INSTRUCTIONS),
        ("class_JSFunction__shared__", 32),
        ("class_JSFunction__context__", 40),
        ("class_SharedFunctionInfo__name_or_scope_info__", 16),
        ("class_SharedFunctionInfo__script__", 32),
        ("class_BytecodeArray__data__", 64),
        ("class_Code__instruction_size__", 52),
        ("class_InstructionStream__instruction_start__", 32),
        ("scopeinfo_idx_first_vars", 3),
    ];
    let constants = Constants(constants.map(|(name, value)| (name.into(), value)).into());
    Reader::new(Arc::new(Layout::new(12, &constants, Vec::new()).unwrap()), BUILTINS)
}

fn small(number: u64) -> u64 {
    number << 32
}

fn position(text: &str) -> u64 {
    SOURCE.find(text).unwrap() as u64
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The words of a page, whose first has its flags.
#[derive(Default)]
struct Page(Vec<u64>);

impl Page {
    /// Adds an object after a map of its own, and returns the tagged pointer.
    fn add(&mut self, kind: u16, fields: &[u64]) -> u64 {
        self.0.resize(self.0.len().next_multiple_of(4) + 2, 0);
        let map = OLD_PAGE + 8 * self.0.len() as u64 + 1;
        self.0.extend([0, small(kind.into()), map].iter().chain(fields));
        map + 16
    }

    fn add_bytes(&mut self, kind: u16, bytes: &[u8]) -> u64 {
        let words = bytes
            .chunks(8)
            .map(|word| word.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)));
        self.add(kind, &Vec::from_iter([small(bytes.len() as u64)].into_iter().chain(words)))
    }

    /// Adds a table whose rows each have an offset, a position in the source and the number of an inlined call.
    fn add_positions(&mut self, rows: &[(u64, u64, u64)]) -> u64 {
        let (mut table, mut last_offset, mut last_bits) = (Vec::new(), 0, 0);
        for (offset, position, inlined) in rows {
            let bits = (position + 1) << 1 | inlined << 31;
            for mut number in [(offset + 1 - last_offset) << 1, (bits - last_bits) << 1] {
                while number >= 0x80 {
                    table.push(number as u8 | 0x80);
                    number >>= 7;
                }
                table.push(number as u8);
            }
            (last_offset, last_bits) = (offset + 1, bits);
        }
        self.add_bytes(BYTES, &table)
    }

    /// Returns a function's `SharedFunctionInfo` and its bytecode, which makes `call` at offset 4.
    fn add_function(&mut self, script: u64, name: &str, call: &str) -> [u64; 2] {
        let start = small(SOURCE.rfind(name).unwrap() as u64);
        let (name, positions) = (
            self.add_bytes(ONE_BYTE_STRING, name.as_bytes()),
            self.add_positions(&[(4, position(call), 0)]),
        );
        let scope = self.add(SCOPE, &[small(1 << 14), 0, 0, 0, 0, name, start]);
        let bytecode = self.add(BYTECODE, &[small(16), 0, positions]);
        [self.add(SHARED, &[bytecode, scope, 0, script]), bytecode]
    }
}

/// A process that has interpreted `outer` and `inner`, and has compiled `outer` with `inner` inlined.
struct Process {
    old: Page,
    /// What the place of the young closure now has for its `SharedFunctionInfo`.
    young_shared: u64,
    outer: [u64; 2],
    inner: [u64; 2],
    old_inner_closure: u64,
    optimised: u64,
}

impl Process {
    fn new() -> Self {
        let mut old = Page::default();
        let [source, folder, file] = [SOURCE, "file:///srv/", "app.js"]
            .map(|text| old.add_bytes(ONE_BYTE_STRING, text.as_bytes()));
        let path = old.add(JOINED_STRING, &[small(18), folder, file]);
        let script = old.add(SCRIPT, &[source, path, 0, 0, 0, 0, 0, small(7)]);
        let outer = old.add_function(script, "outer", "inner()");
        let inner = old.add_function(script, "inner", "work()");
        let old_inner_closure = old.add(FUNCTION, &[0, 0, 0, inner[0], OLD_PAGE + 1]);

        let literals = old.add(OTHER, &[small(1), inner[0] | 2]);
        let inlined = old.add_bytes(BYTES, &bytes_of(&[(position("inner()") + 1) << 1, 0]));
        let exit = [60, 0, 1, 0, 0, 50].map(small);
        let data = old.add(
            OTHER,
            &[&[small(14), 0, 0, literals, 0, 0, 0, outer[0], inlined], &exit[..]].concat(),
        );
        let positions = old.add_positions(&[
            (8, position("inner()"), 0),
            (40, position("work()"), 1),
            (52, position("work()"), 1),
        ]);
        let holder = old.add(INSTRUCTIONS, &[0; 11]);
        let optimised = holder - 1 + 32;
        let code = old.add(CODE, &[data, positions, 0, holder, optimised, small(64)]);
        old.0[(holder - OLD_PAGE) as usize / 8 + 1] = code;
        Self { old, young_shared: outer[0], outer, inner, old_inner_closure, optimised }
    }

    /// Returns the calls of a frame that has the bytecode of `outer` and will be returned to at `ip`.
    fn calls(&self, reader: &mut Reader, ip: u64, closure: u64) -> Vec<String> {
        let young = bytes_of(&[1 << 4, 0, 0, 0, 0, self.young_shared]);
        let memory = vec![(OLD_PAGE, bytes_of(&self.old.0)), (YOUNG_PAGE, young)];
        let stack = bytes_of(&[0, small(63 + 4), self.outer[1], 0, closure, OLD_PAGE + 1, 0, 0]);
        let code = mapping(ip, ip + 1, if ip < OLD_PAGE { "/usr/bin/node" } else { "//anon" });
        let (frame, mut calls) =
            (frame(Registers::of_caller(ip, STACK, STACK + 48), &stack, false), Vec::new());
        reader.read(&frame, &code, &memory, &mut calls);
        let calls = calls.iter().map(|call| (&call.function, call.line.unwrap_or(0)));
        calls
            .map(|(function, line)| format!("{} {}:{line}", function.name, function.file))
            .collect()
    }
}

fn frame(registers: Registers, bytes: &[u8], is_interrupted: bool) -> Frame<'_> {
    let stack = Stack { start: STACK, bytes };
    Frame { processor: Processor::X86_64, registers, stack, is_interrupted, sampled: None }
}

const YOUNG_CLOSURE: u64 = YOUNG_PAGE + 9;
const INTERPRETER: u64 = BUILTINS.address + 64;

#[test]
fn optimised_code_gives_its_inlined_calls_whatever_has_become_of_a_young_closure() {
    let mut process = Process::new();
    process.young_shared = process.inner[0];
    let at = |offset| process.calls(&mut reader(), process.optimised + offset, YOUNG_CLOSURE);
    assert_eq!(at(8), ["outer /srv/app.js:1"]);
    assert_eq!(at(9), ["outer /srv/app.js:2"]);
    assert_eq!(at(50), ["inner /srv/app.js:5", "outer /srv/app.js:2"]);
    assert_eq!(at(55), at(8), "a slow path has no position");
    assert_eq!(at(60), at(50), "an exit stands for a return address");
}

#[test]
fn a_young_closure_whose_place_is_reused_is_named_only_if_its_bytecode_is_known() {
    let (mut process, mut taught) = (Process::new(), reader());
    assert_eq!(process.calls(&mut taught, INTERPRETER, YOUNG_CLOSURE), ["outer /srv/app.js:2"]);
    process.young_shared = process.inner[0];
    assert_eq!(process.calls(&mut taught, INTERPRETER, YOUNG_CLOSURE), ["outer /srv/app.js:2"]);
    assert_eq!(process.calls(&mut reader(), INTERPRETER, YOUNG_CLOSURE), [""; 0]);
}

#[test]
fn an_old_closure_overrules_stale_bytecode_and_code_that_has_taken_the_place_of_its_own() {
    let (process, mut reader) = (Process::new(), reader());
    process.calls(&mut reader, INTERPRETER, YOUNG_CLOSURE);
    for ip in [INTERPRETER, process.optimised + 9] {
        assert_eq!(
            process.calls(&mut reader, ip, process.old_inner_closure),
            ["inner /srv/app.js:4"]
        );
    }
}

#[test]
fn a_function_that_may_be_younger_than_the_sample_is_withheld_until_older_samples_have_passed() {
    let (mut known, start) = (Known::default(), Instant::now());
    let mut is_named = |address: u64, file: &str, lags: u32| {
        let function = Function::new("handle", file);
        let memory = &vec![(address, function.digest.to_le_bytes())];
        let (marks, owner) =
            (Marks::read(memory, [address]).unwrap(), Some(Call { function, line: Some(1) }));
        let read =
            || Some(Finding { addresses: address..address + 8, marks, owner, value: (), bytes: 0 });
        let occasion = Occasion { memory, now: start + lags * LAG, closure: Some(1) };
        known.get_or_read(address, occasion, read).is_some()
    };
    assert!(is_named(0, "first.js", 0));
    assert_eq!([0, 0, 1].map(|lags| is_named(0, "second.js", lags)), [false, false, true]);
    assert_eq!([1, 1, 2].map(|lags| is_named(8, "", lags)), [false, false, true]);
}

#[test]
fn the_next_instructions_show_whether_code_has_a_frame() {
    const CALLS: u64 = 0x2000;
    let caller_slot = |code: &[u8]| {
        let memory = vec![(0x1000, [code, &[0xcc; 32]].concat()), (CALLS, [0xff, 0xd1].repeat(16))];
        let stack = bytes_of(&[CALLS + 8, CALLS + 10]);
        let frame = frame(Registers::of_caller(0x1000, STACK, STACK + 64), &stack, true);
        caller_without_frame(&frame, &memory).map(|caller| (caller.sp - STACK) / 8 - 1)
    };
    let cases: [(&str, &[u8], _); 9] = [
        ("push rbp", &[0x55], Some(0)),
        ("mov rbp, rsp", &[0x48, 0x89, 0xe5], Some(1)),
        ("pop rax; ret", &[0x58, 0xc3], Some(1)),
        ("jmp rcx", &[0xff, 0xe1], Some(0)),
        ("mov rsp, rbp; pop rbp; ret", &[0x48, 0x89, 0xec, 0x5d, 0xc3], None),
        ("mov rbp, [rbp]; pop rax; jmp rcx", &[0x48, 0x8b, 0x6d, 0x00, 0x58, 0xff, 0xe1], None),
        ("je over; jmp rcx; over: call rcx", &[0x74, 0x02, 0xff, 0xe1, 0xff, 0xd1], None),
        ("jmp [rdx + 8 * rax]", &[0xff, 0x24, 0xc2], None),
        ("again: jmp again", &[0xeb, 0xfe], None),
    ];
    for (text, code, slot) in cases {
        assert_eq!(caller_slot(code), slot, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// Each damaged word becomes noise, a small integer or a copy of another word, which can tie pointers in a cycle.
    #[test]
    fn a_damaged_heap_causes_no_panic_and_no_endless_walk(
        damage in prop::collection::vec((any::<[prop::sample::Index; 2]>(), any::<u64>()), 1..8),
    ) {
        let mut process = Process::new();
        for ([place, other], noise) in damage {
            let words = [noise, small(noise >> (32 + noise % 32)), *other.get(&process.old.0)];
            *place.get_mut(&mut process.old.0) = words[(noise % 3) as usize];
        }
        for closure in [YOUNG_CLOSURE, process.old_inner_closure] {
            for ip in [INTERPRETER, process.optimised + 50] {
                prop_assert!(process.calls(&mut reader(), ip, closure).len() <= 2);
            }
        }
    }
}
