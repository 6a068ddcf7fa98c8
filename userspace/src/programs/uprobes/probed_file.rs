//! Reads the symbols, code and USDT probes of a binary in which probes are to be placed.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{
    EM_AARCH64, EM_X86_64, FileHeader64, GNU_PROPERTY_X86_FEATURE_1_AND,
    GNU_PROPERTY_X86_FEATURE_1_SHSTK, STT_GNU_IFUNC,
};
use object::read::elf::NoteIterator;
use object::{LittleEndian as LE, Object, ObjectSymbol, ReadCache, SymbolFlags, SymbolKind};

use super::code::rip_relative_addresses;
use super::names::{Fit, NEAREST_NAMES, WantedName, listed, written};
use super::placement::Placement;
use super::usdt::{self, UsdtProbe};
use crate::programs::binaries::demangle::with_parameters;
use crate::programs::binaries::finder::installed_debug_file;
use crate::programs::binaries::layout::{Extent, Layout};
use crate::text::{Printable, for_json};

const THIS_MACHINE: u16 = if cfg!(target_arch = "x86_64") { EM_X86_64 } else { EM_AARCH64 };
const FUNCTION_BYTES_LIMIT: u64 = 4 << 20;
const PROPERTIES_BYTES_LIMIT: u64 = 64 << 10;
/// The length of the longest instruction.
const INSTRUCTION_BYTES: u64 = 15;
const PROBES_LISTED: usize = 80;

pub struct Symbol {
    pub name: String,
    pub addresses: Range<u64>,
    kind: Kind,
    /// For a static symbol, the number of the source file under which the symbol table lists it.
    source_file: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Function,
    /// An ifunc resolver, which runs once to choose the function's implementation.
    Resolver,
    Variable,
    Import,
}

pub struct ProbedFile<'a> {
    pub file: &'a File,
    pub layout: Layout,
    pub usdt_probes: Vec<UsdtProbe>,
    pub placement: Placement,
    symbols: Vec<Symbol>,
    is_stripped: bool,
}

impl<'a> ProbedFile<'a> {
    pub fn read(file: &'a File) -> Result<Self> {
        let layout = Layout::read(file).context(
            "it is no ELF program or library; for a script, name the program that it runs",
        )?;
        ensure!(
            layout.machine == THIS_MACHINE,
            "it is not 64-bit code for this processor, which is all that can be probed"
        );
        let has_table = layout.section(".symtab").is_some();
        let debug_file = (!has_table).then(|| installed_debug_file(file)).flatten();
        let symbols = debug_file.iter().chain([file]).flat_map(symbols_of).collect();
        let (usdt_probes, is_stripped) =
            (usdt::read(file, &layout), !has_table && debug_file.is_none());
        let placement = Placement {
            machine: layout.machine,
            allows_shadow_stack: allows_shadow_stack(file, &layout),
        };
        Ok(Self { file, layout, usdt_probes, placement, symbols, is_stripped })
    }

    fn defined_as(&self, name: &str) -> impl Iterator<Item = &Symbol> {
        let is_defined = |symbol: &&Symbol| matches!(symbol.kind, Kind::Function | Kind::Variable);
        self.symbols.iter().filter(is_defined).filter(move |symbol| symbol.name == name)
    }

