//! Walks a made-up stack in a made-up JVM, for what a real one cannot be made to do at will.

mod image;
mod ways_out;

use std::time::{Duration, Instant};

use image::Image;
use proptest::prelude::{any, prop, proptest};

use super::HotSpot;
use super::reader::Reader;
use crate::programs::runtimes::seam::Unsupported;
use crate::programs::unwind::expression::Frame;
use crate::programs::unwind::registers::{Processor, Registers, Stack};
use crate::testing::seeded;

const SP: u64 = 0x7000_0000;
/// The address in native code that has called Java.
const NATIVE: u64 = 0x5555_0000;

#[rustfmt::skip]
const CODE: &[u8] = &[
    0x55,                   //  0 push rbp
    0x48, 0x83, 0xec, 0x10, //  1 sub rsp, 16
    0xff, 0xd0,             //  5 call rax
    0x90,                   //  7 nop
    0xff, 0xd0,             //  8 call rax
    0x90,                   // 10 nop
    0x85, 0x00,             // 11 test [rax], eax
    0x75, 0xfb,             // 13 jne 10
    0x90,                   // 15 nop
    0xff, 0xd0,             // 16 call rax
    0x48, 0x83, 0xc4, 0x10, // 18 add rsp, 16
    0x5d,                   // 22 pop rbp
    0xc3,                   // 23 ret
];
/// The first two calls are in an inlined method, and so is the loop, whose poll is at 11.
const POINTS: [(u64, &[u8]); 4] = [(7, &[12, 3]), (10, &[12, 15]), (11, &[1, 4]), (18, &[2])];
const CALLERS: [&str; 2] = ["app.Main.run (app/Source.java:302)", "call_stub (:0)"];

/// A compiled method that an interpreted one has called, which the JVM has called.
struct Scene {
    image: Image,
    code: u64,
    stack: Vec<u64>,
}

impl Scene {
    fn new(omitted: &str) -> Self {
        let mut image = Image::new(omitted);
        let entry = image.blob(0, "StubRoutines", 0, &[]) + 10;
        let interpreter = image.blob(4, "Interpreter", 0, &[]) + 10;
        let (run, bytecodes) = image.method("app/Main", "run");
        let (interpreted_fp, entry_fp) = (SP + 8 * 12, SP + 8 * 16);
        let stack = [
            &[0, 0, interpreted_fp, interpreter][..],
            &[bytecodes + 10, 0, 0, 0, 0, run, SP + 8 * 4, SP + 8 * 14, entry_fp, entry],
            &[0, 0, 0, NATIVE],
        ];
        image.start(entry);
        let mut scene = Self { image, code: 0, stack: stack.concat() };
        scene.compile("java/util/Map");
        scene
    }

    fn compile(&mut self, class: &str) {
        let methods = [(class, "get"), ("a/B$$Lambda+0x01", "hash")]
            .map(|(class, name)| self.image.method(class, name).0);
        self.code = self.image.compiled(8, CODE, &methods, &POINTS);
    }

    fn reader(&self) -> Option<Result<Reader, Unsupported>> {
        HotSpot { exports: self.image.exports(), processor: Processor::X86_64 }
            .reader(&self.image, 0)
    }

    /// Returns the calls from `offset` in the compiled code on, and whether the walk came to native code.
    fn walk(
        &self,
        reader: &mut Reader,
        offset: u64,
        is_interrupted: bool,
        now: Instant,
    ) -> (Vec<String>, bool) {
        let bytes = Vec::from_iter(self.stack.iter().flat_map(|word| word.to_le_bytes()));
        let registers = Registers::of_caller(self.code + offset, SP, 0);
        let stack = Stack { start: SP, bytes: &bytes };
        let mut frame =
            Frame { processor: Processor::X86_64, registers, stack, is_interrupted, sampled: None };
        let mut calls = Vec::new();
        for _ in 0..3 {
            let Some(Ok(registers)) = reader.read_at(&frame, &self.image, &mut calls, now) else {
                break;
            };
            frame = Frame { registers, is_interrupted: false, ..frame };
        }
        let calls = calls.iter().map(|it| {
            format!("{} ({}:{})", it.function.name, it.function.file, it.line.unwrap_or(0))
        });
        (calls.collect(), frame.registers.ip == NATIVE)
    }

