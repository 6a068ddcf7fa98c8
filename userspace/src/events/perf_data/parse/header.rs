//! Reads a recording's header: its byte order, its events and its features.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::contents::Contents;
use super::damage::Damage;
use super::fields::{Fields, read_attr};
use super::limit;
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::features::id;
use crate::events::perf_data::file_layout::{
    EARLY_FEATURES_MAGIC, FileHeader, MAGIC, PIPE_HEADER_BYTES, Section,
};

/// The magic that perf wrote until Linux 3.3.
const FIRST_MAGIC: &[u8] = b"PERFFILE";
/// The size of the oldest headers, which ended before the feature bits.
const SHORTEST_HEADER_BYTES: u64 = 72;
const SHORTEST_ATTR_BYTES: u64 = 64;
const SECTION_BYTES: u64 = size_of::<Section>() as u64;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{problem} (at offset {offset})")]
    Malformed { offset: u64, problem: String },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

fn malformed(offset: u64, problem: impl Into<String>) -> ReadError {
    ReadError::Malformed { offset, problem: problem.into() }
}

/// Returns whether the recording is big-endian.
pub fn byte_order(start: &[u8]) -> Result<bool, ReadError> {
    let wrappers: [(&[u8], _); 5] = [
        (b"\x1f\x8b", "compressed with gzip; unpack it with gunzip"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it with unzstd"),
        (b"\xfd7zXZ", "compressed with xz; unpack it with unxz"),
        (b"BZh", "compressed with bzip2; unpack it with bunzip2"),
        (b"PK\x03\x04", "a zip archive; unpack it with unzip"),
    ];
    let is_magic = |magic: &[u8]| magic.iter().zip(start).all(|(wanted, found)| wanted == found);
    let is_big_endian = is_magic(&MAGIC.to_be_bytes());
    let problem = if start.is_empty() {
        "it is empty; the recorder may have failed before it began".to_owned()
    } else if is_big_endian || is_magic(&MAGIC.to_le_bytes()) || is_magic(FIRST_MAGIC) {
        return if start.len() < PIPE_HEADER_BYTES as usize {
            Err(truncated_header(start.len() as u64))
        } else {
            Ok(is_big_endian)
        };
    } else if let Some((_, what)) = wrappers.iter().find(|(magic, _)| start.starts_with(magic)) {
        format!("it is {what}")
    } else if start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        "it is text, not a recording; give the perf.data that it was made from".to_owned()
    } else {
        "it is not a perf.data, which begins with PERFILE2".to_owned()
    };
    Err(malformed(0, problem))
}

fn truncated_header(offset: u64) -> ReadError {
    malformed(offset, "it ends inside its header, before any record; copy it again")
}

struct Source<'a> {
    file: &'a File,
    bytes: u64,
    is_big_endian: bool,
}

impl Source<'_> {
    /// Reads a section. Returns `None` if the section does not lie inside the file.
    fn read(&self, section: Section) -> Result<Option<Vec<u8>>, ReadError> {
        if section.offset.checked_add(section.size).is_none_or(|end| end > self.bytes) {
            return Ok(None);
        }
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset)?;
        Ok(Some(bytes))
    }

    fn words<T: FromBytes>(&self, mut bytes: Vec<u8>) -> Vec<T> {
        let count = bytes.len() as u64 / 8;
        Fields::new(&mut bytes, 0, self.is_big_endian).integers(count, 8);
        let mut cursor = Cursor::new(&bytes);
        std::iter::from_fn(|| cursor.read()).collect()
    }
}

/// Reads the header. Also returns the byte range of the records.
pub fn read(file: &File) -> Result<(Contents, Damage, Range<u64>), ReadError> {
    let mut source = Source { file, bytes: file.metadata()?.len(), is_big_endian: false };
    let mut header = FileHeader::new_zeroed();
    let start = source
        .read(Section { offset: 0, size: source.bytes.min(size_of::<FileHeader>() as u64) })?
        .unwrap_or_default();
    source.is_big_endian = byte_order(&start[..start.len().min(16)])?;
    header.as_mut_bytes()[..start.len()].copy_from_slice(&start);
    Fields::new(header.as_mut_bytes(), 0, source.is_big_endian).integers(13, 8);

    let mut contents = Contents { is_big_endian: source.is_big_endian, ..Contents::default() };
    let mut damage = Damage::default();
    match header.size {
        PIPE_HEADER_BYTES => return Ok((contents, damage, PIPE_HEADER_BYTES..source.bytes)),
        SHORTEST_HEADER_BYTES => header.feature_bits = [0; 4],
        104..=4096 => {}
        size => {
            let problem =
                format!("its header claims to be {size} bytes long, not 104; it is damaged");
            return Err(malformed(8, problem));
        }
    }
    if source.bytes < header.size {
        return Err(truncated_header(source.bytes));
    }
    read_events(&source, &header, &mut contents, &mut damage)?;
    if header.data.offset > source.bytes.max(1 << 40) || header.data.offset < header.size {
        let problem =
            format!("its records are said to begin at {}; it is damaged", header.data.offset);
        return Err(malformed(40, problem));
    }

    let data_start = header.data.offset.min(source.bytes);
    let stated_end = header.data.offset.saturating_add(header.data.size);
    let mut data_end = stated_end.min(source.bytes);
    if header.data.size == 0 && !is_feature_table_at(&source, &header, data_start)? {
        damage.is_unfinished = true;
        data_end = source.bytes;
    } else if stated_end > source.bytes
        || !read_features(&source, &header, stated_end, &mut contents, &mut damage)?
    {
        damage.truncated_at = Some(source.bytes);
    }
    if damage != (Damage { foreign_parts: damage.foreign_parts.clone(), ..Damage::default() }) {
        read_early_features(&source, &header, &mut contents, &mut damage)?;
    }
    Ok((contents, damage, data_start..data_end))
}