    /// Returns the address of the global function or variable called `name`. A static symbol counts only if no other
    /// symbol has the name.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        only_address(self.defined_as(name).filter(|symbol| symbol.source_file.is_none()))
            .or_else(|| only_address(self.defined_as(name)))
    }

    /// Returns the address of the variable that `name` means in the function at `address`. Several source files can
    /// each have a static variable of that name. The answer is `None` unless the binary shows which one is meant.
    pub fn variable_used_at(&self, name: &str, address: u64) -> Option<u64> {
        only_address(self.defined_as(name)).or_else(|| {
            let function = self.function_at(address)?;
            let is_beside = |variable: &&Symbol| {
                function.source_file.is_some() && variable.source_file == function.source_file
            };
            only_address(self.defined_as(name).filter(is_beside)).or_else(|| {
                let used = rip_relative_addresses(
                    &self.code_at(&function.addresses)?,
                    function.addresses.start,
                );
                only_address(
                    self.defined_as(name)
                        .filter(|variable| used.iter().any(|at| variable.addresses.contains(at))),
                )
            })
        })
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        self.of_kind(Kind::Function).find(|symbol| symbol.addresses.contains(&address))
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter().filter(move |symbol| symbol.kind == kind)
    }

    pub fn file_offset_of(&self, address: u64) -> Result<u64> {
        self.layout
            .file_offset_of(address)
            .with_context(|| format!("it is damaged: no segment has the address {address:#x}"))
    }

    pub fn code_at(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        let (address, bytes) = (addresses.start, addresses.end.checked_sub(addresses.start)?);
        Extent { file_offset: self.layout.file_offset_of(address)?, address, bytes }
            .read(self.file, FUNCTION_BYTES_LIMIT)
    }

    /// Returns the bytes from `address` on, as many as an instruction can have.
    pub fn instruction_at(&self, address: u64) -> Vec<u8> {
        self.code_at(&(address..address.saturating_add(INSTRUCTION_BYTES))).unwrap_or_default()
    }

    /// Returns the reason why the instruction at `address` must not be probed, or `None` if it may be.
    pub fn hazard_at(&self, address: u64) -> Option<&'static str> {
        self.placement.hazard(&self.instruction_at(address))
    }

    /// Returns every function that goes by the name `wanted`: its overloads, unless parameters are given, its
    /// template instances and the compiler's copies of it. The name may lack its outer namespaces, if that
    /// leaves it one meaning.
    pub fn functions_named(&self, wanted: &str) -> Result<Vec<&Symbol>> {
        let (name, shown) = (WantedName::new(wanted), Printable(wanted.as_bytes()));
        let is_whole = |symbol: &&Symbol| {
            symbol.name == wanted
                || !(symbol.name.contains(".cold") || symbol.name.contains(".part."))
        };
        let whole = self.of_kind(Kind::Function).filter(is_whole);
        let mut found: Vec<_> =
            whole.filter_map(|symbol| Some((symbol, name.fit(&symbol.name)?))).collect();
        let best = found
            .iter()
            .map(|(_, (fit, _))| *fit)
            .min()
            .with_context(|| self.why_no_function(&name))?;
        found.retain(|(_, (fit, _))| *fit == best);
        let meanings = BTreeSet::from_iter(found.iter().map(|(_, (_, meaning))| meaning));
        ensure!(
            best == Fit::Whole || meanings.len() == 1,
            "{shown} could be {}; give one of those",
            listed(meanings, PROBES_LISTED)
        );

        let mut functions = Vec::from_iter(
            found
                .iter()
                .map(|&(symbol, _)| symbol)
                .filter(|symbol| name.admits_parameters(&symbol.name)),
        );
        let overloads = || {
            BTreeSet::from_iter(
                found.iter().filter_map(|(symbol, _)| with_parameters(&symbol.name)),
            )
        };
        ensure!(
            !functions.is_empty(),
            "it has no function {shown}; leave out the parameters, or give one of {}",
            listed(overloads(), PROBES_LISTED)
        );
        functions.sort_by_key(|symbol| symbol.addresses.start);
        functions.dedup_by_key(|symbol| symbol.addresses.start);
        Ok(functions)
    }

    /// Returns the `.part` function that gcc has split off `function`, so as to inline the first lines in its callers.
    pub fn split_part_of(&self, function: &Symbol) -> Option<&Symbol> {
        let start = format!("{}.part.", function.name);
        self.of_kind(Kind::Function)
            .find(|part| part.name.starts_with(&start) && !part.name.contains(".cold"))
    }

    pub fn function_names(&self) -> BTreeSet<String> {
        self.of_kind(Kind::Function).map(|symbol| written(&symbol.name)).collect()
    }

    fn why_no_function(&self, name: &WantedName) -> String {
        let (wanted, shown) = (name.text, Printable(name.text.as_bytes()));
        let is_one_of = |kind| self.of_kind(kind).any(|symbol| symbol.name == wanted);
        if is_one_of(Kind::Resolver) {
            return format!(
                "{shown} only chooses an implementation when the program starts; name a function that calls it"
            );
        }
        if is_one_of(Kind::Import) {
            return format!("{shown} comes from a library; give that library's path");
        }
        let mut words = format!("it has no function {shown}");
        let names = self.function_names();
        if let near @ [_, ..] = &name.nearest(&names)[..] {
            words += &format!("; the nearest are {}", listed(near.iter().copied(), NEAREST_NAMES));
        }
        match self.is_stripped {
            true => format!(
                "{words}. It is stripped, so install its debug symbols, or use what it has: {}",
                self.probes_in_words(&names)
            ),
            false => format!("{words}. One that is always inlined has no symbol"),
        }
    }

    fn usdt_names(&self) -> BTreeSet<String> {
        let names =
            self.usdt_probes.iter().map(|probe| format!("usdt:{}:{}", probe.provider, probe.name));
        names.collect()
    }

    fn probes_in_words(&self, functions: &BTreeSet<String>) -> String {
        let names = self.usdt_names();
        let of_provider = |probes: &[(&str, &str)]| {
            let names = listed(probes.iter().map(|&(_, name)| name), PROBES_LISTED);
            format!("{}:{{{names}}}", Printable(probes[0].0.as_bytes()))
        };
        match names.len() {
            0 if functions.is_empty() => "no USDT probe and no exported function".to_owned(),
            0 => {
                format!("no USDT probe, and the functions {}", listed(functions, 4 * NEAREST_NAMES))
            }
            few if few <= 2 * NEAREST_NAMES => listed(&names, few),
            _ => {
                let split = Vec::from_iter(names.iter().filter_map(|name| name.rsplit_once(':')));
                Vec::from_iter(split.chunk_by(|a, b| a.0 == b.0).map(of_provider)).join(", ")
            }
        }
    }

    pub fn usdt_sites(&self, provider: &str, name: &str) -> Result<Vec<&UsdtProbe>> {
        let sites: Vec<_> = self
            .usdt_probes
            .iter()
            .filter(|probe| probe.provider == provider && probe.name == name)
            .collect();
        let (wanted, names) = (format!("usdt:{provider}:{name}"), self.usdt_names());
        let shown = Printable(wanted.as_bytes());
        match &WantedName::new(&wanted).nearest(&names)[..] {
            _ if !sites.is_empty() => Ok(sites),
            _ if names.is_empty() => bail!("it has no USDT probes; name functions instead"),
            [] => {
                bail!("it has no probe {shown}, but has {}", self.probes_in_words(&BTreeSet::new()))
            }
            near => bail!(
                "it has no probe {shown}; the nearest are {}",
                listed(near.iter().copied(), NEAREST_NAMES)
            ),
        }
    }
}

