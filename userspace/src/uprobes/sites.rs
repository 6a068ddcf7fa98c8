//! The probes that mark a function's span, or the span between two points.

use anyhow::{Context, Result, ensure};
use object::elf::EM_X86_64;
use perfweave_abi::request::call;

use super::arguments;
use super::code::{cheapest_entry, may_be_stepped};
use super::handler::Handler;
use super::names::may_have_other_arguments;
use super::probed_file::{ProbedFile, Symbol};
use super::returns::{Exit, Processes, exits};
use super::spec::{Label, Point};
use super::usdt::UsdtProbe;
use crate::event::HitKind;
use crate::text::Printable;

/// The longest.
const INSTRUCTION_BYTES: u64 = 15;

#[derive(PartialEq, Eq)]
pub struct Site {
    pub file_offset: u64,
    /// Of the counter that the kernel raises for as long as the probe is there.
    pub semaphore_offset: Option<u64>,
    pub is_return_probe: bool,
    pub handler: Handler,
}

/// Gathers the sites of one file.
pub struct Sites<'a> {
    pub file: &'a ProbedFile<'a>,
    pub found: Vec<Site>,
    /// What the user should know of them.
    pub notes: Vec<String>,
}

impl<'a> Sites<'a> {
    pub fn new(file: &'a ProbedFile<'a>) -> Self {
        Self { file, found: Vec::new(), notes: Vec::new() }
    }

    fn site_at(&self, address: u64, handler: Handler) -> Result<Site> {
        let code = self.file.code_at(&(address..address.saturating_add(INSTRUCTION_BYTES)));
        let mut site = Site {
            file_offset: self.file.file_offset_of(address)?,
            semaphore_offset: None,
            is_return_probe: false,
            handler,
        };
        site.handler.may_be_stepped =
            may_be_stepped(self.file.layout.machine, &code.unwrap_or_default());
        Ok(site)
    }

    pub fn add_at(&mut self, address: u64, handler: Handler) -> Result<()> {
        self.site_at(address, handler).map(|site| self.found.push(site))
    }

    pub fn add_usdt(&mut self, probe: &UsdtProbe, handler: Handler) -> Result<()> {
        let semaphore_offset =
            probe.semaphore_address.map(|address| self.file.file_offset_of(address)).transpose()?;
        self.site_at(probe.address, handler)
            .map(|site| self.found.push(Site { semaphore_offset, ..site }))
    }

    /// The address at which to probe the function's entry, for a handler that reads the register at `kept_offset`.
    pub fn entry_of(&self, function: &Symbol, kept_offset: u32) -> u64 {
        let code = self.file.code_at(&function.addresses).unwrap_or_default();
        cheapest_entry(self.file.layout.machine, &code, function.addresses.start, kept_offset)
    }

    /// The functions that go by the name, each with the address and the handler for its entry.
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

    pub fn add_function(
        &mut self,
        name: &str,
        label: Option<Label>,
        processes: Processes,
    ) -> Result<()> {
        ensure!(
            !self.file.is_go(),
            "it is a Go program, which a return probe would corrupt, and whose goroutines move from thread to thread; \
            for one that is locked to its thread, give two points, as PATH:START..END"
        );
        let (machine, shown) = (self.file.layout.machine, Printable(name.as_bytes()));
        // arm64 has the return address in a register, and a function saves it where it likes.
        let is_on_stack = machine == EM_X86_64;
        let noting = |site| if is_on_stack { site } else { call::NONE };
        for (function, entry, mut handler) in self.entries(name, HitKind::Entry, label)? {
            let exits = exits(self.file, function, entry, processes)
                .with_context(|| format!("the return of {shown} cannot be probed safely, so give two points, as PATH:START..END"))?;
            (handler.reading.return_address, handler.reading.call) =
                (arguments::return_address(machine), noting(call::ENTRY));
            self.add_at(entry, handler)?;
            for exit in exits {
                let (Exit::ReturnProbe(address) | Exit::Return(address) | Exit::TailCall(address)) =
                    exit;
                let mut site = self.site_at(address, Handler::new(HitKind::Return))?;
                site.handler.reading.call = noting(call::RETURN);
                match exit {
                    Exit::ReturnProbe(_) => {
                        (site.is_return_probe, site.handler.popped_bytes) = (true, if is_on_stack { 8 } else { 0 });
                        site.handler.may_be_stepped &= address != entry;
                    }
                    Exit::TailCall(_) => self.notes.push(format!(
                        "{shown} can end by jumping to another function, whose time is then left out; name that one, or give PATH:START..END"
                    )),
                    Exit::Return(_) => {}
                }
                // Overloads can end in one function.
                if !self.found.contains(&site) {
                    self.found.push(site);
                }
            }
        }
        Ok(())
    }
}
