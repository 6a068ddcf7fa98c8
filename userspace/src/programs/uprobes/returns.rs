//! How to see a function's return without harming its program.
//!
//! The kernel's return probe is never used. It replaces the return address on the stack, in every process that ever
//! maps the file, and that kills a process which throws through it, switches stacks, has a shadow stack, or on some
//! kernels has a seccomp filter. The function's own return instructions are probed instead. If the function ends by
//! jumping to code that cannot be followed, the places at which its direct callers resume are probed too.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{AArch64, CfaRule, UnwindContext, X86_64};
use object::elf::EM_X86_64;
use object::{Object, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget};

use super::code::{Branch, branches, canary_check_before, possible_calls, x86_instructions};
use super::probed_file::{ProbedFile, Symbol};
use crate::events::perf_data::cursor::Cursor;
use crate::programs::binaries::plt;
use crate::programs::unwind::eh_frame::EhFrame;
use crate::text::for_json;

/// Functions of the C and C++ libraries that return at once, so that a jump to one counts as the return.
const BRIEF_IMPORTS: &str = "free _ZdlPv _ZdlPvm _ZdaPv _ZdaPvm pthread_mutex_unlock pthread_rwlock_unlock \
    pthread_spin_unlock pthread_cond_signal pthread_cond_broadcast sem_post";
/// A function with more callers than this has none of them probed.
const CALLERS_LIMIT: usize = 24;
/// The most pieces of code that are searched for one function: the function itself, its cold parts, and the functions
/// that it ends by jumping to.
const PARTS_LIMIT: usize = 32;
const SECTION_BYTES_LIMIT: u64 = 256 << 20;

/// A way in which a call leaves a function. Each variant has the address of the instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The call is over. Adding `stack_offset` to the stack pointer at `address` gives the stack pointer at the entry.
    Return { address: u64, stack_offset: i64 },
    /// A direct caller resumes here after the function has jumped away. `stack_offset` means the same as in `Return`.
    Resumed { address: u64, stack_offset: i64 },
    /// A jump to code that cannot be followed.
    JumpAway(u64),
    /// A jump to the function's own entry.
    JumpBack(u64),
}

#[derive(Default)]
pub struct Exits {
    pub own: Vec<Exit>,
    /// The addresses at which the function's direct callers resume. They are listed only if `may_jump_away` is set.
    pub return_addresses: Vec<u64>,
    pub may_jump_away: bool,
    /// Whether the function may jump away by a conditional jump, which gets no probe.
    pub may_jump_unseen: bool,
}

/// Finds the places at which a call of `function` ends. `entry` is the address at which its entry is probed. If
/// `is_alone` says that no other function has the name, a cheaper site may stand in for a return. Each such site needs
/// an eBPF program of its own, and there are too few programs for many overloads.
pub fn exits(file: &ProbedFile, function: &Symbol, entry: u64, is_alone: bool) -> Result<Exits> {
    let uses_canary_checks = is_alone && file.layout.machine == EM_X86_64;
    let search = Search { file, eh_frame: OnceCell::new(), uses_canary_checks };
    let mut exits = search.exits(function, entry)?;
    ensure!(!exits.own.is_empty(), "it has no return instruction");
    if exits.may_jump_away {
        exits.return_addresses = search.return_addresses(function.addresses.start);
    }
    Ok(exits)
}

/// Where a jump out of a function leads.
enum Callee {
    Own(u64),
    Import(String),
    Unknown,
}

struct Search<'a> {
    file: &'a ProbedFile<'a>,
    eh_frame: OnceCell<Option<EhFrame>>,
    uses_canary_checks: bool,
}