/// Returns the address of the symbols, if they all have the same one.
fn only_address<'a>(mut symbols: impl Iterator<Item = &'a Symbol>) -> Option<u64> {
    let address = symbols.next()?.addresses.start;
    symbols.all(|other| other.addresses.start == address).then_some(address)
}

fn allows_shadow_stack(file: &File, layout: &Layout) -> bool {
    let section = layout.section(".note.gnu.property");
    let section =
        section.and_then(|section| section.read(file, PROPERTIES_BYTES_LIMIT)).unwrap_or_default();
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 8, &section).into_iter().flatten();
    let properties =
        notes.map_while(Result::ok).filter_map(|note| note.gnu_properties(LE)).flatten();
    properties.map_while(Result::ok).any(|property| {
        property.pr_type() == GNU_PROPERTY_X86_FEATURE_1_AND
            && property
                .data_u32(LE)
                .is_ok_and(|features| features & GNU_PROPERTY_X86_FEATURE_1_SHSTK != 0)
    })
}

fn symbols_of(file: &File) -> Vec<Symbol> {
    let data = ReadCache::new(file);
    let Ok(elf) = object::File::parse(&data) else { return Vec::new() };
    // A symbol table lists each source file's name, and then that file's static symbols.
    let mut source_files = 0;
    let symbol = |symbol: object::Symbol<'_, '_, &ReadCache<&File>>| {
        if symbol.kind() == SymbolKind::File {
            source_files += 1;
        }
        let is_resolver = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == STT_GNU_IFUNC);
        let kind = match symbol.kind() {
            _ if symbol.is_undefined() => Kind::Import,
            _ if is_resolver => Kind::Resolver,
            SymbolKind::Text => Kind::Function,
            SymbolKind::Data => Kind::Variable,
            _ => return None,
        };
        let unversioned = symbol.name_bytes().ok()?.split(|&byte| byte == b'@').next()?;
        let addresses = symbol.address()..symbol.address().checked_add(symbol.size())?;
        Some(Symbol {
            name: for_json(unversioned),
            addresses,
            kind,
            source_file: symbol.is_local().then_some(source_files),
        })
    };
    elf.symbols().chain(elf.dynamic_symbols()).filter_map(symbol).collect()
}
