//! Reads a section of debug information, which may be compressed. Only the section's own bytes and the file's section
//! headers are read.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{CompressionHeader, FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

/// A section that claims to be compressed more than this is not believed. Real sections shrink to a fifth or so.
const COMPRESSION_RATIO_LIMIT: u64 = 100;
/// The older form of compression renames `.debug_x` to `.zdebug_x`, which begins with this and then its unpacked size.
const OLDER_MAGIC: &[u8; 4] = b"ZLIB";

pub struct DebugSection<'a> {
    file: &'a File,
    file_offset: u64,
    stored_bytes: u64,
    /// One of ELF's `ELFCOMPRESS_*` constants, or `None` if the section is not compressed.
    compression: Option<u32>,
    /// The size once it is unpacked.
    pub bytes: u64,
}

impl<'a> DebugSection<'a> {
    pub fn find(file: &'a File, name: &str) -> Option<Self> {
        Self::find_as::<FileHeader64<LE>>(file, name)
            .or_else(|| Self::find_as::<FileHeader32<LE>>(file, name))
    }

    fn find_as<Elf: FileHeader<Endian = LE>>(file: &'a File, name: &str) -> Option<Self> {
        let data = &ReadCache::new(file);
        // With a count of zero, the number of sections is elsewhere, and has no bound.
        let header = Elf::parse(data).ok().filter(|header| header.e_shnum(LE) > 0)?;
        let sections = header.sections(LE, data).ok()?;
        // In a `.dwo` file gcc gives each type a section of the same name, before the one that has the functions.
        let named = |name: &str| {
            sections
                .iter()
                .rfind(|section| sections.section_name(LE, section) == Ok(name.as_bytes()))
        };
        let (section, compression, bytes, header_bytes) = match named(name) {
            Some(section) => match section.compression(LE, data).ok()? {
                Some((header, ..)) => {
                    let bytes = header.ch_size(LE).into();
                    (section, Some(header.ch_type(LE)), bytes, size_of_val(header) as u64)
                }
                None => (section, None, section.sh_size(LE).into(), 0),
            },
            None => {
                let section = named(&format!(".z{}", name.strip_prefix('.')?))?;
                let header = data.read_bytes_at(section.file_range(LE)?.0, 12).ok()?;
                let bytes = u64::from_be_bytes(header.strip_prefix(OLDER_MAGIC)?.try_into().ok()?);
                (section, Some(elf::ELFCOMPRESS_ZLIB), bytes, 12)
            }
        };
        let (start, whole_bytes) = section.file_range(LE)?;
        let stored_bytes = whole_bytes.checked_sub(header_bytes)?;
        let is_plausible = start.checked_add(whole_bytes)? <= data.len().ok()?
            && bytes / COMPRESSION_RATIO_LIMIT <= stored_bytes.max(1 << 16);
        let file_offset = start + header_bytes;
        is_plausible.then_some(Self { file, file_offset, stored_bytes, compression, bytes })
    }

    /// Returns the unpacked contents, or `None` if they are damaged or longer than `limit_bytes`.
    pub fn read(&self, limit_bytes: u64) -> Option<Vec<u8>> {
        let mut file = self.file;
        file.seek(SeekFrom::Start(self.file_offset)).ok()?;
        let stored = file.take(self.stored_bytes);
        let mut unpacked: Box<dyn Read> = match self.compression {
            None => Box::new(stored),
            Some(elf::ELFCOMPRESS_ZLIB) => Box::new(flate2::read::ZlibDecoder::new(stored)),
            Some(elf::ELFCOMPRESS_ZSTD) => Box::new(zstd::Decoder::new(stored).ok()?),
            Some(_) => return None,
        };
        let mut contents = (self.bytes <= limit_bytes).then(|| vec![0; self.bytes as usize])?;
        unpacked.read_exact(&mut contents).ok().map(|()| contents)
    }
}
