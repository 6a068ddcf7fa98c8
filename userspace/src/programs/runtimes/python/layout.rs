//! Where each release of CPython keeps the fields that are read. From 3.13 the binary says so itself, in the
//! `_Py_DebugOffsets` at the start of `_PyRuntime`.

use perfweave_abi::runtime::{FRAME_WORDS, FUNCTION_WORDS, NO_FIELD, Path, ThreadList};

use crate::programs::runtimes::executable::Executable;
use crate::programs::runtimes::seam::Unsupported;
use crate::programs::unwind::registers::Processor;

/// A frame whose owner is this or higher lies on the native stack and runs no code of the program's.
pub const FIRST_NATIVE_OWNER: u8 = 3;
/// The bit `_status.active` of a thread's state.
const IS_ACTIVE: u16 = 1 << 4;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The release, as in 12 for 3.12.
    pub minor: u8,
    /// Where `_PyRuntime` has the first interpreter.
    pub interpreters: u16,
    pub threads: ThreadList,
    pub frame: Frame,
    pub code: Code,
    pub object: Object,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub caller: u16,
    pub code: u16,
    pub position: u16,
    pub kind: u16,
    pub meaning: FrameKind,
}

/// What the byte at [`Frame::kind`] means.
#[derive(Clone, Copy)]
pub enum FrameKind {
    /// The byte means nothing, since each frame has a call of the main loop to itself.
    AlwaysEntry,
    IsEntry,
    Owner,
}

#[derive(Clone, Copy)]
pub struct Code {
    pub name: u16,
    pub qualified_name: u16,
    pub file: u16,
    pub lines: u16,
    pub first_line: u16,
    /// Where the instructions begin, if a frame's position is a pointer to one.
    pub instructions: Option<u16>,
}

/// The fields of every object, of `bytes` and of `str`.
#[derive(Clone, Copy)]
pub struct Object {
    pub kind: u16,
    pub length: u16,
    pub bytes_start: u16,
    pub string_state: u16,
    /// How many bits of a string's state come before those that say how it is stored.
    pub interned_bits: u8,
    /// Where the characters begin in a string that is all ASCII, and in any other.
    pub ascii_start: u16,
    pub unicode_start: u16,
}

pub fn too_old() -> Unsupported {
    Unsupported("Python is older than 3.9".into())
}

impl Layout {
    /// `runtime` is the address of `_PyRuntime`.
    pub fn of(binary: &Executable, runtime: u64) -> Result<Self, Unsupported> {
        let has = |name| binary.exported(name).is_some();
        let stated =
            binary.exported("Py_Version").map(|it| binary.contents().read(it.start, 0_u64));
        let (major, minor) = match stated {
            Some(version) => version.map_or((0, 0), |[_, _, minor, major]: [u8; 4]| (major, minor)),
            // The version is not exported before 3.11, but each release has added functions.
            None if has("PyIter_Send") => (3, 10),
            None if has("PyCMethod_New") => (3, 9),
            None => return Err(too_old()),
        };
        let layout = match (major, minor) {
            // Tracing references made every object longer.
            (3, ..13) if has("_Py_PrintReferences") => None,
            (3, 9..=12) => Some(Self::fixed(minor, binary.processor)),
            (3, 13 | 14) => Self::published(minor, binary, runtime),
            _ => None,
        };
        layout.ok_or_else(|| {
            Unsupported(format!("perfweave cannot read this build of Python {major}.{minor}"))
        })
    }

