//! What perfweave knows of languages' runtimes. Each has a folder here, and no other code has a rule or a sentence that
//! is about one of them. To add one, implement `seam.rs` in a new folder and list it in [`RUNTIMES`].

pub mod builds;
pub mod code;
pub mod executable;
pub mod function;
mod go;
mod jvm;
pub mod memory;
pub mod native_code;
mod node;
mod php;
mod python;
pub mod seam;

use seam::{NativeCode, Runtime};

use crate::programs::known::description::KnownWait;
use crate::text::file_name;

pub static RUNTIMES: [&Runtime; 5] = [&python::PYTHON, &php::PHP, &go::GO, &jvm::JVM, &node::NODE];

/// Returns the runtime that the mapped file at `path` is a part of.
pub fn runtime_of(path: &[u8]) -> Option<&'static Runtime> {
    RUNTIMES.into_iter().find(|runtime| (runtime.has_file)(file_name(path)))
}

/// Returns the conventions of the runtimes that have their own for native code.
pub fn native_code() -> impl Iterator<Item = &'static NativeCode> {
    RUNTIMES.into_iter().filter_map(|runtime| runtime.native_code)
}

/// Returns the runtime whose programs' functions a recording lists under `path`.
pub fn runtime_of_code(path: &[u8]) -> Option<&'static Runtime> {
    RUNTIMES.into_iter().find(|runtime| code::is_path_of(runtime, path))
}

/// Returns the interpreter's lock that a futex of this name is a part of.
pub fn interpreter_lock(futex_name: &[u8]) -> Option<&'static KnownWait> {
    python::is_gil(futex_name).then_some(&python::GIL)
}
