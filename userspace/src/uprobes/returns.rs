//! How to see a function's return without harming its program.
//!
//! The kernel's return probe is cheap, and follows tail calls, but it replaces the return address on the stack.
//! An exception that meets that address aborts the program, and so can a switch to another stack. Either may come
//! from any file of the process. Unless both can be ruled out, the function's own return instructions are probed.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{AArch64, CfaRule, UnwindContext, X86_64};
use object::elf::EM_X86_64;
use object::{Object, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget};

use super::code::{Branch, branches};
use super::probed_file::{ProbedFile, Symbol};
use crate::binaries::plt;
use crate::format::cursor::Cursor;
use crate::host::kernel;
use crate::text::for_json;
use crate::unwind::eh_frame::EhFrame;

/// A program that mentions one of these may unwind, switch stacks, or load code that does.
const UNSAFE_SYMBOLS: [&str; 8] = [
    "__cxa_throw",
    "__gxx_personality_v0",
    "_Unwind_Resume",
    "_Unwind_RaiseException",
    "swapcontext",
    "makecontext",
    "sigaltstack",
    "dlopen",
];
/// The starts of the names of the C library's own files.
const C_LIBRARIES: [&str; 7] =
    ["libc.", "libm.", "libpthread.", "librt.", "libdl.", "libutil.", "ld-linux"];
/// Functions of the C library that may take long, and call nothing of the program's.
const LEAF_CALLS: &str = "sleep usleep nanosleep clock_nanosleep read write pread pwrite pread64 pwrite64 readv writev \
    recv recvfrom recvmsg send sendto sendmsg sendfile fsync fdatasync msync open openat close connect accept poll \
    select epoll_wait flock waitpid pthread_join pthread_mutex_lock pthread_mutex_unlock pthread_cond_wait \
    pthread_cond_timedwait sem_wait sched_yield syscall";
/// A function, its cold parts, and those that it ends by jumping to.
const PARTS_LIMIT: usize = 32;
const EH_FRAME_BYTES_LIMIT: u64 = 256 << 20;

/// Each is an address, at which the stack pointer is as it was at the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The kernel's return probe is set here.
    ReturnProbe(u64),
    Return(u64),
    /// A jump to code that cannot be followed. The request ends early.
    TailCall(u64),
}

/// What is known of the processes that run a file.
#[derive(Clone, Copy)]
pub struct Processes {
    pub have_seccomp: bool,
    /// Whatever their libraries.
    pub are_plain_c: bool,
}

/// `entry` is where the function's entry is probed.
pub fn exits(
    file: &ProbedFile,
    function: &Symbol,
    entry: u64,
    processes: Processes,
) -> Result<Vec<Exit>> {
    // These kernels return through a system call of their own, and may put it to the process's filter.
    let version = kernel::version(&kernel::release()).unwrap_or_default();
    let is_filtered = processes.have_seccomp
        && file.layout.machine == EM_X86_64
        && ((6, 11)..(6, 14)).contains(&version);
    // The entry point has no return address.
    let is_called = function.addresses.start != file.layout.entry_address;
    if !is_filtered && is_called && (processes.are_plain_c || is_plain_c_program(file)) {
        return Ok(vec![Exit::ReturnProbe(entry)]);
    }
    // Cancellation unwinds from inside those calls.
    let may_probe_leaf_calls = !is_filtered && !file.mentions("pthread_cancel");
    let exits = Search { file, may_probe_leaf_calls, eh_frame: OnceCell::new() }.exits(function)?;
    ensure!(!exits.is_empty(), "it has no return instruction");
    Ok(exits)
}

fn is_plain_c_program(file: &ProbedFile) -> bool {
    let is_of_c = |library: &String| C_LIBRARIES.iter().any(|start| library.starts_with(start));
    file.layout.section(".interp").is_some()
        && file.layout.section(".gcc_except_table").is_none()
        && !UNSAFE_SYMBOLS.iter().any(|name| file.mentions(name))
        && file.needed_libraries().is_some_and(|libraries| libraries.iter().all(is_of_c))
}

/// Where a jump out of a function leads.
enum Callee {
    Own(u64),
    Import(String),
    Unknown,
}

