//! Chooses the probe sites that mark a function's span, or the span between two points.

use anyhow::{Context, Result, bail};
use object::elf::EM_X86_64;
use perfweave_abi::request::call;

use super::arguments;
use super::handler::Handler;
use super::names::may_have_other_arguments;
use super::points::{Label, Point};
use super::probed_file::{ProbedFile, Symbol};
use super::returns::{Exit, Exits, exits};
use super::usdt::UsdtProbe;
use crate::events::HitKind;
use crate::programs::runtimes::native_code;
use crate::text::Printable;

#[derive(PartialEq, Eq)]
pub struct Site {
    pub file_offset: u64,
    /// The file offset of a USDT probe's semaphore, a counter that the kernel raises while the probe is attached.
    pub semaphore_offset: Option<u64>,
    pub handler: Handler,
}

/// Gathers the sites of one file.
pub struct Sites<'a> {
    pub file: &'a ProbedFile<'a>,
    pub found: Vec<Site>,
    /// See [`super::Uprobes::probed_returns`].
    pub probed_returns: Vec<u64>,
    /// Notes for the user on what the probes will miss.
    pub notes: Vec<String>,
}

impl<'a> Sites<'a> {
    pub fn new(file: &'a ProbedFile<'a>) -> Self {
        Self { file, found: Vec::new(), probed_returns: Vec::new(), notes: Vec::new() }
    }

    fn site_at(&self, address: u64, mut handler: Handler) -> Result<Site> {
        if let Some(hazard) = self.file.hazard_at(address) {
            bail!(
                "the instruction at {address:#x} cannot be probed safely, since {hazard}; choose another function"
            );
        }
        handler.may_be_stepped =
            self.file.placement.may_be_stepped(&self.file.instruction_at(address));
        Ok(Site {
            file_offset: self.file.file_offset_of(address)?,
            semaphore_offset: None,
            handler,
        })
    }

    /// Adds a site, unless it has been added already. That happens when several overloads end by jumping
    /// to one function.
    pub fn add_at(&mut self, address: u64, handler: Handler) -> Result<()> {
        let site = self.site_at(address, handler)?;
        if !self.found.contains(&site) {
            self.found.push(site);
        }
        Ok(())
    }

    pub fn add_usdt(&mut self, probe: &UsdtProbe, handler: Handler) -> Result<()> {
        let semaphore_offset =
            probe.semaphore_address.map(|address| self.file.file_offset_of(address)).transpose()?;
        self.site_at(probe.address, handler)
            .map(|site| self.found.push(Site { semaphore_offset, ..site }))
    }

    /// Returns the address at which to probe the function's entry, for a handler that reads the register at
    /// `kept_offset` of `pt_regs`.
    pub fn entry_of(&self, function: &Symbol, kept_offset: u32) -> u64 {
        let code = self.file.code_at(&function.addresses).unwrap_or_default();
        self.file.placement.entry(&code, function.addresses.start, kept_offset)
    }

    /// Returns the functions that go by `name`, each with the address and the handler for its entry.
    fn entries(
        &mut self,
        name: &str,
        kind: HitKind,
        label: Option<Label>,
    ) -> Result<Vec<(&'a Symbol, u64, Handler)>> {
        let (file, mut entries) = (self.file, Vec::new());
        for function in file.functions_named(name)? {
            let (mut handler, symbol) = (Handler::new(kind), Printable(function.name.as_bytes()));
            if let Some(part) = file.split_part_of(function) {
                let part = Printable(part.name.as_bytes());
                self.notes.push(format!("calls of {symbol} may go straight to {part}, and are then not seen; name that to see them"));
            }
            match label {
                Some(_) if function.name != name && may_have_other_arguments(&function.name) => self.notes.push(format!(
                    "the compiler may have changed the arguments of {symbol}, so it gets no label; name it in full to take one all the same"
                )),
                Some(label) => handler = handler.labelled(arguments::of_function(file.layout.machine, label.argument)?, label.kind),
                None => {}
            }
            entries.push((function, self.entry_of(function, handler.reading.value.base), handler));
        }
        Ok(entries)
    }

