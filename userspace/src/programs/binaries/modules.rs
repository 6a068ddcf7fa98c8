//! Copies each kernel module's symbols to the cache, by its build id.
//!
//! The cached copy of kallsyms cannot serve for modules. That copy is made once for each kernel, and a module is at
//! another address each time that it is loaded, or is not loaded at all.

use std::fmt::Write as _;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::cache::{BuildIdCache, Kind};
use super::elf::build_id_in_sysfs;
use crate::events::perf_data::build_id::{BuildId, BuildIdEntry};
use crate::host::kernel::{self, Kallsyms, KernelSymbol};

/// Returns the header's build-id entry for a module, or `None` if the module is not loaded. `path` is the module's name
/// as [`kernel::modules`] gives it.
pub fn entry_of(path: &[u8]) -> Option<BuildIdEntry> {
    Some(BuildIdEntry {
        is_user: false,
        path: path.to_vec(),
        id: build_id_of(&kernel::module_name(path))?,
    })
}

fn build_id_of(name: &str) -> Option<BuildId> {
    build_id_in_sysfs(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
}

/// Copies from kallsyms the symbols of each loaded module that the cache lacks. Each address is written as an offset
/// from the module's start.
pub fn copy_symbols(cache: &mut BuildIdCache) -> io::Result<()> {
    let lacking = kernel::modules().into_iter().filter_map(|module| {
        let name = kernel::module_name(&module.name);
        let id = build_id_of(&name).filter(|&id| !cache.claim(id, Kind::ModuleSymbols))?;
        Some((format!("[{name}]"), (id, module.start..module.end, String::new())))
    });
    let mut lacking: FxHashMap<_, _> = lacking.collect();
    if lacking.is_empty() {
        return Ok(());
    }
    for line in Kallsyms::lines() {
        if let Some(KernelSymbol { address, name, module: Some(module) }) =
            KernelSymbol::parse(&line)
            && let Some((_, addresses, text)) = lacking.get_mut(module)
            && addresses.contains(&address)
        {
            let _ = writeln!(text, "{:016x} t {name}", address - addresses.start);
        }
    }
    // A module that was unloaded meanwhile has no symbols, and is left out.
    let mut found = lacking.into_values().filter(|(.., text)| !text.is_empty());
    found.try_for_each(|(id, _, text)| {
        cache
            .add(id, Kind::ModuleSymbols, text.len() as u64, |copy| copy.write_all(text.as_bytes()))
    })
}
