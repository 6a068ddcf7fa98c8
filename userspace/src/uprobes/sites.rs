//! The probes that mark a function's span, or the span between two points.

use anyhow::{Context, Result, ensure};
use object::elf::EM_X86_64;
use perfweave_abi::request::{Hit, Operand, Reading};
use perfweave_abi::settings::ABSENT;

use super::arguments::{self, Argument};
use super::code::{cheapest_entry, may_be_stepped};
use super::probed_file::{ProbedFile, Symbol};
use super::returns::{Exit, exits};
use super::spec::{Label, LabelKind, Point};
use super::usdt::UsdtProbe;
use crate::event::{HitKind, RequestHit};
use crate::format::record::TaskId;
use crate::text::Printable;

/// The longest.
const INSTRUCTION_BYTES: u64 = 15;

#[derive(Debug)]
pub struct Site {
    pub file_offset: u64,
    /// Of the counter that the kernel raises for as long as the probe is there.
    pub semaphore_offset: Option<u64>,
    pub is_return_probe: bool,
    pub handler: Handler,
}

/// What a site's program reads, and what a hit means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handler {
    pub reading: Reading,
    pub kind: HitKind,
    /// What a hit is instead if its value is null.
    pub kind_of_null: Option<HitKind>,
    pub may_be_stepped: bool,
    /// How much of the stack has been given up since the point that the hit stands for.
    popped_bytes: u64,
    /// The bytes of a value that is the label, and whether it is signed.
    integer: Option<(u32, bool)>,
}

impl Handler {
    pub fn new(kind: HitKind) -> Self {
        let reading = Reading {
            condition: Operand::constant(1),
            value: Operand::constant(0),
            return_address: Operand::constant(0),
            copies_string: 0,
        };
        Self {
            reading,
            kind,
            kind_of_null: None,
            may_be_stepped: false,
            popped_bytes: 0,
            integer: None,
        }
    }

    pub fn labelled(
        self,
        Argument { operand, bytes, is_signed }: Argument,
        kind: LabelKind,
    ) -> Self {
        let integer = match kind {
            LabelKind::Integer => Some((bytes, is_signed)),
            LabelKind::Integer32 => Some((4, true)),
            LabelKind::String => None,
        };
        Self {
            reading: Reading {
                value: operand,
                copies_string: integer.is_none().into(),
                ..self.reading
            },
            integer,
            ..self
        }
    }

    /// `string` is what the program copied.
    pub fn hit(&self, hit: &Hit, string: &[u8]) -> RequestHit {
        let label = match self.integer.map(|(bytes, is_signed)| (64 - 8 * bytes, is_signed)) {
            Some((unused, true)) => {
                ((hit.value << unused) as i64 >> unused).to_string().into_bytes().into()
            }
            Some((unused, false)) => {
                (hit.value << unused >> unused).to_string().into_bytes().into()
            }
            None => string.into(),
        };
        RequestHit {
            task: TaskId { pid: hit.ids.pid, tid: hit.ids.tid },
            kind: self.kind_of_null.filter(|_| hit.value == 0).unwrap_or(self.kind),
            stack_pointer: hit.stack_pointer.wrapping_sub(self.popped_bytes),
            return_address: hit.return_address,
            label,
        }
    }
}

impl Site {
    pub fn at(file: &ProbedFile, address: u64, handler: Handler) -> Result<Self> {
        let code =
            file.code_at(&(address..address.saturating_add(INSTRUCTION_BYTES))).unwrap_or_default();
        let handler =
            Handler { may_be_stepped: may_be_stepped(file.layout.machine, &code), ..handler };
        Ok(Self {
            file_offset: file.file_offset_of(address)?,
            semaphore_offset: None,
            is_return_probe: false,
            handler,
        })
    }

    pub fn of_usdt(file: &ProbedFile, probe: &UsdtProbe, handler: Handler) -> Result<Self> {
        let semaphore_offset =
            probe.semaphore_address.map(|address| file.file_offset_of(address)).transpose()?;
        Ok(Self { semaphore_offset, ..Self::at(file, probe.address, handler)? })
    }
}

