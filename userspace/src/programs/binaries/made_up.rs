//! A binary that has names and lines but no code. It stands for the functions of a language's runtime, so that perf and
//! every other reader can name them as they name native code.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian, constants};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use zerocopy::IntoBytes;

use crate::events::perf_data::build_id::{BuildId, BuildIdEntry};

/// How many addresses each function has.
const FUNCTION_BYTES: u64 = 4096;
/// Each line has two addresses and is known by the second, since readers look a caller up at the address before its own.
const LINE_BYTES: u64 = 2;
const TEXT_START: u64 = FUNCTION_BYTES;
pub const IMAGE_BYTES: u64 = TEXT_START + MadeUpBinary::FUNCTIONS_LIMIT as u64 * FUNCTION_BYTES;

pub struct MadeUpBinary {
    pub entry: BuildIdEntry,
    contents: Mutex<Contents>,
}

#[derive(Clone, Default)]
struct Contents {
    functions: Vec<Function>,
    /// Counts the changes.
    version: u64,
}

#[derive(Clone)]
struct Function {
    name: String,
    file: String,
    /// The lines, in the order of their addresses. The first is zero, which stands for an unknown line.
    lines: Vec<u32>,
}

fn start_of(place: usize) -> u64 {
    TEXT_START + place as u64 * FUNCTION_BYTES
}

impl MadeUpBinary {
    pub const FUNCTIONS_LIMIT: usize = 1 << 18;

    pub fn new(id: BuildId, path: &[u8]) -> Self {
        Self {
            entry: BuildIdEntry { is_user: true, path: path.to_vec(), id },
            contents: Mutex::default(),
        }
    }

    /// Returns the new function's place. Neither text may have a NUL.
    pub fn add_function(&self, name: &str, file: &str) -> usize {
        let functions = &mut self.contents().functions;
        functions.push(Function { name: name.to_owned(), file: file.to_owned(), lines: vec![0] });
        functions.len() - 1
    }

    /// Returns the offset in the binary that stands for a line of the function at `place`. A function that has no room for
    /// another line gives the offset of an unknown line.
    pub fn add_line(&self, place: usize, line: u32) -> u64 {
        let mut contents = self.contents();
        contents.version += 1;
        let lines = &mut contents.functions[place].lines;
        let has_room = line != 0 && (lines.len() as u64) < FUNCTION_BYTES / LINE_BYTES;
        lines.extend(has_room.then_some(line));
        let slot = if has_room { lines.len() as u64 - 1 } else { 0 };
        start_of(place) + slot * LINE_BYTES + 1
    }

    /// Returns a number that changes whenever the binary does.
    pub fn version(&self) -> u64 {
        self.contents().version
    }

