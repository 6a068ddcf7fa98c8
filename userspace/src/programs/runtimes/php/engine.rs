//! The frames and functions of PHP's engine.
//!
//! A frame is a `zend_execute_data`, and points to a `zend_function`. For a script's function that is a `zend_op_array`.
//! A built-in function has only the first fields of one, so the words that follow those mean nothing for it.

use std::ops::Range;

use perfweave_abi::runtime::{
    Frame, FrameFields, FrameRecipe, FunctionFields, NO_FIELD, Path, TEXT_BYTES, ThreadList,
};

use super::version::Version;
use crate::events::perf_data::cursor::until_nul;
use crate::programs::runtimes::function::Function;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Interpreted, Interpreter, Role};

const FRAME_OPLINE: u16 = 0;
const FRAME_FUNCTION: u16 = 24;
/// The type of `This`, whose upper half has the call's flags.
const FRAME_FLAGS: u16 = 40;
const FRAME_CALLER: u16 = 48;
const OPLINE_LINE: u16 = 24;
const FUNCTION_NAME: u16 = 8;
const FUNCTION_CLASS: u16 = 16;
const CLASS_NAME: u16 = 8;
const STRING_TYPE: u16 = 4;
const STRING_HASH: u16 = 8;
const STRING_LENGTH: u16 = 16;
const STRING_BYTES: u16 = 24;

/// `ZEND_CALL_TOP`: the main loop returns when this frame does.
const IS_TOP: u32 = 1 << 17;
/// `IS_STRING`, in the low four bits of a value's type.
const STRING: u8 = 6;

/// The values of `zend_function.type`.
const BUILT_IN: u8 = 1;
const SCRIPT: u8 = 2;
const EVALUATED: u8 = 4;

pub struct Engine {
    version: &'static Version,
    innermost_frame_address: u64,
    main_loop: Vec<Range<u64>>,
}

impl Engine {
    /// Returns `None` if `globals`, the addresses of `executor_globals`, are too few for the version.
    pub fn new(
        version: &'static Version,
        globals: Range<u64>,
        main_loop: Vec<Range<u64>>,
    ) -> Option<Self> {
        let address = globals.start.checked_add(version.innermost_frame.into())?;
        let engine = Self { version, innermost_frame_address: address, main_loop };
        globals.contains(&address).then_some(engine)
    }

    /// The offset of the word with a function's first and last line.
    fn lines(&self) -> u16 {
        self.version.file + 8
    }

    fn function_bytes(&self) -> u16 {
        self.lines() + 8
    }

    fn built_in(&self, memory: &dyn Memory, address: u64) -> Option<Interpreted> {
        let name = match memory.read(address, FUNCTION_NAME)? {
            0 => {
                // The function at the bottom of a fiber has nothing but its type.
                let whole = memory.bytes(address, self.function_bytes().into())?;
                whole[1..].iter().all(|&byte| byte == 0).then(|| "{fiber}".into())?
            }
            name => qualified_name(memory, address, name)?,
        };
        let (function, line_at) = (Function::new(&name, ""), Box::new(|_| None));
        Some(Interpreted { function, is_builtin: true, line_at, table_bytes: 0 })
    }

    fn scripted(&self, memory: &dyn Memory, address: u64) -> Option<Interpreted> {
        let name = match memory.read(address, FUNCTION_NAME)? {
            0 => "{main}".into(),
            name => qualified_name(memory, address, name)?,
        };
        // The engine does not hash a name like `a.php(3) : eval()'d code`, so a key does not tell one from another.
        const EVAL: &str = "eval()'d code";
        let file = string(memory, memory.pointer(address, self.version.file)?)?;
        let file = if file.ends_with(EVAL) { EVAL } else { &file };
        let [first, last]: [u32; 2] = memory.read(address, self.lines())?;
        (first <= last).then_some(())?;
        // A frame's opline is saved only before an operation that may need it, and until then is an earlier frame's.
        let line_at = Box::new(move |line| (first.max(1)..=last).contains(&line).then_some(line));
        let function = Function::new(&name, file);
        Some(Interpreted { function, is_builtin: false, line_at, table_bytes: 0 })
    }
}

