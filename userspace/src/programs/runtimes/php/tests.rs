//! Functions that are laid out by hand. The end-to-end tests check the layout against real engines.

use perfweave_abi::runtime::{Frame, TEXT_BYTES};
use proptest::prelude::*;

use super::engine::Engine;
use super::version::VERSIONS;
use crate::programs::runtimes::seam::{Interpreted, Interpreter, Role};

const FUNCTION: u64 = 0x1000;
const CLASS: u64 = 0x2000;
const TEXTS: [u64; 3] = [0x3000, 0x4000, 0x5000];
const BUILT_IN: u64 = 1;
const SCRIPT: u64 = 2;

type Copies = Vec<(u64, Vec<u8>)>;

/// PHP 8.2.
fn engine() -> Engine {
    Engine::new(&VERSIONS[2], 0..1800, Vec::new()).unwrap()
}

/// What the probes copy of a function on lines 10 to 20, given its name, file and class. An empty text is a null pointer.
fn copies(kind: u64, texts: [&str; 3]) -> Copies {
    let bytes = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let pointer = |index: usize, address| if texts[index].is_empty() { 0 } else { address };
    let mut function = [0; 21];
    function[..3].copy_from_slice(&[kind, pointer(0, TEXTS[0]), pointer(2, CLASS)]);
    function[19..].copy_from_slice(&[pointer(1, TEXTS[1]), pointer(1, 20 << 32 | 10)]);
    let strings = TEXTS.into_iter().zip(texts).map(|(address, text)| {
        let mut string = [&bytes(&[0x56 << 32, 0, text.len() as u64]), text.as_bytes()].concat();
        string.resize(TEXT_BYTES, 0);
        (address, string)
    });
    strings.chain([(FUNCTION, bytes(&function)), (CLASS + 8, bytes(&[TEXTS[2]]))]).collect()
}

fn read(copies: &Copies) -> Option<Interpreted> {
    engine().function(copies, FUNCTION, 0)
}

#[test]
fn each_kind_of_function_is_named_from_the_probes_copies_alone() {
    let long = "n".repeat(600);
    for (kind, texts, name, file) in [
        (SCRIPT, ["App\\run", "/a.php", ""], "App\\run", "/a.php"),
        (SCRIPT, ["run", "/a.php", "App\\Job"], "App\\Job::run", "/a.php"),
        (
            SCRIPT,
            ["run", "/a.php", "class@anonymous\0/a.php:3$0"],
            "class@anonymous::run",
            "/a.php",
        ),
        (SCRIPT, ["App\\{closure}", "/a.php", "Job"], "{closure}", "/a.php"),
        (SCRIPT, ["{closure:Job::run():12}", "/a.php", "Job"], "{closure}", "/a.php"),
        (SCRIPT, ["", "/included.php", "Job"], "{main}", "/included.php"),
        (SCRIPT, [&long, "/a.php", ""], &long[..488], "/a.php"),
        (4, ["", "/a.php(3) : eval()'d code", ""], "{main}", "eval()'d code"),
        (BUILT_IN, ["query", "what follows it", "PDO"], "PDO::query", ""),
        (BUILT_IN, ["", "", ""], "{fiber}", ""),
    ] {
        let found = read(&copies(kind, texts)).unwrap();
        assert_eq!((&*found.function.name, &*found.function.file), (name, file));
        assert_eq!(found.is_builtin, kind == BUILT_IN);
    }
}

#[test]
fn a_line_outside_the_function_is_no_line() {
    let line_at = read(&copies(SCRIPT, ["run", "/a.php", ""])).unwrap().line_at;
    assert_eq!([0, 9, 10, 20, 21].map(line_at), [None, None, Some(10), Some(20), None]);
}

#[test]
fn a_method_with_any_part_missing_or_no_longer_a_string_has_no_name() {
    let sound = copies(SCRIPT, ["run", "/a.php", "Job"]);
    for piece in 0..sound.len() {
        let mut damaged = sound.clone();
        damaged.remove(piece);
        assert!(read(&damaged).is_none(), "without piece {piece}");
    }
    // These make the type an array's, and the length one that no NUL follows.
    for (text, (offset, byte)) in (0..3).flat_map(|text| [(text, (4, 7)), (text, (16, 2))]) {
        let mut damaged = sound.clone();
        damaged[text].1[offset] = byte;
        assert!(read(&damaged).is_none(), "text {text} at {offset}");
    }
}

#[test]
fn only_a_placeholder_may_lack_a_function_without_being_a_frame() {
    let role = |key, position, flags| engine().role(&Frame { address: 8, key, position, flags });
    assert_eq!([role(0, 0, 0x308), role(0, 0, 1 << 17)], [Role::Marker; 2]);
    assert_eq!([role(1, 0, 0x308), role(0, 12, 0)], [Role::Inner; 2]);
    assert_eq!([role(1, 0, 1 << 17), role(0, 12, 1 << 17)], [Role::Entry; 2]);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn damage_gives_no_name_or_a_short_and_printable_one(
        flips in prop::collection::vec((0..5_usize, 0..40_usize, any::<bool>(), any::<u8>()), 1..6),
    ) {
        let mut damaged = copies(SCRIPT, ["run", "/a.php", "Job"]);
        for (piece, offset, is_from_end, byte) in flips {
            let piece = &mut damaged[piece].1;
            let (offset, last) = (offset % piece.len(), piece.len() - 1);
            piece[if is_from_end { last - offset } else { offset }] = byte;
        }
        if let Some(found) = read(&damaged) {
            let name = &found.function.name;
            prop_assert!((1..=TEXT_BYTES).contains(&name.len()) && !name.contains(char::is_control));
            prop_assert_eq!((found.line_at)(0), None);
        }
    }
}
