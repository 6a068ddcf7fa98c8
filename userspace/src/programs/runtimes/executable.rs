//! A binary that may be a runtime's: its symbols, and its contents as they are before it runs.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};

use super::memory::Memory;
use crate::programs::binaries::layout::Layout;
use crate::programs::binaries::symbol_table::SymbolTable;
use crate::programs::unwind::registers::Processor;

/// The names of a binary's exported symbols are not searched if they take more than this.
const EXPORTED_NAMES_BYTES_LIMIT: u64 = 16 << 20;

pub struct Executable<'a> {
    pub file: &'a File,
    pub layout: Layout,
    pub processor: Processor,
    exported_names: OnceCell<Vec<u8>>,
}

impl<'a> Executable<'a> {
    /// Returns `None` unless the file is ELF for one of the two 64-bit processors.
    pub fn new(file: &'a File) -> Option<Self> {
        let layout = Layout::read(file)?;
        let processor = match layout.machine {
            elf::EM_X86_64 => Processor::X86_64,
            elf::EM_AARCH64 => Processor::Arm64,
            _ => return None,
        };
        Some(Self { file, layout, processor, exported_names: OnceCell::new() })
    }

    /// Returns the addresses of the symbol `name`, if the binary defines and exports it. This is quick for a binary that
    /// does not, so each runtime can ask it of every binary.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        let names = self.exported_names.get_or_init(|| {
            let section = self.layout.section(".dynstr");
            section
                .and_then(|names| names.read(self.file, EXPORTED_NAMES_BYTES_LIMIT))
                .unwrap_or_default()
        });
        memchr::memmem::find(names, format!("{name}\0").as_bytes())?;
        let table = SymbolTable::exported(&self.layout, self.file)?;
        let is_named = |symbol: &&elf::Sym64<LE>| {
            let rest = names.get(symbol.st_name(LE) as usize..).unwrap_or_default();
            rest.strip_prefix(name.as_bytes()).is_some_and(|end| end.first() == Some(&0))
        };
        let symbol = table.symbols().iter().filter(is_named).find(|it| !it.is_undefined(LE))?;
        Some(symbol.st_value(LE)..symbol.st_value(LE).checked_add(symbol.st_size(LE))?)
    }

    /// Returns the contents, by the linker's addresses. Pointers have not been relocated.
    pub fn contents(&self) -> &dyn Memory {
        self
    }
}

impl Memory for Executable<'_> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.file.read_exact_at(buffer, self.layout.file_offset_of(address)?).ok()
    }
}
