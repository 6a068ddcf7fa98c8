//! Chooses among twins, which are functions that the compiler or the linker found to be identical and folded into one.
//!
//! Their symbols share an address, as aliases do, but each twin has a definition of its own in DWARF. The twin that the
//! caller's DWARF says was called is the right one. Failing that, the name is made to fit the line.

use gimli::UnitRef;

use super::definitions::{Definition, Definitions, lines_at};
use super::dwarf_files::Reader;
use super::function::Function;
use crate::programs::binaries::demangle::demangled;

/// The code at an address, with the symbols that name it.
pub struct Code<'a> {
    pub definitions: &'a Definitions,
    pub unit: UnitRef<'a, Reader>,
    pub address: u64,
    /// The address and the mangled names of the symbols.
    pub start: u64,
    pub symbols: Vec<String>,
}

struct Twin<'a> {
    symbol: &'a str,
    /// The definition, if it is in the unit whose code was kept.
    definition: Option<&'a Definition>,
}

impl Code<'_> {
    /// Returns the functions at the address if the code is that of twins. `described` is what DWARF alone gives, and
    /// `called` is the name that the caller used.
    pub fn choose(&self, described: &[Function], called: Option<&str>) -> Option<Vec<Function>> {
        let in_unit = self.definitions.in_unit(self.unit);
        let (twins, (outermost, inlined)) = (self.twins(&in_unit)?, described.split_last()?);
        let is_described =
            |twin: &Twin| twin.definition.is_some_and(|it| demangled(&it.name) == outermost.name);
        // A line belongs to the last twin that begins before it in the file. Instances of a template share theirs.
        let has_line = |twin: &Twin, path: &str, line: u64| {
            let start = |twin: &Twin| {
                let Definition { file, line: start, .. } = twin.definition?;
                let is_in_file =
                    file.as_ref().is_none_or(|file| path.rsplit('/').next() == Some(file));
                start.filter(|&start| is_in_file && start <= line)
            };
            match twins.iter().filter_map(start).max() {
                Some(last) => start(twin) == Some(last),
                None => is_described(twin),
            }
        };
        let source = outermost.source.as_ref();
        let fits =
            |twin: &Twin| source.is_some_and(|(path, line)| has_line(twin, path, (*line).into()));
        let is_called = |twin: &Twin| called.is_some_and(|name| is_symbol_of(twin.symbol, name));
        let twin =
            twins.iter().max_by_key(|twin| (is_called(twin), fits(twin), is_described(twin)))?;

        let own_line = || {
            let (path, _) = source.filter(|_| inlined.is_empty())?;
            let mut lines = lines_at(self.unit, self.address).into_iter();
            let (_, line) =
                lines.find(|(file, line)| path.ends_with(file) && has_line(twin, file, *line))?;
            Some((path.clone(), line.try_into().ok()?))
        };
        let source = if fits(twin) { source.cloned() } else { own_line() };
        let chosen =
            Function { source, has_twins: true, ..Function::named(demangled(twin.symbol)) };
        let inlined = inlined.iter().filter(|_| is_described(twin)).cloned();
        Some(inlined.chain([chosen]).collect())
    }

    /// Returns the twins, or `None` if the symbols name one function.
    fn twins<'a>(&'a self, in_unit: &'a [Definition]) -> Option<Vec<Twin<'a>>> {
        let symbols = || self.symbols.iter().map(String::as_str);
        let defined_here = in_unit.iter().filter_map(|definition| {
            // gold drops the symbol of a local twin, but not its address.
            let symbol = symbols().find(|symbol| is_symbol_of(symbol, &definition.name));
            let symbol =
                symbol.or((definition.start == Some(self.start)).then_some(&definition.name));
            Some(Twin {
                symbol: symbol.filter(|name| !name.is_empty())?,
                definition: Some(definition),
            })
        });
        let mut twins: Vec<_> = defined_here.collect();
        // A function in assembly has no definition, and its symbols are aliases.
        twins.first()?;
        for symbol in symbols() {
            let name = symbol.split(['.', '@']).next().unwrap_or(symbol);
            // Only C has aliases in common use, so a mangled name needs no search.
            let is_defined = || demangled(name) != name || self.definitions.may_have(name);
            let is_listed = |twin: &Twin| {
                twin.symbol == symbol
                    || twin.definition.is_some_and(|it| is_symbol_of(symbol, &it.name))
            };
            if !twins.iter().any(is_listed) && is_defined() {
                twins.push(Twin { symbol, definition: None });
            }
        }
        let first = demangled(twins[0].symbol);
        twins.iter().any(|twin| demangled(twin.symbol) != first).then_some(twins)
    }

    /// Returns the name of the function that is called just before the address. `caller` is the name under which this code
    /// is shown. Twins make their calls in the same order, but a linker may keep the addresses of only one twin's.
    pub fn callee(&self, caller: &str) -> Option<String> {
        let (in_unit, return_address) =
            (self.definitions.in_unit(self.unit), self.address.checked_add(1));
        let (kept, place) = in_unit.iter().find_map(|definition| {
            let mut calls = definition.calls.iter();
            Some((definition, calls.position(|call| call.return_address == return_address)?))
        })?;
        let symbol = self.symbols.iter().find(|symbol| demangled(symbol) == caller);
        let is_caller = |it: &&Definition| {
            it.calls.len() == kept.calls.len()
                && is_symbol_of(symbol.map_or(caller, |it| it), &it.name)
        };
        let definition = [kept].into_iter().chain(&*in_unit).find(is_caller).unwrap_or(kept);
        Some(definition.calls[place].callee.clone())
    }
}

/// Whether `symbol` stands for the function that DWARF calls `name`. A symbol may have a version or a compiler's suffix, and
/// gcc gives a static C++ function only its plain name in DWARF.
fn is_symbol_of(symbol: &str, name: &str) -> bool {
    let is_suffixed = |text: &str| {
        text.strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '@', ' ']))
    };
    !name.is_empty()
        && symbol.contains(name)
        && (is_suffixed(symbol) || demangled(symbol).rsplit("::").next().is_some_and(is_suffixed))
}
