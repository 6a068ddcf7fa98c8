//! Chooses among twins, which are functions that the compiler or the linker found to be identical and folded into one.
//!
//! Their symbols share an address, as aliases do, but each twin has a definition of its own in DWARF. The twin that the
//! caller's DWARF says was called is the right one. Failing that, the name is made to fit the line.

use gimli::UnitRef;
use rustc_hash::FxHashMap;

use super::definitions::{Definition, Definitions, lines_at};
use super::dwarf_files::Reader;
use super::function::Function;
use crate::programs::binaries::demangle::demangled;

struct Twin {
    /// The name to show.
    name: String,
    /// The names by which DWARF may know the function: the mangled one, and for a static C++ function the plain one.
    keys: [String; 2],
    /// The place among the definitions of the unit whose code was kept, if the twin is defined there.
    place: Option<usize>,
}

impl Twin {
    fn of(symbol: &str) -> Self {
        // A symbol may end in a version or a compiler's suffix. Rust's older mangling has dots of its own.
        let bare = |name: &str| name.split(['.', '@', ' ']).next().unwrap_or_default().to_owned();
        let mangled = match symbol.contains("17h") {
            true => symbol.split(".llvm.").next().unwrap_or_default().to_owned(),
            false => bare(symbol),
        };
        let name = demangled(symbol);
        let plain = bare(name.rsplit("::").next().unwrap_or_default());
        Self { name, keys: [mangled, plain], place: None }
    }
}

/// The functions that share one piece of code. There are at least two.
pub struct Twins(Vec<Twin>);

impl Twins {
    /// Returns the twins among the mangled `symbols` that begin at `start`, or `None` if those all name one function.
    pub fn find(
        start: u64,
        symbols: &[String],
        unit: UnitRef<Reader>,
        all: &Definitions,
    ) -> Option<Self> {
        let (in_unit, mut twins) =
            (all.in_unit(unit), Vec::from_iter(symbols.iter().map(|it| Twin::of(it))));
        let mut by_key = FxHashMap::default();
        for (index, twin) in twins.iter().enumerate().rev() {
            by_key.extend(twin.keys.iter().map(|key| (key.clone(), index)));
        }
        for (place, Definition { name, start: defined_at, .. }) in in_unit.iter().enumerate() {
            match by_key.get(name) {
                _ if name.is_empty() => {}
                Some(&index) => twins[index].place = twins[index].place.or(Some(place)),
                // gold drops the symbol of a local twin, but not its address.
                None if *defined_at == Some(start) => {
                    twins.push(Twin { place: Some(place), ..Twin::of(name) })
                }
                None => {}
            }
        }
        // A function in assembly has no definition, and its symbols are aliases.
        let kept = twins.iter().find(|twin| twin.place.is_some())?.keys[0].clone();
        // Only C has aliases in common use, so a mangled name needs no search.
        twins.retain(|Twin { keys: [key, _], place, .. }| {
            place.is_some() || (*key != kept && (demangled(key) != *key || all.may_have(key)))
        });
        twins.iter().any(|twin| twin.name != twins[0].name).then_some(Self(twins))
    }

    /// Returns the functions at `address`, given those that DWARF alone describes there and the name that the caller used.
    pub fn choose(
        &self,
        (address, described): (u64, &[Function]),
        called: Option<&str>,
        unit: UnitRef<Reader>,
        all: &Definitions,
    ) -> Option<Vec<Function>> {
        let (in_unit, (outermost, inlined)) = (all.in_unit(unit), described.split_last()?);
        let definition = |twin: &Twin| in_unit.get(twin.place?);
        let is_described =
            |twin: &Twin| definition(twin).is_some_and(|it| demangled(&it.name) == outermost.name);
        // A line belongs to the last twin that begins before it in the file. The instances of a template share theirs.
        let has_line = |twin: &Twin, path: &str, line: u64| {
            let first_line = |twin: &Twin| {
                let Definition { file, line: first, .. } = definition(twin)?;
                let is_in_file =
                    file.as_ref().is_none_or(|file| path.rsplit('/').next() == Some(file));
                first.filter(|&first| is_in_file && first <= line)
            };
            let last = || self.0.iter().filter_map(first_line).max();
            twin.place.is_some()
                && last().map_or_else(|| is_described(twin), |last| first_line(twin) == Some(last))
        };
        let source = outermost.source.as_ref();
        let fits =
            |twin: &Twin| source.is_some_and(|(path, line)| has_line(twin, path, (*line).into()));
        let is_called = |twin: &Twin| twin.keys.iter().any(|key| Some(&key[..]) == called);
        let twin =
            self.0.iter().max_by_key(|twin| (is_called(twin), fits(twin), is_described(twin)))?;

        let own_line = || {
            let (path, _) = source.filter(|_| inlined.is_empty() && twin.place.is_some())?;
            let mut lines = lines_at(unit, address).into_iter();
            let (_, line) =
                lines.find(|(file, line)| path.ends_with(file) && has_line(twin, file, *line))?;
            Some((path.clone(), line.try_into().ok()?))
        };
        let source = if fits(twin) { source.cloned() } else { own_line() };
        let chosen = Function { source, has_twins: true, ..Function::named(twin.name.clone()) };
        // The instances of a template inline the same calls, unless those are instances too.
        let has_same_calls =
            is_described(twin) || (fits(twin) && inlined.iter().all(|it| !it.name.contains('<')));
        Some(inlined.iter().filter(|_| has_same_calls).cloned().chain([chosen]).collect())
    }

    /// Returns the place among its unit's definitions of the twin that is shown as `name`.
    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.0.iter().find(|twin| twin.name == name)?.place
    }
}

/// Returns the name of the function whose call returns to `return_address`. If the caller is a twin, `place` says which of
/// the unit's definitions it is. Twins make their calls in the same order, but a linker may keep only one twin's addresses.
pub fn callee(in_unit: &[Definition], return_address: u64, place: Option<usize>) -> Option<String> {
    let (kept, index) = in_unit.iter().find_map(|definition| {
        let mut calls = definition.calls.iter();
        Some((definition, calls.position(|call| call.return_address == Some(return_address))?))
    })?;
    let twin = place.and_then(|place| in_unit.get(place));
    let caller = twin.filter(|twin| twin.calls.len() == kept.calls.len()).unwrap_or(kept);
    Some(caller.calls[index].callee.clone()).filter(|name| !name.is_empty())
}