impl Interpreter for Engine {
    fn recipe(&self) -> FrameRecipe {
        let (file, lines) = (self.version.file, self.lines());
        let class_name = Path { first: FUNCTION_CLASS, second: CLASS_NAME };
        FrameRecipe {
            root: self.innermost_frame_address,
            threads: ThreadList::NONE,
            frame: FrameFields {
                bytes: FRAME_CALLER + 8,
                caller: FRAME_CALLER,
                function: FRAME_FUNCTION,
                position: FRAME_OPLINE,
                position_field: OPLINE_LINE,
                is_position_relative: 0,
                flags: FRAME_FLAGS,
                padding: 0,
            },
            function: FunctionFields {
                bytes: self.function_bytes(),
                // Each closure has a copy of its function, in which the flags and the caches are its own.
                identity: [FUNCTION_NAME, FUNCTION_CLASS, file, lines, lines],
                hashed_texts: [Path::to(FUNCTION_NAME), Path::to(file), class_name],
                text_hash: STRING_HASH,
                texts: [Path::to(FUNCTION_NAME), Path::to(file), class_name],
                table: NO_FIELD,
                table_length: NO_FIELD,
                table_start: NO_FIELD,
                serial: NO_FIELD,
                padding: 0,
            },
        }
    }

    fn main_loop(&self) -> &[Range<u64>] {
        &self.main_loop
    }

    fn role(&self, frame: &Frame) -> Role {
        // Two frames have neither a function nor an opline: the one that stands for the generators that wait in
        // `yield from`, and the dummy that PHP 8.0 puts before a magic method.
        if frame.key == 0 && frame.position == 0 {
            Role::Marker
        } else if frame.flags & IS_TOP != 0 {
            Role::Entry
        } else {
            Role::Inner
        }
    }

    fn function(&self, memory: &dyn Memory, address: u64, _bias: u64) -> Option<Interpreted> {
        match memory.read(address, 0_u16)? {
            BUILT_IN => self.built_in(memory, address),
            SCRIPT | EVALUATED => self.scripted(memory, address),
            _ => None,
        }
    }
}

/// Returns `function`, `Class::method` or `{closure}` for the function at `address`, whose name is the string at `name`.
fn qualified_name(memory: &dyn Memory, address: u64, name: u64) -> Option<String> {
    let name = string(memory, name)?;
    // A closure is `Namespace\{closure}` before PHP 8.4, and `{closure:place:line}` from then on.
    if name.contains("{closure") {
        return Some("{closure}".into());
    }
    match memory.read(address, FUNCTION_CLASS)? {
        0 => Some(name),
        class => Some(format!("{}::{name}", string(memory, memory.pointer(class, CLASS_NAME)?)?)),
    }
}

/// Reads as much of the `zend_string` at `address` as the probes copy. It ends at a NUL, after which an anonymous class
/// has its place in the source. Returns `None` for an empty string, which names nothing.
fn string(memory: &dyn Memory, address: u64) -> Option<String> {
    (memory.read::<u8>(address, STRING_TYPE)? & 0xf == STRING).then_some(())?;
    let length = usize::try_from(memory.read::<u64>(address, STRING_LENGTH)?).ok()?;
    let with_nul = length.saturating_add(1).min(TEXT_BYTES - usize::from(STRING_BYTES));
    let bytes = memory.bytes(address.checked_add(STRING_BYTES.into())?, with_nul)?;
    bytes.get(length).is_none_or(|&end| end == 0).then_some(())?;
    let text = until_nul(&bytes);
    (!text.is_empty()).then(|| String::from_utf8_lossy(text).into_owned())
}
