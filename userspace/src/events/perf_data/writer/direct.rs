//! Writes large chunks directly to the disk, bypassing the page cache.
//!
//! Filling the page cache costs more than making the records, the kernel's writeback costs as much again, and the pages
//! come out of the traced programs' cache. A direct write costs almost no CPU, but waits for the disk. So if the disk
//! falls behind, only some chunks are written directly, and the rest go through the page cache.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

/// A direct write's address, file offset and length must be multiples of this size.
const BLOCK_BYTES: usize = 4096;
/// The smallest chunk that is written directly. Smaller chunks come so seldom that their cost does not matter, and a
/// small file is best left in memory.
const LEAST_BYTES: usize = 512 << 10;
/// Direct writes may take up half of the elapsed time, and may run this far ahead of that allowance.
const BURST: Duration = Duration::from_millis(200);

/// Whole records on their way to the file. They have the same alignment to blocks in memory as they will have in the
/// file.
pub struct Chunk {
    /// The padding that aligns the records, followed by the records.
    pub buffer: Vec<u8>,
    padding_bytes: usize,
}

impl Chunk {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(bytes), padding_bytes: 0 }
    }

    /// Empties the chunk, and aligns it for records that will begin at `offset` in the file.
    pub fn reset(&mut self, offset: u64) {
        self.padding_bytes =
            (offset as usize).wrapping_sub(self.buffer.as_ptr().addr()) % BLOCK_BYTES;
        self.buffer.resize(self.padding_bytes, 0);
    }

    #[inline]
    pub fn records(&self) -> &[u8] {
        &self.buffer[self.padding_bytes..]
    }
}

pub struct DirectWriter {
    /// The earliest time for the next direct write. It is `None` once the file has refused a direct write.
    allowed_from: Option<Instant>,
}

impl DirectWriter {
    pub fn new() -> Self {
        Self { allowed_from: Some(Instant::now()) }
    }

    /// Returns the range of `bytes` that covers whole blocks of the file, or `None` if `bytes` should not be written
    /// directly. `offset` is where `bytes` will begin in the file.
    pub fn choose(&self, bytes: &[u8], offset: u64) -> Option<Range<usize>> {
        let start = (offset.wrapping_neg() % BLOCK_BYTES as u64) as usize;
        let is_worthwhile = bytes.len() >= LEAST_BYTES
            && (bytes.as_ptr().addr() + start).is_multiple_of(BLOCK_BYTES)
            && self.allowed_from? <= Instant::now();
        is_worthwhile.then(|| start..bytes.len() - (bytes.len() - start) % BLOCK_BYTES)
    }

    /// Writes `blocks` directly, and returns how many bytes were written. A failed write counts as zero bytes: the
    /// caller writes the rest in the usual way, and so meets any error itself.
    pub fn write(&mut self, mut file: &File, blocks: &[u8]) -> std::io::Result<usize> {
        let (start, flags) = (Instant::now(), fcntl_getfl(file)?);
        let outcome =
            fcntl_setfl(file, flags | OFlags::DIRECT).ok().and_then(|()| file.write(blocks).ok());
        fcntl_setfl(file, flags)?;
        self.note_write(start..Instant::now());
        self.allowed_from.take_if(|_| outcome.is_none());
        Ok(outcome.unwrap_or(0))
    }

    fn note_write(&mut self, span: Range<Instant>) {
        if let Some(from) = &mut self.allowed_from {
            *from = span.start.checked_sub(BURST).map_or(*from, |oldest| oldest.max(*from))
                + 2 * (span.end - span.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_is_placed_so_that_all_its_whole_blocks_can_be_written_directly() {
        let (writer, mut chunk) = (DirectWriter::new(), Chunk::with_capacity(2 * LEAST_BYTES));
        for (offset, first, end) in [(0, 0, 0), (8, 4088, 8), (3 * 4096 - 24, 24, 4072)] {
            chunk.reset(offset);
            chunk.buffer.extend(vec![1; LEAST_BYTES]);
            assert_eq!(writer.choose(chunk.records(), offset), Some(first..LEAST_BYTES - end));
            assert_eq!(writer.choose(chunk.records(), offset + 8), None);
        }
    }

    #[test]
    fn a_stalled_disk_is_left_to_the_page_cache_for_as_long_again() {
        let (mut writer, second) = (DirectWriter::new(), Duration::from_secs(1));
        let start = Instant::now() + 10 * second;
        writer.note_write(start..start + BURST / 4);
        assert!(writer.allowed_from < Some(start));
        writer.note_write(start + second..start + 4 * second);
        assert_eq!(writer.allowed_from, Some(start + 7 * second - BURST));
    }
}
