//! Names the kernel's own code, its modules and its BPF programs.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::function::Function;
use super::kernel_index::{KernelIndex, LoadedCode};
use super::table::{Listed, SymbolTable};
use crate::host::kernel::{Kallsyms, module_name};
use crate::programs::binaries::finder::Finder;
use crate::text::for_json;

pub struct KernelSymbols {
    pub index: KernelIndex,
    /// The symbols from kallsyms: the kernel's own table, and a table for each module by name. The modules' tables are
    /// left out if kallsyms has the kernel at another address than the recording does.
    listed: OnceCell<(SymbolTable, FxHashMap<String, SymbolTable>)>,
    /// The tables from the recorder's copies of modules' symbols, keyed by the module's path.
    copied: FxHashMap<Vec<u8>, Option<SymbolTable>>,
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
            return listed()
                .0
                .find(address)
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
            .or_insert_with(|| finder.module_symbols(name).map(|symbols| table_of(&symbols, 0)));
        let found = match copied {
            Some(copied) => copied.find(offset),
            None => listed()
                .1
                .get(&module)
                .and_then(|table| table.find(address))
                .filter(|found| found.start >= addresses.start),
        };
        found
            .map(|found| Function::named(found.name))
            .ok_or_else(|| (Function::at_offset(module.as_bytes(), offset), Some(&name[..])))
    }

    pub fn has_kallsyms(&self) -> bool {
        self.listed.get().is_some_and(|(own, _)| !own.is_empty())
    }
}

fn read(
    index: &KernelIndex,
    finder: &Finder,
) -> Option<(SymbolTable, FxHashMap<String, SymbolTable>)> {
    let recorded_start = index.start?;
    let kallsyms = finder.kallsyms(index.build_id, recorded_start)?;
    // If kallsyms is from another boot, the whole kernel is shifted by one offset, and the addresses of the modules'
    // symbols are of no use.
    let shift = recorded_start.wrapping_sub(kallsyms.layout(&[]).0.start);
    let mut by_module = FxHashMap::<_, Vec<_>>::default();
    for symbol in kallsyms.functions().filter(|_| shift == 0) {
        if let Some(module) = symbol.module {
            by_module
                .entry(module)
                .or_default()
                .push((Listed::sizeless(symbol.address, u64::MAX), symbol.name.as_bytes()));
        }
    }
    let modules = by_module.into_iter().map(|(name, symbols)| {
        (module_name(name.as_bytes()), SymbolTable::new(symbols.into_iter()))
    });
    Some((table_of(&kallsyms, shift), modules.collect()))
}

/// Builds a table of the symbols that belong to no module, with `shift` added to each address.
fn table_of(kallsyms: &Kallsyms, shift: u64) -> SymbolTable {
    let own = kallsyms.functions().filter(|symbol| symbol.module.is_none());
    SymbolTable::new(own.map(|symbol| {
        let start = symbol.address.wrapping_add(shift);
        let is_sections_end = matches!(symbol.name, "_etext" | "_einittext");
        (
            Listed::sizeless(start, if is_sections_end { start } else { u64::MAX }),
            symbol.name.as_bytes(),
        )
    }))
}
