//! CPython, from 3.9 to 3.14.
//!
//! `_PyRuntime` leads to the interpreters, each of those to its threads' states, and each state to its innermost frame. A
//! frame has a code object, which has the function's names and its table of lines.

mod layout;
mod lines;
mod lock;
mod strings;

use std::ops::Range;

use layout::{FrameKind, Layout};
pub use lock::{GIL, is_gil};
use perfweave_abi::runtime::{
    Frame, FrameFields, FrameRecipe, FunctionFields, NO_FIELD, Path, TABLE_BYTES,
};

use super::executable::Executable;
use super::function::Function;
use super::memory::Memory;
use super::seam::{Build, Interpreted, Interpreter, Role, Runtime, Unsupported};

pub static PYTHON: Runtime = Runtime {
    title: "Python",
    code_path: "[python]",
    has_file: |name| name.starts_with(b"python") || name.starts_with(b"libpython"),
    is_library: |_, file| {
        file.starts_with("<frozen ")
            || ["/lib/python3", "/lib64/python3", "-packages/"]
                .iter()
                .any(|part| file.contains(part))
    },
    inspect,
    advice_on_generated_code: None,
    locks: None,
    native_code: None,
};

struct CPython {
    layout: Layout,
    /// The addresses of `_PyRuntime` and of the type of code objects.
    runtime: u64,
    code_type: u64,
    main_loop: Vec<Range<u64>>,
}

fn inspect(binary: &Executable) -> Option<Result<Build, Unsupported>> {
    let code_type = binary.exported("PyCode_Type")?.start;
    // A program that links to the library may have copies of its variables, but not of its functions.
    binary.exported("PyEval_EvalCode")?;
    let found =
        binary.exported("_PyRuntime").zip(binary.function_parts("_PyEval_EvalFrameDefault"));
    let Some((runtime, main_loop)) = found else { return Some(Err(layout::too_old())) };
    Some(Layout::of(binary, runtime.start).map(|layout| {
        Build::Interpreter(Box::new(CPython {
            layout,
            runtime: runtime.start,
            code_type,
            main_loop,
        }))
    }))
}

impl Interpreter for CPython {
    fn recipe(&self) -> FrameRecipe {
        let Layout { minor, interpreters, threads, frame, code, object } = self.layout;
        let frame_fields = [frame.caller, frame.code, frame.position, frame.kind];
        let identity = [object.kind, code.name, code.file, code.lines, code.first_line];
        let covering =
            |fields: &[u16]| fields.iter().fold(0, |end, field| end.max(field / 8 * 8 + 8));
        FrameRecipe {
            root: self.runtime.wrapping_add(interpreters.into()),
            threads,
            frame: FrameFields {
                bytes: covering(&frame_fields),
                caller: frame.caller,
                function: frame.code,
                position: frame.position,
                position_field: NO_FIELD,
                is_position_relative: code.instructions.is_some().into(),
                flags: frame.kind,
                padding: 0,
            },
            function: FunctionFields {
                bytes: covering(&identity).max(covering(&[code.qualified_name])),
                identity,
                hashed_texts: [Path::to(code.name), Path::to(code.file), Path::NONE],
                text_hash: object.length,
                texts: [Path::to(code.qualified_name), Path::to(code.file), Path::NONE],
                table: code.lines,
                table_length: object.length,
                table_start: object.bytes_start,
                // `co_version` follows the first line and five counts.
                serial: if minor >= 12 { code.first_line + 24 } else { NO_FIELD },
                padding: 0,
            },
        }
    }

    fn main_loop(&self) -> &[Range<u64>] {
        &self.main_loop
    }

    fn role(&self, frame: &Frame) -> Role {
        match (self.layout.frame.meaning, frame.flags as u8) {
            (FrameKind::AlwaysEntry, _) | (FrameKind::IsEntry, 1) => Role::Entry,
            (FrameKind::Owner, layout::FIRST_NATIVE_OWNER..) => Role::Marker,
            _ => Role::Inner,
        }
    }

