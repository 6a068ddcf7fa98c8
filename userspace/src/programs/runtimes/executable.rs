//! A binary that may be a runtime's: its symbols, and its contents as they are before it runs.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};

use super::memory::Memory;
use crate::programs::binaries::layout::Layout;
use crate::programs::binaries::symbol_table::SymbolTable;
use crate::programs::unwind::eh_frame::EhFrame;
use crate::programs::unwind::registers::Processor;

/// A binary's exported names, or its unwind table, are not read if they take more than this.
const TABLE_BYTES_LIMIT: u64 = 16 << 20;
const FUNCTION_BYTES_LIMIT: u64 = 1 << 20;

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
            section.and_then(|names| names.read(self.file, TABLE_BYTES_LIMIT)).unwrap_or_default()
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

    /// Returns the code of the exported function `name`: its symbol's addresses, and those of any cold part that the
    /// compiler has moved out of it. A stripped binary has no symbol for that part, but the function's conditional jumps
    /// lead there. On arm64 they could not reach it, and compilers do not split functions.
    pub fn function_parts(&self, name: &str) -> Option<Vec<Range<u64>>> {
        let main =
            self.exported(name).filter(|main| main.end - main.start <= FUNCTION_BYTES_LIMIT)?;
        let mut parts = vec![main.clone()];
        if self.processor == Processor::X86_64
            && let Some(entries) = EhFrame::read(self.file, &self.layout, TABLE_BYTES_LIMIT)
        {
            let code = self.contents().bytes(main.start, (main.end - main.start) as usize)?;
            let instructions = Decoder::with_ip(64, &code, main.start, DecoderOptions::NONE);
            for target in instructions
                .into_iter()
                .filter(Instruction::is_jcc_near)
                .map(|jump| jump.near_branch64())
            {
                if !parts.iter().any(|part| part.contains(&target))
                    && let Ok(entry) = entries.entry_at(target)
                    // A jump to the start of another function may be a tail call.
                    && entry.initial_address() != target
                {
                    parts.push(entry.initial_address()..entry.end_address());
                }
            }
        }
        Some(parts)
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
