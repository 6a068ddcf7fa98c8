//! The interface between perfweave and a language's runtime. Each runtime's folder implements it.
//!
//! | Kind | The runtime's frames are | What reads them |
//! |---|---|---|
//! | [`Interpreter`] | A linked list on the heap | The probes, at the sample, by a recipe |
//! | [`Compiler`] | On the native stack, in code that no table describes | The recorder, in the sample's copy of the stack |
//! | [`Scheduler`] | Native, on the stacks of tasks that go from thread to thread | The unwinder, and for a parked task the recorder |
//!
//! A runtime's memory is untrusted. An implementation bounds every length and loop, and answers `None` unless what it has
//! read is consistent.

use std::ops::Range;
use std::sync::Arc;

use perfweave_abi::runtime::{self, FrameRecipe, TaskRecipe};

use super::executable::Executable;
use super::function::{Call, Function};
use super::memory::Memory;
pub use super::native_code::NativeCode;
use crate::events::Mapping;
use crate::programs::known::description::LockBuilder;
use crate::programs::unwind::expression::{Frame, StepError};
use crate::programs::unwind::registers::Registers;

pub struct Runtime {
    /// The runtime's name in a sentence, as in `Python`.
    pub title: &'static str,
    /// The path under which a recording lists the functions of this runtime's programs, as in `[python]`.
    pub code_path: &'static str,
    /// Returns whether a file of this name is a part of the runtime itself.
    pub has_file: fn(&[u8]) -> bool,
    /// Returns whether a program's function, given by its name and its source file, is a library's.
    pub is_library: fn(&str, &str) -> bool,
    /// Recognises the runtime's main binary by its contents. Returns `None` for any other binary.
    pub inspect: fn(&Executable) -> Option<Result<Build, Unsupported>>,
    /// For a runtime that generates code, a sentence that says how to get names for that code.
    pub advice_on_generated_code: Option<&'static str>,
    pub locks: Option<&'static LockBuilder>,
    pub native_code: Option<&'static NativeCode>,
}

/// Why a runtime's binary cannot be read, as a sentence without its full stop, such as `Python 3.7 is too old`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported(pub String);

/// What is known of one binary of a runtime. All the processes that run the binary share it.
pub enum Build {
    Interpreter(Box<dyn Interpreter>),
    Compiler(Box<dyn Compiler>),
    Scheduler(Box<dyn Scheduler>),
}

pub trait Interpreter: Send + Sync {
    fn recipe(&self) -> FrameRecipe;

    /// Returns the code of the native function that runs the interpreter's frames, at the linker's addresses.
    fn main_loop(&self) -> &[Range<u64>];

    fn role(&self, frame: &runtime::Frame) -> Role;

    /// Reads the function whose object is at `address`. `bias` is how far the runtime's binary lies from the linker's
    /// addresses. Returns `None` if there is no sound function.
    fn function(&self, memory: &dyn Memory, address: u64, bias: u64) -> Option<Interpreted>;
}

/// How a frame of an interpreter relates to the native stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The frame's caller runs in the same call of the main loop.
    Inner,
    /// Native code called the frame's function, so the frame is the outermost of one call of the main loop.
    Entry,
    /// The frame has no function. If it lies on the native stack, that is in the call of the main loop that runs the frames
    /// before it.
    Marker,
}

/// A function of an interpreted program.
pub struct Interpreted {
    pub function: Arc<Function>,
    /// Whether the function is native code that the interpreter gives a frame, so that it needs no call of the main loop.
    pub is_builtin: bool,
    /// Returns the line at a frame's position.
    pub line_at: Box<dyn Fn(u32) -> Option<u32> + Send>,
    /// About how much memory `line_at` keeps.
    pub table_bytes: usize,
}

pub trait Compiler: Send + Sync {
    /// Returns a reader for one process, in which the runtime's binary lies `bias` from the linker's addresses. Returns
    /// `None` if the runtime has not started yet, and is then asked again later.
    fn attach(
        &self,
        memory: &dyn Memory,
        bias: u64,
    ) -> Option<Result<Box<dyn FrameReader>, Unsupported>>;
}

pub trait FrameReader: Send {
    /// Looks at one frame of a sample, whose code lies in `code`. It is called for each frame in turn, from the innermost.
    /// If the frame is the program's, it adds the frame's function to `calls`, after any that were inlined into it.
    ///
    /// `frame` has the stack as it was at the sample, but `memory` is younger.
    fn read(
        &mut self,
        frame: &Frame,
        code: &Mapping,
        memory: &dyn Memory,
        calls: &mut Vec<Call>,
    ) -> Caller;
}

/// The registers of a frame's caller, or `None` if the unwinder's usual rules find them.
pub type Caller = Option<Result<Registers, StepError>>;

pub trait Scheduler: Send + Sync {
    fn recipe(&self) -> TaskRecipe;

    /// Reads the state of the task at `address`, which may change meanwhile. Returns `None` if that is no longer the task
    /// numbered `id`, or if what was read does not belong together.
    fn task(&self, memory: &dyn Memory, address: u64, id: u64, bias: u64) -> Option<TaskState>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// A thread runs the task, or is in a system call for it.
    OnThread,
    /// No thread has the task. It is parked, or is ready and waits for a thread.
    Waiting {
        kind: TaskWaitKind,
        /// The runtime's own words for the reason, as in `chan receive`.
        reason: Arc<str>,
        /// The return addresses on the task's stack, innermost first.
        frames: Vec<u64>,
        /// Whether the frames reach the task's entry point.
        is_whole: bool,
    },
}

pub use crate::events::TaskWaitKind;