    fn function(&self, memory: &dyn Memory, address: u64, bias: u64) -> Option<Interpreted> {
        let Layout { code, object, minor, .. } = self.layout;
        let kind = memory.pointer(address, object.kind)?;
        (kind == self.code_type.wrapping_add(bias) || is_code_type(memory, kind, &object))
            .then_some(())?;
        let text = |field| strings::read(memory, memory.pointer(address, field)?, &object);
        let (name, file) =
            (text(code.qualified_name).filter(|name| !name.is_empty())?, text(code.file)?);
        let table = memory.pointer(address, code.lines).and_then(|table| {
            let room = TABLE_BYTES - usize::from(object.bytes_start);
            let bytes = memory.read::<u64>(table, object.length)?.min(room as u64);
            memory.bytes(table.checked_add(object.bytes_start.into())?, bytes as usize)
        });
        let lines = lines::Lines::read(
            minor,
            &table.unwrap_or_default(),
            memory.read(address, code.first_line)?,
        );
        let offset_of = move |position: u32| match (code.instructions, minor) {
            (Some(start), _) => position.checked_sub(start.into()),
            (None, 9) => Some(position),
            (None, _) => position.checked_mul(2),
        };
        Some(Interpreted {
            function: Function::new(&name, &file),
            is_builtin: false,
            table_bytes: lines.bytes(),
            // A frame that has yet to run is before its first instruction.
            line_at: Box::new(move |position| {
                lines.at(offset_of(position).filter(|&it| it != u32::MAX).unwrap_or(0))
            }),
        })
    }
}

/// Returns whether the type object at `address` is that of code objects, to judge by its name. A program that links to the
/// library may have its own copy of that object.
fn is_code_type(memory: &dyn Memory, address: u64, object: &layout::Object) -> bool {
    let name = memory.pointer(address, object.length + 8);
    name.and_then(|name| memory.read::<[u8; 5]>(name, 0_u64)) == Some(*b"code\0")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop, proptest};
    use zerocopy::IntoBytes;

    use super::*;
    use crate::programs::unwind::registers::Processor;

    const CODE_TYPE: u64 = 0x9000;

    fn python(minor: u8) -> CPython {
        CPython {
            layout: Layout::fixed(minor, Processor::X86_64),
            runtime: 0,
            code_type: CODE_TYPE,
            main_loop: Vec::new(),
        }
    }

    /// Returns the memory of a code object of 3.12, which lies at 0x1000 and begins at line 10.
    fn code_object() -> Vec<u8> {
        let mut words = [0_u64; 64];
        (words[1], words[8], words[14], words[16], words[17]) =
            (CODE_TYPE, 10 << 32, 0x1100, 0x1140, 0x1180);
        for (at, text) in [(32, b"app.py\0\0"), (40, b"render\0\0")] {
            (words[at + 2], words[at + 4], words[at + 5]) = (6, 0x64, u64::from_le_bytes(*text));
        }
        // Two instructions are on the first line, and three on the line two below it.
        (words[50], words[52]) = (6, u64::from_le_bytes([0xd1, 0, 0, 0xe2, 0, 0, 0, 0]));
        words.as_bytes().into()
    }

    #[test]
    fn a_code_object_gives_its_name_its_file_and_the_line_of_each_position() {
        let found = python(12).function(&vec![(0x1000, code_object())], 0x1000, 0).unwrap();
        assert_eq!(found.function, Function::new("render", "app.py"));
        assert_eq!(
            [190, 194, 196, 200, 202].map(found.line_at),
            [Some(10), Some(10), Some(12), Some(12), None]
        );
    }

    #[test]
    fn an_object_of_another_type_is_no_function() {
        assert!(python(12).function(&vec![(0x1000, code_object())], 0x1000, 8).is_none());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn damage_costs_at_most_the_function(minor in 9..13_u8, damage in prop::collection::vec((0..512_usize, any::<u8>()), 1..9)) {
            let mut memory = code_object();
            damage.into_iter().for_each(|(at, byte)| memory[at] = byte);
            if let Some(found) = python(minor).function(&vec![(0x1000, memory)], 0x1000, 0) {
                assert!(!found.function.name.is_empty() && !found.function.name.contains('\0'));
                assert!([0, 200, u32::MAX].map(found.line_at).iter().all(|line| *line != Some(0)));
            }
        }

        #[test]
        fn any_table_gives_runs_in_no_more_memory_than_its_own(minor in 9..13_u8, table in any::<Vec<u8>>(), first: u32) {
            assert!(lines::Lines::read(minor, &table, first).bytes() <= 8 * (table.len() + 1));
        }
    }
}