struct Search<'a> {
    file: &'a ProbedFile<'a>,
    may_probe_leaf_calls: bool,
    eh_frame: OnceCell<Option<EhFrame>>,
}

impl Search<'_> {
    fn exits(&self, function: &Symbol) -> Result<Vec<Exit>> {
        let (file, data) = (self.file, ReadCache::new(self.file.file));
        let elf = object::File::parse(&data)?;
        let stubs = plt::stubs(&elf, file.layout.machine, |_| Some(String::new()));
        let named = |name: String| file.address_of(&name).map_or(Callee::Import(name), Callee::Own);
        let at = |target: u64| match stubs
            .iter()
            .find(|(start, bytes, _)| target.wrapping_sub(*start) < *bytes)
        {
            Some((.., name)) => named(for_json(name.strip_suffix(b"@plt").unwrap_or(name))),
            None => Callee::Own(target),
        };
        let in_slot = |slot| {
            let (_, relocation) =
                elf.dynamic_relocations()?.find(|&(address, _)| address == slot)?;
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return Some(Callee::Own(relocation.addend() as u64));
            };
            Some(named(for_json(
                elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()?,
            )))
        };

        let first = self.extent_at(function.addresses.start).context("its size is unknown")?;
        let (mut parts, mut exits, mut done) = (vec![first], Vec::new(), 0);
        while let Some(part) = parts.get(done).cloned() {
            done += 1;
            ensure!(done <= PARTS_LIMIT, "it ends in too many other functions");
            let found = file
                .code_at(&part)
                .and_then(|code| branches(file.layout.machine, &code, part.start));
            for (address, branch) in found.context("its code cannot be decoded")? {
                let callee = match branch {
                    Branch::Return => {
                        exits.push(Exit::Return(address));
                        continue;
                    }
                    Branch::Jump { target, .. } if part.contains(&target) => continue,
                    Branch::Jump { target, .. } => at(target),
                    Branch::JumpThrough { slot } => in_slot(slot).unwrap_or(Callee::Unknown),
                    Branch::JumpByTable { table }
                        if self.word_at(table).is_some_and(|case| part.contains(&case)) =>
                    {
                        continue;
                    }
                    _ if self.has_frame_at(address) == Some(true) => continue,
                    Branch::JumpByTable { .. } | Branch::JumpAway => Callee::Unknown,
                };
                match callee {
                    Callee::Own(target) if parts.iter().any(|part| part.contains(&target)) => {}
                    Callee::Own(target) if let Some(part) = self.extent_at(target) => {
                        parts.push(part)
                    }
                    // A probe there would fire whether or not the jump is taken.
                    _ if matches!(branch, Branch::Jump { is_conditional: true, .. }) => {}
                    Callee::Import(name)
                        if self.may_probe_leaf_calls
                            && LEAF_CALLS.split_whitespace().any(|leaf| leaf == name) =>
                    {
                        exits.push(Exit::ReturnProbe(address))
                    }
                    _ => exits.push(Exit::TailCall(address)),
                }
            }
        }
        Ok(exits)
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        Cursor::new(&self.file.code_at(&(address..address.checked_add(8)?))?).u64()
    }

    fn eh_frame(&self) -> Option<&EhFrame> {
        let ProbedFile { file, layout, .. } = self.file;
        self.eh_frame.get_or_init(|| EhFrame::read(file, layout, EH_FRAME_BYTES_LIMIT)).as_ref()
    }

    /// Whether the function has more than its return address on the stack there, as it has not at a tail call.
    fn has_frame_at(&self, address: u64) -> Option<bool> {
        let (eh_frame, mut context) = (self.eh_frame()?, UnwindContext::new());
        let (register, offset) =
            if self.file.layout.machine == EM_X86_64 { (X86_64::RSP, 8) } else { (AArch64::SP, 0) };
        let row = eh_frame.row_at(&eh_frame.entry_at(address).ok()?, &mut context, address).ok()?;
        Some(*row.cfa() != CfaRule::RegisterAndOffset { register, offset })
    }

    /// A stripped file has the bounds of its functions only in its unwind table.
    fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        self.file.function_at(address).map(|symbol| symbol.addresses.clone()).or_else(|| {
            let entry = self.eh_frame()?.entry_at(address).ok()?;
            Some(entry.initial_address()..entry.end_address())
        })
    }
}
