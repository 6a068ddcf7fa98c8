//! Reads the build id of an ELF file, and adds one to a copy that lacks it. The files are untrusted, so every table's
//! size is bounded before the table is read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader32, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef, U16, U32, U64, bytes_of, bytes_of_slice};
use zerocopy::IntoBytes;

use crate::events::perf_data::build_id::BuildId;

pub const TABLE_ENTRIES_LIMIT: u16 = 4096;
const NOTES_BYTES_LIMIT: u64 = 64 << 10;
const NOTE_TABLES_LIMIT: usize = 16;
const NOTE_SECTION: &[u8] = b".note.gnu.build-id\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildIdStatus {
    NotElf,
    NoBuildId,
    BuildId(BuildId),
}

pub fn inspect<'a>(data: impl ReadRef<'a>) -> BuildIdStatus {
    inspect_as::<FileHeader64<LE>>(data)
        .or_else(|| inspect_as::<FileHeader32<LE>>(data))
        .unwrap_or(BuildIdStatus::NotElf)
}

pub fn has_build_id(file: &File, id: BuildId) -> bool {
    // Old recordings pad every id to 20 bytes.
    matches!(inspect(&ReadCache::new(file)), BuildIdStatus::BuildId(found) if found.padded() == id.padded())
}

/// Whether the file is long enough to hold every section that its headers describe. Segments are not checked, because a
/// debug file's segments describe its binary.
pub fn is_whole(file: &File) -> bool {
    use object::{Object, ObjectSection};
    let (data, bytes) = (ReadCache::new(file), file.metadata().map_or(0, |file| file.len()));
    let is_inside =
        |(offset, size): (u64, u64)| offset.checked_add(size).is_some_and(|end| end <= bytes);
    object::File::parse(&data)
        .is_ok_and(|elf| elf.sections().filter_map(|section| section.file_range()).all(is_inside))
}

fn inspect_as<'a, Elf: FileHeader<Endian = LE>>(data: impl ReadRef<'a>) -> Option<BuildIdStatus> {
    let header = Elf::parse(data).ok()?;
    let is_within_limit = |entries| (1..=TABLE_ENTRIES_LIMIT).contains(&entries);
    let read = |(offset, bytes): (u64, u64), align: u64| {
        let notes = data.read_bytes_at(offset, bytes.min(NOTES_BYTES_LIMIT)).ok()?;
        build_id_in_notes(notes, align)
    };
    let in_segments = || {
        let segments = is_within_limit(header.e_phnum(LE))
            .then(|| header.program_headers(LE, data).ok())??;
        let notes = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_NOTE);
        notes
            .take(NOTE_TABLES_LIMIT)
            .find_map(|segment| read(segment.file_range(LE), segment.p_align(LE).into()))
    };
    // Go's linker leaves the build-id note out of the note segments, so the sections are searched too.
    let in_sections = || {
        let sections = is_within_limit(header.e_shnum(LE))
            .then(|| header.section_headers(LE, data).ok())??;
        let notes = sections.iter().filter(|section| section.sh_type(LE) == elf::SHT_NOTE);
        notes
            .take(NOTE_TABLES_LIMIT)
            .find_map(|section| read(section.file_range(LE)?, section.sh_addralign(LE).into()))
    };
    Some(
        in_segments().or_else(in_sections).map_or(BuildIdStatus::NoBuildId, BuildIdStatus::BuildId),
    )
}

pub fn kernel_build_id() -> Option<BuildId> {
    build_id_in_sysfs("/sys/kernel/notes")
}

pub fn build_id_in_sysfs(path: &str) -> Option<BuildId> {
    build_id_in_notes(&std::fs::read(path).ok()?, 4)
}

fn build_id_in_notes(notes: &[u8], align: u64) -> Option<BuildId> {
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, align, notes).ok()?;
    let mut notes = notes.map_while(Result::ok);
    let note = notes
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
    BuildId::new(note.desc())
}

/// Adds a build id to our copy of a 64-bit file, since perf requires every file in its cache to have one. The note, new
/// section names and a new section table are appended, so nothing moves.
pub fn stamp(copy: &File, id: BuildId) -> io::Result<()> {
    let end = copy.metadata()?.len().next_multiple_of(8);
    let (header, tail) =
        with_build_id_note(&ReadCache::new(copy), end, id).ok_or(io::ErrorKind::Unsupported)?;
    copy.write_all_at(&tail, end)?;
    copy.write_all_at(bytes_of(&header), 0)
}

fn with_build_id_note<'a>(
    data: impl ReadRef<'a>,
    end: u64,
    id: BuildId,
) -> Option<(FileHeader64<LE>, Vec<u8>)> {
    let mut header = *FileHeader64::<LE>::parse(data).ok()?;
    let is_within_limit = (1..=TABLE_ENTRIES_LIMIT).contains(&header.e_shnum(LE));
    let mut sections = is_within_limit.then(|| header.section_headers(LE, data).ok())??.to_vec();
    let names = sections.get_mut(usize::from(header.e_shstrndx(LE)))?;
    let old_names = data.read_bytes_at(names.sh_offset(LE), names.sh_size(LE).min(1 << 20)).ok()?;

    let mut tail = [[4, 20, elf::NT_GNU_BUILD_ID].as_bytes(), b"GNU\0", id.padded()].concat();
    let note_bytes = tail.len() as u64;
    tail.extend([old_names, NOTE_SECTION].concat());
    names.sh_offset.set(LE, end + note_bytes);
    names.sh_size.set(LE, tail.len() as u64 - note_bytes);
    sections.push(SectionHeader64 {
        sh_name: U32::new(LE, old_names.len() as u32),
        sh_type: U32::new(LE, elf::SHT_NOTE),
        sh_offset: U64::new(LE, end),
        sh_size: U64::new(LE, note_bytes),
        sh_addralign: U64::new(LE, 4),
        // The other fields come from the first section header, which is all zeroes.
        ..sections[0]
    });
    tail.resize(tail.len().next_multiple_of(8), 0);
    header.e_shoff.set(LE, end + tail.len() as u64);
    header.e_shnum = U16::new(LE, sections.len() as u16);
    tail.extend(bytes_of_slice(&sections));
    Some((header, tail))
}
