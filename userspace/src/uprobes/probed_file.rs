//! What is read of a binary to place probes in it, and how a name that the user wrote is looked up there.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{EM_AARCH64, EM_X86_64, STT_GNU_IFUNC};
use object::{Object, ObjectSymbol, ReadCache, SymbolFlags, SymbolKind};

use super::usdt::{self, UsdtProbe};
use crate::binaries::demangle::{demangled, with_parameters};
use crate::binaries::finder::installed_debug_file;
use crate::binaries::layout::{Extent, Layout};
use crate::text::{Printable, for_json};

const THIS_MACHINE: u16 = if cfg!(target_arch = "x86_64") { EM_X86_64 } else { EM_AARCH64 };
const FUNCTION_BYTES_LIMIT: u64 = 4 << 20;
const NEAREST_NAMES: usize = 5;
const PROBES_LISTED: usize = 80;
/// Compilers add these to the name of a whole copy of a function.
const COPY_SUFFIXES: [&str; 4] = [".constprop.", ".isra.", ".lto_priv.", ".llvm."];

pub struct Symbol {
    pub name: String,
    pub addresses: Range<u64>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Function,
    /// It only chooses the function, once.
    Resolver,
    Variable,
    Import,
}

pub struct ProbedFile<'a> {
    pub file: &'a File,
    pub layout: Layout,
    pub usdt_probes: Vec<UsdtProbe>,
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
        Ok(Self { file, layout, usdt_probes, symbols, is_stripped })
    }

    /// Whether it defines or imports the symbol.
    pub fn mentions(&self, name: &str) -> bool {
        self.symbols.iter().any(|symbol| symbol.name == name)
    }

    /// Of a function or a variable, by the name that the linker has for it.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let mut defined = self
            .symbols
            .iter()
            .filter(|symbol| matches!(symbol.kind, Kind::Function | Kind::Variable));
        defined.find(|symbol| symbol.name == name).map(|symbol| symbol.addresses.start)
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        self.of_kind(Kind::Function).find(|symbol| symbol.addresses.contains(&address))
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter().filter(move |symbol| symbol.kind == kind)
    }

    pub fn is_go(&self) -> bool {
        [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"]
            .iter()
            .any(|name| self.layout.section(name).is_some())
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

    /// Every function that goes by the name: its overloads, unless parameters are given, and its copies.
    /// A name may lack its outer namespaces, if that leaves one meaning.
    pub fn functions_named(&self, wanted: &str) -> Result<Vec<&Symbol>> {
        let (word, has_parameters) =
            (last_word(wanted), wanted.ends_with(')') || wanted.ends_with("const"));
        let written = |symbol: &Symbol| {
            let name = without_copy_suffix(&symbol.name);
            has_parameters
                .then(|| with_parameters(name))
                .flatten()
                .unwrap_or_else(|| demangled(name))
        };
        // An operator's name is not in its symbol.
        let may_match =
            |symbol: &&Symbol| symbol.name.contains(word) || wanted.contains("operator");
        let is_part =
            |symbol: &&Symbol| symbol.name.contains(".cold") || symbol.name.contains(".part.");
        let candidates =
            self.of_kind(Kind::Function).filter(may_match).filter(|symbol| !is_part(symbol));
        let mut found: Vec<_> = candidates.map(|symbol| (symbol, written(symbol))).collect();
        let (whole, ending) = (without_spaces(wanted), format!("::{}", without_spaces(wanted)));
        let is_exact = |(symbol, name): &(&Symbol, String)| {
            symbol.name == wanted || without_spaces(name) == whole
        };
        if found.iter().any(is_exact) {
            found.retain(is_exact);
        } else {
            found.retain(|(_, name)| without_spaces(name).ends_with(&ending));
            let names = BTreeSet::from_iter(found.iter().map(|(_, name)| &name[..]));
            match names.len() {
                0 => bail!("{}", self.why_no_function(wanted)),
                1 => {}
                _ => bail!(
                    "{} could be {}; give one of those",
                    Printable(wanted.as_bytes()),
                    listed(names, PROBES_LISTED)
                ),
            }
        }
        found.sort_by_key(|(symbol, _)| symbol.addresses.start);
        found.dedup_by_key(|(symbol, _)| symbol.addresses.start);
        Ok(found.into_iter().map(|(symbol, _)| symbol).collect())
    }

    pub fn function_names(&self) -> Vec<String> {
        let names =
            self.of_kind(Kind::Function).map(|symbol| demangled(without_copy_suffix(&symbol.name)));
        BTreeSet::from_iter(names).into_iter().collect()
    }

    fn why_no_function(&self, wanted: &str) -> String {
        let shown = Printable(wanted.as_bytes());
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
        if let near @ [_, ..] = &nearest(wanted, &names)[..] {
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

    fn usdt_names(&self) -> Vec<String> {
        let names =
            self.usdt_probes.iter().map(|probe| format!("usdt:{}:{}", probe.provider, probe.name));
        BTreeSet::from_iter(names).into_iter().collect()
    }

    fn probes_in_words(&self, functions: &[String]) -> String {
        match (&self.usdt_names()[..], functions) {
            ([], []) => "no USDT probe and no exported function".to_owned(),
            ([], _) => format!(
                "no USDT probe, and the functions {}",
                listed(functions.iter().map(String::as_str), 4 * NEAREST_NAMES)
            ),
            (names, _) if names.len() <= 2 * NEAREST_NAMES => {
                listed(names.iter().map(String::as_str), PROBES_LISTED)
            }
            (names, _) => {
                let split = Vec::from_iter(names.iter().filter_map(|name| name.rsplit_once(':')));
                let of_provider = |probes: &[(&str, &str)]| {
                    format!(
                        "{}:{{{}}}",
                        Printable(probes[0].0.as_bytes()),
                        listed(probes.iter().map(|&(_, name)| name), PROBES_LISTED)
                    )
                };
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
        match &nearest(&wanted, &names)[..] {
            _ if !sites.is_empty() => Ok(sites),
            _ if names.is_empty() => bail!("it has no USDT probes; name functions instead"),
            [] => bail!("it has no probe {shown}, but has {}", self.probes_in_words(&[])),
            near => bail!(
                "it has no probe {shown}; the nearest are {}",
                listed(near.iter().copied(), NEAREST_NAMES)
            ),
        }
    }
}

fn symbols_of(file: &File) -> Vec<Symbol> {
    let data = ReadCache::new(file);
    let Ok(elf) = object::File::parse(&data) else { return Vec::new() };
    let symbol = |symbol: object::Symbol<'_, '_, &ReadCache<&File>>| {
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
        Some(Symbol { name: for_json(unversioned), addresses, kind })
    };
    elf.symbols().chain(elf.dynamic_symbols()).filter_map(symbol).collect()
}

fn without_copy_suffix(name: &str) -> &str {
    &name[..COPY_SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())]
}

fn without_spaces(name: &str) -> String {
    name.replace(' ', "")
}

/// An identifier that the mangled name must have too: the last before any parameters or template arguments.
fn last_word(name: &str) -> &str {
    let stem = name.split(['(', '<']).next().unwrap_or(name);
    stem.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .find(|word| !word.is_empty())
        .unwrap_or("")
}

/// The likest first. None is wholly unlike.
fn nearest<'a>(wanted: &str, names: &'a [String]) -> Vec<&'a str> {
    let wanted = wanted.split('(').next().unwrap_or(wanted).to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let whole = strsim::normalized_damerau_levenshtein(&wanted, &name);
        let last = strsim::normalized_damerau_levenshtein(last_word(&wanted), last_word(&name));
        whole.max(0.9 * last) + if name.contains(&wanted) { 0.5 } else { 0.0 }
    };
    // The distance takes quadratic time, and a template's name can run to kilobytes.
    let short = names.iter().filter(|name| name.len() <= 4 * wanted.len() + 64);
    let mut ranked: Vec<_> = short
        .map(|name| (likeness(name), &name[..]))
        .filter(|&(likeness, _)| likeness >= 0.5)
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(NEAREST_NAMES).map(|(_, name)| name).collect()
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>, limit: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> =
        names.by_ref().take(limit).map(|name| Printable(name.as_bytes()).to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
