//! The frames of a stack as `explain` keeps them, and whose code each is.

use crate::programs::runtimes::{native_code, runtime_of, runtime_of_code};
use crate::programs::symbols::{Frame, is_system_file};

/// Parts of the paths at which the standard libraries' inlined code has its source.
const LIBRARY_SOURCES: [&str; 3] = ["/usr/include/", "/include/c++/", "/rustc/"];
/// The prefixes of the names of the standard libraries' functions.
const LIBRARY_NAMES: [&str; 4] = ["std::", "__gnu_cxx::", "core::", "alloc::"];

#[derive(Clone, Debug)]
pub struct StackFrame {
    pub frame: Frame,
    /// The source file's path, and the line's number.
    pub line: Option<(String, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Kernel,
    /// The code is that of a language's runtime itself, in a stack that has the functions of its program.
    Runtime,
    Library,
    Application,
}

impl StackFrame {
    pub fn text(&self) -> String {
        self.frame.with_line(self.line.as_ref().map(|(path, number)| (&path[..], *number)))
    }

    fn source(&self) -> &str {
        self.line.as_ref().map_or("", |(path, _)| path)
    }

    /// Returns whether the frame is a function of the program that a runtime runs.
    pub fn is_programs(&self) -> bool {
        runtime_of_code(self.frame.file.as_bytes()).is_some()
    }

    fn is_librarys(&self) -> bool {
        let Frame { name, file, .. } = &self.frame;
        if let Some(runtime) = runtime_of_code(file.as_bytes()) {
            return (runtime.is_library)(name, self.source());
        }
        is_system_file(file.as_bytes())
            || LIBRARY_NAMES.iter().any(|start| name.trim_start_matches('<').starts_with(start))
            || LIBRARY_SOURCES.iter().any(|part| self.source().contains(part))
            || native_code().any(|code| (code.is_library_function)(name))
            || name == "_start"
    }
}

/// Returns whose code each frame of the stack is.
pub fn owners(stack: &[StackFrame]) -> Vec<Owner> {
    let (first, last) = (
        stack.iter().position(StackFrame::is_programs),
        stack.iter().rposition(StackFrame::is_programs),
    );
    // An application may itself be installed where libraries are.
    let has_own = stack.iter().any(|at| at.is_programs() && !at.is_librarys());
    let owner = |(place, at): (usize, &StackFrame)| match at {
        _ if at.frame.is_kernel() => Owner::Kernel,
        _ if at.is_programs() && !(has_own && at.is_librarys()) => Owner::Application,
        _ if at.is_programs() => Owner::Library,
        _ if last.is_some_and(|last| place > last) => Owner::Runtime,
        _ if first.is_some() && runtime_of(at.frame.file.as_bytes()).is_some() => Owner::Runtime,
        _ if first.is_some() || at.is_librarys() => Owner::Library,
        _ => Owner::Application,
    };
    stack.iter().enumerate().map(owner).collect()
}

/// Returns the frame that says best where a thread was: the innermost named function of the application's own, from the
/// place `from` outwards. Failing that, a thread that `was_running` was in the innermost named function that the
/// application had called.
pub fn telling_frame(stack: &[StackFrame], from: usize, was_running: bool) -> Option<&StackFrame> {
    let frames = Vec::from_iter(stack.iter().zip(owners(stack)).skip(from));
    let is_named = |at: &StackFrame| !at.frame.name.starts_with('[');
    let own = frames.iter().find(|&&(at, owner)| owner == Owner::Application && is_named(at));
    let mut inner =
        frames.iter().take_while(|&&(_, owner)| was_running && owner != Owner::Application);
    own.or_else(|| inner.find(|(at, _)| is_named(at))).map(|&(at, _)| at)
}

/// Returns the library's function that the application called, if the stack has one from the place `from` outwards.
pub fn library_callee(stack: &[StackFrame], from: usize) -> Option<&StackFrame> {
    let owners = owners(stack);
    let caller =
        from + owners.get(from..)?.iter().position(|&owner| owner == Owner::Application)?;
    let inner = stack[from..caller].iter().zip(&owners[from..caller]);
    let mut named = inner.filter(|(at, _)| !at.frame.name.starts_with('['));
    named.rfind(|&(_, &owner)| owner == Owner::Library).map(|(at, _)| at)
}

pub fn applications_frame(stack: &[StackFrame]) -> Option<&StackFrame> {
    stack.get(owners(stack).iter().position(|&owner| owner == Owner::Application)?)
}
