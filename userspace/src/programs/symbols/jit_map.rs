//! Looks up a JIT's functions by address in its perf map. Where two lines name one address, the later wins, because a
//! JIT reuses the memory of code that it has dropped, and the map has no times.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crate::programs::binaries::jit::for_each_line;
use crate::text::for_json;

/// An index of one perf map. Names are read from the file on demand, since a map can reach 100 MB.
pub struct JitMap {
    file: File,
    /// The named address ranges, keyed by their start. No two overlap.
    pieces: BTreeMap<u64, Piece>,
}

#[derive(Clone, Copy)]
struct Piece {
    end: u64,
    name_offset: u64,
    name_bytes: u32,
}

impl JitMap {
    /// Reads the last `limit_bytes` of the perf map, where the newest code is listed.
    pub fn read(mut file: File, limit_bytes: u64) -> Self {
        let skipped = file.metadata().map_or(0, |file| file.len().saturating_sub(limit_bytes));
        let start = file.seek(SeekFrom::Start(skipped)).unwrap_or(0);
        let mut pieces = BTreeMap::new();
        // An error is ignored, because the lines that were read before it are still right.
        let _ = for_each_line(&file, |line| {
            // If the start of the file was skipped, the first line may have lost its beginning.
            if start > 0 && line.is_first {
                return Ok(());
            }
            let (name_offset, name_bytes) = (start + line.name_offset, line.name.len() as u32);
            let end = line.start.saturating_add(line.bytes);
            cover(&mut pieces, line.start, Piece { end, name_offset, name_bytes });
            Ok(())
        });
        Self { file, pieces }
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        let (_, piece) =
            self.pieces.range(..=address).next_back().filter(|(_, piece)| address < piece.end)?;
        let mut name = vec![0; piece.name_bytes as usize];
        self.file.read_exact_at(&mut name, piece.name_offset).ok()?;
        Some(crate::programs::binaries::demangle::demangled(&for_json(&name)))
    }
}

fn cover(pieces: &mut BTreeMap<u64, Piece>, start: u64, new: Piece) {
    if start >= new.end {
        return;
    }
    while let Some((&old_start, &old)) =
        pieces.range(..new.end).next_back().filter(|(_, old)| old.end > start)
    {
        if old.end > new.end {
            pieces.insert(new.end, old);
        }
        match old_start < start {
            true => pieces.insert(old_start, Piece { end: start, ..old }),
            false => pieces.remove(&old_start),
        };
    }
    pieces.insert(start, new);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, proptest};

    use super::*;
    use crate::fuzzing::in_memory;

    fn read(text: &str) -> JitMap {
        JitMap::read(in_memory(text.as_bytes()), 1 << 20)
    }

    #[test]
    fn a_list_is_read_however_it_was_saved() {
        let map =
            read("\u{feff}10 8 first one\r\n\nnot a line\n  0x20\t0x8  second \n30 8\n40 8 last");
        let names =
            [0x17, 0x18, 0x20, 0x30, 0x40].map(|address| map.name_at(address).unwrap_or_default());
        assert_eq!(names, ["first one", "", "second", "", "last"]);
    }

    #[test]
    fn long_lines_and_long_lists_are_read_in_part() {
        let map = read(&format!("10 8 {}\n20 8 after\n", "x".repeat(10_000)));
        assert_eq!([0x10, 0x20].map(|address| map.name_at(address).unwrap().len()), [4091, 5]);
        let map = JitMap::read(in_memory(b"10 8 old\n120 8 cut\n30 8 new\n"), 18);
        assert_eq!(
            [0x10, 0x20, 0x30].map(|address| map.name_at(address)),
            [None, None, Some("new".into())]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_last_line_that_covers_an_address_names_it(
            lines in prop::collection::vec((0..60_u64, 0..20_u64), 0..12),
        ) {
            let text = lines.iter().enumerate().map(|(at, (start, bytes))| format!("{start:x} {bytes:x} f{at}\n"));
            let map = read(&text.collect::<String>());
            for address in 0..80 {
                let last = lines.iter().rposition(|&(start, bytes)| (start..start + bytes).contains(&address));
                assert_eq!(map.name_at(address), last.map(|at| format!("f{at}")));
            }
        }
    }
}