    /// Returns the calls of the compiled frame, whose callers must be found too.
    fn innermost(
        &self,
        reader: &mut Reader,
        offset: u64,
        is_interrupted: bool,
        now: Instant,
    ) -> Vec<String> {
        let (mut calls, is_whole) = self.walk(reader, offset, is_interrupted, now);
        assert!(is_whole && calls.ends_with(&CALLERS.map(String::from)), "{calls:?}");
        calls.truncate(calls.len() - CALLERS.len());
        calls
    }

    fn read_once(&self, offset: u64, is_interrupted: bool) -> Vec<String> {
        self.innermost(&mut self.reader().unwrap().unwrap(), offset, is_interrupted, Instant::now())
    }
}

const AT_FIRST_CALL: [&str; 2] =
    ["a.B$$Lambda.hash (a/Source.java:300)", "java.util.Map.get (java/util/Source.java:302)"];

#[test]
fn a_call_has_its_inlined_methods_and_lines_even_once_its_code_is_invalid() {
    let mut scene = Scene::new("");
    assert_eq!(scene.read_once(7, false), AT_FIRST_CALL);
    scene.stack[0] = scene.code + 7;
    assert_eq!(scene.read_once(100, false), AT_FIRST_CALL);
}

#[test]
fn between_points_an_inlined_method_is_named_only_if_it_surrounds_the_address() {
    let mut scene = Scene::new("");
    let [between_its_calls, in_its_loop, after_it] =
        [8, 13, 15].map(|at| scene.read_once(at, true).len());
    assert_eq!([between_its_calls, in_its_loop, after_it], [2, 2, 1]);
    scene.stack[3] = 0;
    let mut reader = scene.reader().unwrap().unwrap();
    assert_eq!(
        scene.walk(&mut reader, 8, true, Instant::now()),
        (vec![], false),
        "the frame does not fit"
    );
}

#[test]
fn code_that_has_replaced_other_code_has_no_name_while_samples_may_be_of_the_other() {
    let (mut scene, start) = (Scene::new(""), Instant::now());
    let mut reader = scene.reader().unwrap().unwrap();
    let mut read = |scene: &Scene, ms| {
        scene.innermost(&mut reader, 7, false, start + Duration::from_millis(ms))
    };
    assert_eq!(read(&scene, 0), AT_FIRST_CALL);
    scene.compile("java/util/List");
    assert_eq!([read(&scene, 10), read(&scene, 900)], [[""; 0]; 2]);
    assert_eq!(read(&scene, 1100)[1], "java.util.List.get (java/util/Source.java:302)");
    scene.image.bytes.clear();
    assert_eq!(
        read(&scene, 9000)[1],
        "java.util.List.get (java/util/Source.java:302)",
        "after the exit"
    );
}

#[test]
fn an_interpreted_frame_whose_bytecode_is_not_its_methods_has_no_name() {
    let mut scene = Scene::new("");
    scene.stack[9] = scene.image.method("app/Other", "run").0;
    scene.image.bytes.extend([0; 64]);
    let (calls, _) = scene.walk(&mut scene.reader().unwrap().unwrap(), 18, false, Instant::now());
    assert_eq!(calls[1], "Interpreter (:0)");
}

#[test]
fn a_jvm_is_waited_for_until_it_starts_and_refused_if_it_lacks_a_field() {
    let mut scene = Scene::new("nmethod::_compile_id");
    let refusal = Unsupported("This JVM does not describe nmethod::_compile_id".into());
    assert_eq!(scene.reader().unwrap().err(), Some(refusal));
    scene.image.start(0);
    assert!(scene.reader().is_none());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_memory_costs_only_frames(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<[u8; 8]>(), 1..=8_usize), 1..40),
        stack_damage in prop::option::of((0..18_usize, any::<u64>())),
        spares_tables in prop::bool::weighted(0.8),
        offset in 0..24_u64,
    ) {
        let mut scene = Scene::new("");
        let spared = if spares_tables { scene.image.table_bytes } else { 0 };
        let bytes = &mut scene.image.bytes[spared..];
        for (place, noise, length) in damage {
            let place = place.index(bytes.len() / 8) * 8;
            bytes[place..][..length].copy_from_slice(&noise[..length]);
        }
        stack_damage.inspect(|&(place, word)| scene.stack[place] = word);
        if let Some(Ok(mut reader)) = scene.reader() {
            for is_interrupted in [true, false] {
                let (calls, _) = scene.walk(&mut reader, offset, is_interrupted, Instant::now());
                assert!(calls.len() <= AT_FIRST_CALL.len() + CALLERS.len(), "{calls:?}");
            }
        }
    }
}