    pub fn add_point(&mut self, point: &Point, kind: HitKind, label: Option<Label>) -> Result<()> {
        let file = self.file;
        match point {
            Point::Function(name) => self
                .entries(name, kind, label)?
                .into_iter()
                .try_for_each(|(_, entry, handler)| self.add_at(entry, handler)),
            Point::Usdt { provider, name } => {
                file.usdt_sites(provider, name)?.into_iter().try_for_each(|probe| {
                    let handler = match label {
                        Some(label) => Handler::new(kind)
                            .labelled(arguments::of_usdt(file, probe, label.argument)?, label.kind),
                        None => Handler::new(kind),
                    };
                    self.add_usdt(probe, handler)
                })
            }
        }
    }

    pub fn add_function(&mut self, name: &str, label: Option<Label>) -> Result<()> {
        if let Some(code) = native_code().find(|code| (code.is_program)(&self.file.layout)) {
            bail!(code.no_return_probes);
        }
        let shown = Printable(name.as_bytes());
        let entries = self.entries(name, HitKind::Entry, label)?;
        let is_alone = entries.len() == 1;
        for (function, entry, mut handler) in entries {
            let exits = exits(self.file, function, entry, is_alone)
                .with_context(|| format!("the return of {shown} cannot be probed safely, so give two points, as PATH:START..END"))?;
            handler.reading.return_address = arguments::return_address(self.file.layout.machine);
            handler.reading.call = self.noting(call::ENTRY);
            self.add_at(entry, handler)?;
            if exits.may_jump_away && exits.return_addresses.is_empty() {
                self.notes.push(format!(
                    "{shown} can end by jumping to another function, whose return cannot be seen, so such requests will count as unfinished; \
                    name that function, or give PATH:START..END"
                ));
            }
            self.add_exits(exits)?;
        }
        Ok(())
    }

    fn add_exits(
        &mut self,
        Exits { own, return_addresses, may_jump_unseen, .. }: Exits,
    ) -> Result<()> {
        let stack_offset = if self.has_return_address_on_stack() { -8 } else { 0 };
        let in_callers = return_addresses.iter().map(|&address| match may_jump_unseen {
            true => Exit::Return { address, stack_offset },
            false => Exit::Resumed { address, stack_offset },
        });
        for exit in own.into_iter().chain(in_callers) {
            let (address, mut handler) = match exit {
                Exit::Return { address, stack_offset } => {
                    (address, Handler::new(HitKind::Return).with_stack_offset(stack_offset))
                }
                Exit::Resumed { address, stack_offset } => {
                    (address, Handler::new(HitKind::Resumed).with_stack_offset(stack_offset))
                }
                Exit::JumpAway(address) => {
                    let (mut handler, machine) =
                        (Handler::new(HitKind::JumpAway), self.file.layout.machine);
                    handler.reading.value = arguments::site_address(machine);
                    handler.reading.return_address = arguments::return_address(machine);
                    self.probed_returns
                        .extend(return_addresses.iter().map(|to| to.wrapping_sub(address)));
                    (address, handler)
                }
                Exit::JumpBack(address) => (address, Handler::new(HitKind::JumpBack)),
            };
            handler.reading.call = self.noting(call::RETURN);
            self.add_at(address, handler)?;
        }
        Ok(())
    }

    /// Whether a call puts its return address on the stack. arm64 puts it in a register, and a function saves
    /// it where it likes.
    fn has_return_address_on_stack(&self) -> bool {
        self.file.layout.machine == EM_X86_64
    }

    /// Returns `site`, one of the `call` constants, if the eBPF programs can track calls, and otherwise `call::NONE`.
    /// They track a call only by its return address on the stack.
    fn noting(&self, site: u32) -> u32 {
        if self.has_return_address_on_stack() { site } else { call::NONE }
    }
}