    /// Returns the binary as it is now. Its addresses are also its offsets.
    pub fn to_elf(&self) -> Option<Vec<u8>> {
        // The functions are copied, so that the thread that adds them does not wait for the writing.
        let functions = self.contents().functions.clone();
        write_elf(&functions, self.entry.id, &debug_sections(&functions)?).ok()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns the name and the bytes of each DWARF section.
fn debug_sections(functions: &[Function]) -> Option<Vec<(&'static str, Vec<u8>)>> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let text = |text: &str| LineString::String(text.into());
    let mut lines =
        LineProgram::new(encoding, LineEncoding::default(), text("."), None, text("."), None);
    let mut dwarf = DwarfUnit::new(encoding);
    let root = dwarf.unit.root();
    let mut cover = |name: Option<&str>, start, bytes| {
        let id = name.map_or(root, |_| dwarf.unit.add(root, constants::DW_TAG_subprogram));
        let entry = dwarf.unit.get_mut(id);
        name.inspect(|&name| entry.set(constants::DW_AT_name, AttributeValue::String(name.into())));
        entry.set(constants::DW_AT_low_pc, AttributeValue::Address(Address::Constant(start)));
        entry.set(constants::DW_AT_high_pc, AttributeValue::Udata(bytes));
    };
    cover(None, TEXT_START, start_of(functions.len()) - TEXT_START);
    for (place, function) in functions.iter().enumerate().filter(|(_, it)| !it.file.is_empty()) {
        cover(Some(&function.name), start_of(place), FUNCTION_BYTES);
        let file = lines.add_file(text(&function.file), lines.default_directory(), None);
        lines.begin_sequence(Some(Address::Constant(start_of(place))));
        for (slot, &line) in (0..).zip(&function.lines) {
            let row = lines.row();
            (row.address_offset, row.file, row.line) = (slot * LINE_BYTES, file, line.into());
            lines.generate_row();
        }
        lines.end_sequence(FUNCTION_BYTES);
    }
    dwarf.unit.line_program = lines;
    let (mut sections, mut all) = (Sections::new(EndianVec::new(LittleEndian)), Vec::new());
    dwarf.write(&mut sections).ok()?;
    let Ok(()) = sections.for_each_mut(|id, bytes| {
        all.push((id.name(), bytes.take()));
        Ok::<_, std::convert::Infallible>(())
    });
    all.retain(|(_, bytes)| !bytes.is_empty());
    Some(all)
}

fn write_elf(
    functions: &[Function],
    id: BuildId,
    debug: &[(&'static str, Vec<u8>)],
) -> object::write::Result<Vec<u8>> {
    let note = [[4, 20, elf::NT_GNU_BUILD_ID].as_bytes(), b"GNU\0", id.padded()].concat();
    let debug = debug.iter().map(|(name, bytes)| (*name, elf::SHT_PROGBITS, &bytes[..]));
    let stored =
        Vec::from_iter([(".note.gnu.build-id", elf::SHT_NOTE, &note[..])].into_iter().chain(debug));
    let mut bytes = Vec::new();
    let mut out = Writer::new(Endianness::Little, true, &mut bytes);

    // The writer first has every part reserved, and then written, in the same order.
    out.reserve_file_header();
    out.reserve_program_headers(1);
    let (text_name, text_index) = (out.add_section_name(b".text"), out.reserve_section_index());
    let empty = SectionHeader {
        name: None,
        sh_type: 0,
        sh_flags: 0,
        sh_addr: 0,
        sh_offset: 0,
        sh_size: 0,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 4,
        sh_entsize: 0,
    };
    let mut headers = vec![SectionHeader {
        name: Some(text_name),
        sh_type: elf::SHT_NOBITS,
        sh_flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
        sh_addr: TEXT_START,
        sh_offset: TEXT_START,
        sh_size: start_of(functions.len()) - TEXT_START,
        ..empty
    }];
    for &(name, sh_type, contents) in &stored {
        out.reserve_section_index();
        let (name, sh_offset) =
            (Some(out.add_section_name(name.as_bytes())), out.reserve(contents.len(), 4) as u64);
        headers.push(SectionHeader {
            name,
            sh_type,
            sh_offset,
            sh_size: contents.len() as u64,
            ..empty
        });
    }
    let names = Vec::from_iter(functions.iter().map(|function| {
        out.reserve_symbol_index(Some(text_index));
        out.add_string(function.name.as_bytes())
    }));
    out.reserve_symtab_section_index();
    out.reserve_symtab();
    out.reserve_strtab_section_index();
    out.reserve_strtab();
    out.reserve_shstrtab_section_index();
    out.reserve_shstrtab();
    out.reserve_section_headers();

    let e_machine = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
    out.write_file_header(&FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine,
        e_entry: 0,
        e_flags: 0,
    })?;
    out.write_align_program_headers();
    out.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: 0,
        p_vaddr: 0,
        p_paddr: 0,
        p_filesz: IMAGE_BYTES,
        p_memsz: IMAGE_BYTES,
        p_align: FUNCTION_BYTES,
    });
    for (.., contents) in stored {
        out.write_align(4);
        out.write(contents);
    }
    out.write_null_symbol();
    for (place, name) in names.into_iter().enumerate() {
        out.write_symbol(&Sym {
            name: Some(name),
            section: Some(text_index),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: 0,
            st_value: start_of(place),
            st_size: FUNCTION_BYTES,
        });
    }
    out.write_strtab();
    out.write_shstrtab();
    out.write_null_section_header();
    headers.iter().for_each(|header| out.write_section_header(header));
    out.write_symtab_section_header(1);
    out.write_strtab_section_header();
    out.write_shstrtab_section_header();
    Ok(bytes)
}
