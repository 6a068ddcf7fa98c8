//! Names the kernel's own code, its modules and its BPF programs.

use std::cell::OnceCell;
use std::fs::File;

use rustc_hash::FxHashMap;

use super::function::Function;
use super::kernel_index::{KernelIndex, LoadedCode};
use super::table::{Listed, SymbolTable};
use crate::host::kernel::{ANCHORS, HIDDEN_START, Kallsyms, KernelSymbol, module_name};
use crate::programs::binaries::finder::Finder;
use crate::text::for_json;

pub struct KernelSymbols {
    pub index: KernelIndex,
    listed: OnceCell<Listing>,
    /// The tables from the recorder's copies of modules' symbols, keyed by the module's path.
    copied: FxHashMap<Vec<u8>, Option<SymbolTable>>,
}

/// The symbols of a file in the format of kallsyms.
#[derive(Default)]
struct Listing {
    /// The symbols that belong to no module.
    own: SymbolTable,
    /// The table of each module, by the module's name.
    modules: FxHashMap<String, SymbolTable>,
    /// The kernel's start in the file.
    start: u64,
}

impl KernelSymbols {
    pub fn new(index: KernelIndex) -> Self {
        Self { index, listed: OnceCell::new(), copied: FxHashMap::default() }
    }

    /// Names the function at `address`. `loaded` is the position in `KernelIndex::loaded` of the module or BPF program
    /// that was there. If the code has no name, the error holds a placeholder to show, and the path of the module, if
    /// any, whose symbols were not found.
    pub fn resolve(
        &mut self,
        address: u64,
        loaded: Option<usize>,
        finder: &Finder,
    ) -> Result<Function, (Function, Option<&[u8]>)> {
        let listed = || self.listed.get_or_init(|| read(&self.index, finder).unwrap_or_default());
        let Some(LoadedCode { addresses, name, is_module, .. }) =
            loaded.map(|at| &self.index.loaded[at])
        else {
            let offset = self.index.start.and_then(|start| address.checked_sub(start));
            let unnamed = || Function::at_offset(b"kernel", offset.unwrap_or(address));
            // If kallsyms is from another boot, the whole kernel is shifted by one offset.
            let Listing { own, start, .. } = listed();
            return own
                .find(address.wrapping_sub(self.index.start.unwrap_or(0)).wrapping_add(*start))
                .map(|found| Function::named(found.name))
                .ok_or_else(|| (unnamed(), None));
        };
        if !is_module {
            return Ok(Function::named(for_json(name)));
        }
        let (module, offset) = (module_name(name), address - addresses.start);
        let copied = self
            .copied
            .entry(name.clone())
            .or_insert_with(|| finder.module_symbols(name).map(|file| Listing::read(file).own));
        let found = match copied {
            Some(copied) => copied.find(offset),
            None => listed()
                .modules
                .get(&module)
                .and_then(|table| table.find(address))
                .filter(|found| found.start >= addresses.start),
        };
        found
            .map(|found| Function::named(found.name))
            .ok_or_else(|| (Function::at_offset(module.as_bytes(), offset), Some(&name[..])))
    }

    pub fn has_kallsyms(&self) -> bool {
        self.listed.get().is_some_and(|listing| !listing.own.is_empty())
    }
}

fn read(index: &KernelIndex, finder: &Finder) -> Option<Listing> {
    let recorded_start = index.start?;
    let mut listing = Listing::read(finder.kallsyms(index.build_id, recorded_start)?);
    // The addresses of the modules' symbols are of no use if kallsyms is from another boot.
    if listing.start != recorded_start {
        listing.modules.clear();
    }
    Some(listing)
}

impl Listing {
    /// Reads a line at a time, since the text would take as much memory again as the tables.
    fn read(file: File) -> Self {
        let (mut by_module, mut anchors) =
            (FxHashMap::<_, Vec<_>>::default(), ANCHORS.map(|_| None));
        let own = SymbolTable::new(Kallsyms::lines_of(file).filter_map(|line| {
            let KernelSymbol { address, name, module } = KernelSymbol::parse(&line)?;
            let is_sections_end = matches!(name, "_etext" | "_einittext");
            let listed =
                Listed::sizeless(address, if is_sections_end { address } else { u64::MAX });
            if let Some(module) = module {
                by_module.entry(module.to_owned()).or_default().push((listed, name.to_owned()));
                return None;
            }
            if let Some(place) = ANCHORS.iter().position(|&anchor| anchor == name) {
                anchors[place].get_or_insert(address);
            }
            Some((listed, name.to_owned()))
        }));
        let modules = by_module.into_iter().map(|(name, symbols)| {
            (module_name(name.as_bytes()), SymbolTable::new(symbols.into_iter()))
        });
        Self {
            own,
            modules: modules.collect(),
            start: anchors.into_iter().flatten().next().unwrap_or(HIDDEN_START),
        }
    }
}
