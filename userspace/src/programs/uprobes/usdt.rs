//! Reads the USDT probes that a binary lists in `.note.stapsdt`.

use std::fs::File;

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use crate::events::perf_data::cursor::Cursor;
use crate::programs::binaries::layout::Layout;
use crate::text::for_json;

const NOTES_BYTES_LIMIT: u64 = 16 << 20;
const NT_STAPSDT: u32 = 3;

/// One site of a USDT probe. A probe that was inlined or written twice has several sites.
pub struct UsdtProbe {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// The address of the semaphore, a counter that the program tests before it reaches the site.
    pub semaphore_address: Option<u64>,
    /// The probe's arguments as the assembler wrote them, as in `-4@%eax 8@16(%rbp)`.
    pub arguments: String,
}

pub fn read(file: &File, layout: &Layout) -> Vec<UsdtProbe> {
    let section =
        layout.section(".note.stapsdt").and_then(|section| section.read(file, NOTES_BYTES_LIMIT));
    let section = section.unwrap_or_default();
    let base_address = layout.section(".stapsdt.base").map(|base| base.address);
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &section).into_iter().flatten();
    notes
        .map_while(Result::ok)
        .filter(|note| note.name() == b"stapsdt" && note.n_type(LE) == NT_STAPSDT)
        .filter_map(|note| parse(note.desc(), base_address))
        .collect()
}

fn parse(note: &[u8], base_address: Option<u64>) -> Option<UsdtProbe> {
    let mut note = Cursor::new(note);
    let [address, linked_base, semaphore] = note.read::<[u64; 3]>()?;
    // prelink moves a file's sections without updating its notes, so each address is moved as far as
    // `.stapsdt.base` was.
    let moved = |address: u64| {
        address.wrapping_add(base_address.map_or(0, |base| base.wrapping_sub(linked_base)))
    };
    let mut texts = note.rest().split(|&byte| byte == 0).map(for_json);
    Some(UsdtProbe {
        provider: texts.next()?,
        name: texts.next()?,
        address: moved(address),
        semaphore_address: (semaphore != 0).then(|| moved(semaphore)),
        arguments: texts.next()?,
    })
}