fn read_events(
    source: &Source,
    header: &FileHeader,
    contents: &mut Contents,
    damage: &mut Damage,
) -> Result<(), ReadError> {
    let entry_bytes = header.attr_entry_bytes;
    if !(SHORTEST_ATTR_BYTES + SECTION_BYTES..=limit::ATTR_BYTES).contains(&entry_bytes) {
        let problem = format!(
            "it claims {entry_bytes} bytes for each event, where the limit is {}; it is damaged",
            limit::ATTR_BYTES
        );
        return Err(malformed(16, problem));
    }
    let count = header.attrs.size / entry_bytes;
    if !(1..=limit::EVENTS).contains(&count) {
        let problem = format!(
            "it claims {count} events, where from 1 to {} can be; it is damaged",
            limit::EVENTS
        );
        return Err(malformed(32, problem));
    }
    let missing = || {
        malformed(
            header.attrs.offset,
            "its list of events lies past its end, and no record can be read without it; copy it again",
        )
    };
    let entries = source.read(header.attrs)?.ok_or_else(missing)?;
    let mut id_count = 0;
    for (index, entry) in (0..).zip(entries.chunks_exact(entry_bytes as usize)) {
        let (attr, ids) = entry.split_at(entry.len() - SECTION_BYTES as usize);
        let ids: Section = source.words(ids.to_vec())[0];
        let offset = header.attrs.offset + index * entry_bytes + attr.len() as u64;
        id_count += ids.size / 8;
        if id_count > limit::IDS {
            let problem = format!(
                "it claims {id_count} event ids, where the limit is {}; it is damaged",
                limit::IDS
            );
            return Err(malformed(offset, problem));
        }
        // simpleperf may leave the ids out of the header, and list them in a record instead.
        let ids = source.words(source.read(ids)?.unwrap_or_default());
        contents.add_event(read_attr(attr, source.is_big_endian), ids, damage);
    }
    Ok(())
}

fn feature_ids(source: &Source, header: &FileHeader) -> Vec<u8> {
    let has = |bits: [u64; 4], id: u8| bits[usize::from(id / 64)] >> (id % 64) & 1 == 1;
    let mut bits = header.feature_bits;
    // The bitmap is an array of C longs, so a 32-bit big-endian writer has the halves of each word swapped.
    if source.is_big_endian && !has(bits, id::HOSTNAME) && has(bits, id::HOSTNAME + 32) {
        bits = bits.map(|word| word.rotate_left(32));
    }
    (0..=u8::MAX).filter(|&id| has(bits, id)).collect()
}

/// Returns whether the feature table begins at `offset`. This distinguishes a finished recording without records from
/// one that was never finished.
fn is_feature_table_at(
    source: &Source,
    header: &FileHeader,
    offset: u64,
) -> Result<bool, ReadError> {
    let table_bytes = feature_ids(source, header).len() as u64 * SECTION_BYTES;
    let first = source
        .read(Section { offset, size: SECTION_BYTES })?
        .map(|bytes| source.words::<Section>(bytes)[0]);
    Ok(table_bytes > 0
        && first.is_some_and(|first| (offset + table_bytes..=source.bytes).contains(&first.offset)))
}

/// Reads the features whose table is at `offset`. Returns whether every feature section lies inside the file.
fn read_features(
    source: &Source,
    header: &FileHeader,
    offset: u64,
    contents: &mut Contents,
    damage: &mut Damage,
) -> Result<bool, ReadError> {
    let ids = feature_ids(source, header);
    let Some(table) = source.read(Section { offset, size: ids.len() as u64 * SECTION_BYTES })?
    else {
        return Ok(false);
    };
    let (mut is_whole, mut budget) = (true, limit::FEATURE_BYTES);
    for (id, section) in ids.into_iter().zip(source.words::<Section>(table)) {
        if section.offset.saturating_add(section.size) > source.bytes {
            is_whole = false;
        } else if id > id::LAST_OF_PERF_6_1 || section.size > budget {
            damage.note_foreign(format!("header feature {id}"));
        } else if let Some(body) = source.read(section)? {
            budget -= section.size;
            contents.add_feature(id, body, damage);
        }
    }
    Ok(is_whole)
}

/// Reads missing features from the copy that perfweave writes before the records.
fn read_early_features(
    source: &Source,
    header: &FileHeader,
    contents: &mut Contents,
    damage: &mut Damage,
) -> Result<(), ReadError> {
    let offset = header.attrs.offset + header.attrs.size;
    let size =
        header.data.offset.min(source.bytes).saturating_sub(offset).min(limit::FEATURE_BYTES);
    let bytes = source.read(Section { offset, size })?.unwrap_or_default();
    let mut sections = Cursor::new(bytes.strip_prefix(EARLY_FEATURES_MAGIC).unwrap_or_default());
    while let Some([id, length]) = sections.read::<[u64; 2]>()
        && let Some(padded) = sections.words(length.div_ceil(8))
    {
        if !contents.features.contains_key(&(id as u8)) {
            contents.add_feature(id as u8, padded[..length as usize].to_vec(), damage);
        }
    }
    Ok(())
}