impl Search<'_> {
    fn exits(&self, function: &Symbol, entry: u64) -> Result<Exits> {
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
        let (mut parts, mut exits, mut done) = (vec![first], Exits::default(), 0);
        while let Some(part) = parts.get(done).cloned() {
            done += 1;
            ensure!(done <= PARTS_LIMIT, "it ends in too many other functions");
            let found = self.branches_in(&part).context("its code cannot be decoded")?;
            let code = file.code_at(&part).filter(|_| self.uses_canary_checks && done == 1);
            let instructions = code.and_then(|code| x86_instructions(&code, part.start));
            let is_jumped_to = |address| {
                found.iter().any(|(_, branch)| matches!(branch, Branch::Jump { target, .. } if *target == address))
            };
            for &(address, branch) in &found {
                let callee = match branch {
                    Branch::Call { .. } => continue,
                    Branch::Return => {
                        let check =
                            instructions.as_ref().and_then(|all| canary_check_before(all, address));
                        let (address, stack_offset) = check.unwrap_or((address, 0));
                        exits.own.push(Exit::Return { address, stack_offset });
                        continue;
                    }
                    Branch::SignedReturn { popped_bytes } => {
                        let popped_bytes = popped_bytes.filter(|_| !is_jumped_to(address));
                        let stack_offset = popped_bytes
                            .context("the kernel cannot probe its retaa or retab")?
                            .into();
                        exits
                            .own
                            .push(Exit::Return { address: address.wrapping_sub(4), stack_offset });
                        continue;
                    }
                    Branch::Jump { target, .. }
                        if (function.addresses.start..=entry).contains(&target) =>
                    {
                        Callee::Own(target)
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
                    Callee::Own(target) if (function.addresses.start..=entry).contains(&target) => {
                        exits.own.push(Exit::JumpBack(address))
                    }
                    Callee::Own(target) if parts.iter().any(|part| part.contains(&target)) => {}
                    Callee::Own(target) if let Some(part) = self.extent_at(target) => {
                        parts.push(part)
                    }
                    // A conditional jump gets no probe, because the probe would fire whether or not the jump is taken.
                    _ if matches!(branch, Branch::Jump { is_conditional: true, .. }) => {
                        (exits.may_jump_away, exits.may_jump_unseen) = (true, true)
                    }
                    Callee::Import(name)
                        if BRIEF_IMPORTS.split_whitespace().any(|brief| brief == name) =>
                    {
                        exits.own.push(Exit::Return { address, stack_offset: 0 })
                    }
                    _ => {
                        exits.own.push(Exit::JumpAway(address));
                        exits.may_jump_away = true;
                    }
                }
            }
        }
        Ok(exits)
    }

    /// Returns the addresses that follow the file's direct calls of `function`, except those that cannot be probed.
    fn return_addresses(&self, function: u64) -> Vec<u64> {
        let ProbedFile { file, layout, .. } = self.file;
        let segments = layout.segments.iter().filter(|(_, is_code)| *is_code);
        let calls = segments.flat_map(|(segment, _)| {
            let code = segment.read(file, SECTION_BYTES_LIMIT).unwrap_or_default();
            possible_calls(layout.machine, &code, segment.address, function)
        });
        let calls: Vec<_> = calls.take(CALLERS_LIMIT + 1).collect();
        // A breakpoint inside an instruction would corrupt it, so each possible call is confirmed by decoding its
        // caller from the start.
        let after = |call: u64| {
            let caller = self.extent_at(call)?;
            match self.branches_in(&caller)?.into_iter().find(|&(address, _)| address == call)? {
                (_, Branch::Call { return_address, .. }) if caller.contains(&return_address) => {
                    Some(return_address)
                }
                _ => None,
            }
        };
        let is_usable =
            |&address: &u64| calls.len() <= CALLERS_LIMIT && self.file.hazard_at(address).is_none();
        calls.iter().filter_map(|&call| after(call)).filter(is_usable).collect()
    }

    fn branches_in(&self, addresses: &Range<u64>) -> Option<Vec<(u64, Branch)>> {
        branches(self.file.layout.machine, &self.file.code_at(addresses)?, addresses.start)
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        Cursor::new(&self.file.code_at(&(address..address.checked_add(8)?))?).u64()
    }

    fn eh_frame(&self) -> Option<&EhFrame> {
        let ProbedFile { file, layout, .. } = self.file;
        self.eh_frame.get_or_init(|| EhFrame::read(file, layout, SECTION_BYTES_LIMIT)).as_ref()
    }

    /// Whether the function has more than its return address on the stack at `address`. If it has, a jump there is
    /// not a tail call.
    fn has_frame_at(&self, address: u64) -> Option<bool> {
        let (eh_frame, mut context) = (self.eh_frame()?, UnwindContext::new());
        let (register, offset) =
            if self.file.layout.machine == EM_X86_64 { (X86_64::RSP, 8) } else { (AArch64::SP, 0) };
        let row = eh_frame.row_at(&eh_frame.entry_at(address).ok()?, &mut context, address).ok()?;
        Some(*row.cfa() != CfaRule::RegisterAndOffset { register, offset })
    }

    /// Returns the bounds of the function at `address`, from its symbol or else from the unwind table. A stripped file
    /// has the bounds only in that table.
    fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        self.file.function_at(address).map(|symbol| symbol.addresses.clone()).or_else(|| {
            let entry = self.eh_frame()?.entry_at(address).ok()?;
            Some(entry.initial_address()..entry.end_address())
        })
    }
}