    pub fn fixed(minor: u8, processor: Processor) -> Self {
        // `gilstate.tstate_current` follows the GIL's two mutexes, each of which is a word longer on arm64.
        let lock_holder = if processor == Processor::Arm64 { 552 } else { 536 };
        let list = ThreadList { next_group: 0, next_thread: 8, ..ThreadList::NONE };
        let object = Object {
            kind: 8,
            length: 16,
            bytes_start: 32,
            string_state: 32,
            interned_bits: 2,
            ascii_start: 48,
            unicode_start: 72,
        };
        let code = Code {
            name: 120,
            qualified_name: 128,
            file: 112,
            lines: 136,
            first_line: 72,
            instructions: Some(184),
        };
        match minor {
            ..=10 => Self {
                minor,
                interpreters: 32,
                threads: ThreadList {
                    first_thread: 8,
                    owner: 176,
                    frame: Path::to(24),
                    lock_holder,
                    ..list
                },
                frame: Frame {
                    caller: 24,
                    code: 32,
                    position: if minor == 9 { 104 } else { 96 },
                    kind: 0,
                    meaning: FrameKind::AlwaysEntry,
                },
                code: Code {
                    name: 112,
                    qualified_name: 112,
                    file: 104,
                    lines: 120,
                    first_line: 40,
                    instructions: None,
                },
                object,
            },
            11 => Self {
                minor,
                interpreters: 40,
                threads: ThreadList {
                    first_thread: 16,
                    owner: 152,
                    frame: Path { first: 56, second: 8 },
                    lock_holder,
                    ..list
                },
                frame: Frame {
                    caller: 48,
                    code: 32,
                    position: 56,
                    kind: 68,
                    meaning: FrameKind::IsEntry,
                },
                code,
                object,
            },
            _ => Self {
                minor,
                interpreters: 40,
                threads: ThreadList {
                    first_thread: 72,
                    owner: 136,
                    frame: Path { first: 56, second: 0 },
                    flags: 24,
                    lock_flag: IS_ACTIVE,
                    ..list
                },
                frame: Frame {
                    caller: 8,
                    code: 0,
                    position: 56,
                    kind: 70,
                    meaning: FrameKind::Owner,
                },
                code: Code { first_line: 68, instructions: Some(192), ..code },
                object: Object { ascii_start: 40, unicode_start: 56, ..object },
            },
        }
    }

    /// Reads `_Py_DebugOffsets`, which has a section for each structure. Later sections move when an earlier one grows.
    fn published(minor: u8, binary: &Executable, runtime: u64) -> Option<Self> {
        let table: [u64; 96] = binary.contents().read(runtime, 0_u64)?;
        (table[0].to_le_bytes() == *b"xdebugpy").then_some(())?;
        let is_free_threaded = table[2] != 0;
        let [thread, frame, code, object, bytes, string] =
            if minor == 13 { [21, 29, 35, 45, 65, 68] } else { [24, 32, 40, 51, 75, 78] };
        let at =
            |place: usize| u16::try_from(table[place]).ok().filter(|&offset| offset < NO_FIELD / 2);
        let within =
            |words: usize| move |place| at(place).filter(|&offset| usize::from(offset) < 8 * words);
        let (in_frame, in_code) = (within(FRAME_WORDS), within(FUNCTION_WORDS));
        // A free-threaded 3.14 gives each thread its own copy of the instructions, so a position is not in the code object.
        let instructions = if is_free_threaded && minor > 13 { NO_FIELD } else { at(code + 8)? };
        Some(Self {
            minor,
            interpreters: at(5)?,
            threads: ThreadList {
                next_group: at(8)?,
                first_thread: at(9)?,
                next_thread: at(thread)?,
                frame: Path::to(at(thread + 2)?),
                owner: at(thread + 3)?,
                flags: if is_free_threaded { NO_FIELD } else { at(thread + 6)? },
                lock_flag: IS_ACTIVE,
                ..ThreadList::NONE
            },
            frame: Frame {
                caller: in_frame(frame)?,
                code: in_frame(frame + 1)?,
                position: in_frame(frame + 2)?,
                kind: in_frame(frame + 4)?,
                meaning: FrameKind::Owner,
            },
            code: Code {
                file: in_code(code)?,
                name: in_code(code + 1)?,
                qualified_name: in_code(code + 2)?,
                lines: in_code(code + 3)?,
                first_line: in_code(code + 4)?,
                instructions: Some(instructions),
            },
            object: Object {
                kind: in_code(object)?,
                length: in_code(bytes)?,
                bytes_start: in_code(bytes + 1)?,
                string_state: in_code(string)?,
                interned_bits: if is_free_threaded && minor > 13 { 8 } else { 2 },
                ascii_start: in_code(string + 2)?,
                unicode_start: in_code(string + 2)? + 16,
            },
        })
    }
}