/// The address at which to probe the function's entry, for a handler that reads the register at `kept_offset`.
pub fn entry_of(file: &ProbedFile, function: &Symbol, kept_offset: u32) -> u64 {
    let code = file.code_at(&function.addresses).unwrap_or_default();
    cheapest_entry(file.layout.machine, &code, function.addresses.start, kept_offset)
}

fn at_entry(
    file: &ProbedFile,
    function: &Symbol,
    kind: HitKind,
    label: Option<Label>,
) -> Result<(u64, Handler)> {
    let Some(label) = label else {
        return Ok((entry_of(file, function, ABSENT), Handler::new(kind)));
    };
    let argument = arguments::of_function(file.layout.machine, label.argument)?;
    Ok((
        entry_of(file, function, argument.operand.base),
        Handler::new(kind).labelled(argument, label.kind),
    ))
}

pub fn of_function(
    file: &ProbedFile,
    name: &str,
    label: Option<Label>,
    has_seccomp: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Site>> {
    ensure!(
        !file.is_go(),
        "it is a Go program, which a return probe would corrupt, and whose goroutines move from thread to thread; \
        for one that is locked to its thread, give two points, as PATH:START..END"
    );
    let (mut sites, shown) = (Vec::<Site>::new(), Printable(name.as_bytes()));
    for function in file.functions_named(name)? {
        let (entry, mut handler) = at_entry(file, function, HitKind::Entry, label)?;
        let exits = exits(file, function, entry, has_seccomp)
            .with_context(|| format!("the return of {shown} cannot be probed safely, so give two points, as PATH:START..END"))?;
        if exits.iter().any(|exit| matches!(exit, Exit::ReturnProbe(_))) {
            handler.reading.return_address = arguments::return_address(file.layout.machine);
        }
        sites.push(Site::at(file, entry, handler)?);
        if exits.iter().any(|exit| matches!(exit, Exit::TailCall(_))) {
            notes.push(format!("{shown} can end by jumping to another function, whose time is then left out; name that one, or give PATH:START..END"));
        }
        for exit in exits {
            let (Exit::ReturnProbe(address) | Exit::Return(address) | Exit::TailCall(address)) =
                exit;
            let is_return_probe = matches!(exit, Exit::ReturnProbe(_));
            let popped_bytes =
                if is_return_probe && file.layout.machine == EM_X86_64 { 8 } else { 0 };
            let mut site = Site {
                is_return_probe,
                ..Site::at(
                    file,
                    address,
                    Handler { popped_bytes, ..Handler::new(HitKind::Return) },
                )?
            };
            site.handler.may_be_stepped &= address != entry || !is_return_probe;
            // Overloads can end in one function.
            if !sites
                .iter()
                .any(|known| (known.file_offset, known.handler) == (site.file_offset, site.handler))
            {
                sites.push(site);
            }
        }
    }
    Ok(sites)
}

pub fn between(
    file: &ProbedFile,
    start: &Point,
    end: &Point,
    label: Option<Label>,
) -> Result<Vec<Site>> {
    let mut sites = of_point(file, start, HitKind::Start, label)?;
    sites.extend(of_point(file, end, HitKind::End, None)?);
    Ok(sites)
}

pub fn of_point(
    file: &ProbedFile,
    point: &Point,
    kind: HitKind,
    label: Option<Label>,
) -> Result<Vec<Site>> {
    let of_function = |function| {
        let (entry, handler) = at_entry(file, function, kind, label)?;
        Site::at(file, entry, handler)
    };
    let of_usdt = |probe| {
        let handler = match label {
            Some(label) => Handler::new(kind)
                .labelled(arguments::of_usdt(file, probe, label.argument)?, label.kind),
            None => Handler::new(kind),
        };
        Site::of_usdt(file, probe, handler)
    };
    match point {
        Point::Function(name) => file.functions_named(name)?.into_iter().map(of_function).collect(),
        Point::Usdt { provider, name } => {
            file.usdt_sites(provider, name)?.into_iter().map(of_usdt).collect()
        }
    }
}
