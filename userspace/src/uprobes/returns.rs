//! How to see a function's return without harming its program.
//!
//! The kernel's return probe is cheap, and follows tail calls, but it replaces the return address on the stack.
//! An exception that meets that address aborts the program, and so can a switch to another stack. Where either
//! may happen, the function's own return instructions are probed.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::EM_X86_64;
use object::{Object, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget};

use super::code::{Branch, branches};
use super::probed_file::{ProbedFile, Symbol};
use crate::binaries::plt;
use crate::host::kernel;
use crate::text::for_json;
use crate::unwind::eh_frame::EhFrame;

/// A file that mentions one of these may unwind or switch stacks.
const UNSAFE_SYMBOLS: [&str; 7] = [
    "__cxa_throw",
    "__gxx_personality_v0",
    "_Unwind_Resume",
    "_Unwind_RaiseException",
    "swapcontext",
    "makecontext",
    "jump_fcontext",
];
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

/// `entry` is where the function's entry is probed.
pub fn exits(
    file: &ProbedFile,
    function: &Symbol,
    entry: u64,
    has_seccomp: bool,
) -> Result<Vec<Exit>> {
    // These kernels return through a system call of their own, and may put it to the process's filter.
    let version = kernel::version(&kernel::release()).unwrap_or_default();
    let is_filtered =
        has_seccomp && file.layout.machine == EM_X86_64 && ((6, 11)..(6, 14)).contains(&version);
    let may_unwind = is_mangled(&function.name)
        || file.layout.section(".gcc_except_table").is_some()
        || UNSAFE_SYMBOLS.iter().any(|name| file.mentions(name));
    if !may_unwind && !is_filtered {
        return Ok(vec![Exit::ReturnProbe(entry)]);
    }
    let exits = Search { file, is_filtered, eh_frame: OnceCell::new() }.exits(function)?;
    ensure!(!exits.is_empty(), "it has no return instruction");
    Ok(exits)
}

fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// Where a jump out of a function leads.
enum Callee {
    Own(u64),
    Import(String),
    Unknown,
}

struct Search<'a> {
    file: &'a ProbedFile<'a>,
    is_filtered: bool,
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
                    Branch::JumpAway => Callee::Unknown,
                };
                match callee {
                    Callee::Own(target) if parts.iter().any(|part| part.contains(&target)) => {}
                    Callee::Own(target) if let Some(part) = self.extent_at(target) => {
                        parts.push(part)
                    }
                    // A probe there would fire whether or not the jump is taken.
                    _ if matches!(branch, Branch::Jump { is_conditional: true, .. }) => {}
                    // A function of a C library throws nothing.
                    Callee::Import(name)
                        if !is_mangled(&name)
                            && !UNSAFE_SYMBOLS.contains(&&name[..])
                            && !self.is_filtered =>
                    {
                        exits.push(Exit::ReturnProbe(address))
                    }
                    _ => exits.push(Exit::TailCall(address)),
                }
            }
        }
        Ok(exits)
    }

    /// A stripped file has the bounds of its functions only in its unwind table.
    fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let ProbedFile { file, layout, .. } = self.file;
        self.file.function_at(address).map(|symbol| symbol.addresses.clone()).or_else(|| {
            let eh_frame =
                self.eh_frame.get_or_init(|| EhFrame::read(file, layout, EH_FRAME_BYTES_LIMIT));
            let entry = eh_frame.as_ref()?.entry_at(address).ok()?;
            Some(entry.initial_address()..entry.end_address())
        })
    }
}
