//! Finds the function at a kernel or user address, and loads each symbol table on first use.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::elf::Image;
use super::table::SymbolTable;
use crate::binaries::cache::{BuildIdCache, Kind};
use crate::binaries::elf::build_id_in_notes;
use crate::event::Mapping;
use crate::format::build_id::{BuildId, BuildIdEntry};
use crate::format::features::{Features, id};
use crate::format::side_band::{FileId, KERNEL_NAME};
use crate::host::kernel::Kallsyms;
use crate::host::open_regular;
use crate::text::for_json;

type PathAndId = (Box<[u8]>, Option<BuildId>);

pub struct Resolver {
    cache: BuildIdCache,
    build_ids: FxHashMap<Vec<u8>, BuildId>,
    kernel_start: Option<u64>,
    kernel: Option<SymbolTable>,
    images: FxHashMap<PathAndId, Option<Image>>,
    perf_maps: FxHashMap<u32, SymbolTable>,
}

impl Resolver {
    pub fn new(features: &Features, kernel_start: Option<u64>, cache_root: PathBuf) -> Self {
        let build_ids =
            BuildIdEntry::parse_all(features.get(&id::BUILD_ID).map_or(&[], Vec::as_slice));
        let build_ids = build_ids.map(|entry| (entry.path, entry.id)).collect();
        let (cache, (images, perf_maps)) = (BuildIdCache::new(cache_root), Default::default());
        Self { cache, build_ids, kernel_start, kernel: None, images, perf_maps }
    }

    pub fn kernel(&mut self, address: u64) -> String {
        if self.kernel.is_none() {
            self.kernel = Some(self.read_kernel());
        }
        self.kernel
            .as_ref()
            .and_then(|table| table.name_at(address))
            .unwrap_or_else(|| "[kernel]".to_owned())
    }

    /// The function, or failing that the file in brackets.
    pub fn user(&mut self, pid: u32, mapping: Option<&Mapping>, address: u64) -> String {
        let name = match mapping {
            Some(mapping) if !mapping.is_anonymous() => self.in_file(mapping, address),
            _ => self.perf_maps.entry(pid).or_insert_with(|| read_perf_map(pid)).name_at(address),
        };
        let file =
            mapping.and_then(|mapping| mapping.file.path.rsplit(|&byte| byte == b'/').next());
        name.unwrap_or_else(|| {
            format!("[{}]", for_json(file.unwrap_or(b"unknown")).trim_matches(['[', ']']))
        })
    }

    fn in_file(&mut self, mapping: &Mapping, address: u64) -> Option<String> {
        let path = &mapping.file.path;
        let id = if let FileId::Build(id) = mapping.file.id {
            Some(id)
        } else {
            self.build_ids.get(&**path).copied()
        };
        let image = self
            .images
            .entry((path.clone(), id))
            .or_insert_with(|| Image::find(path, id, &self.cache));
        image
            .as_ref()?
            .name_at((address - mapping.span.start).wrapping_add(mapping.span.file_offset))
    }

    fn read_kernel(&self) -> SymbolTable {
        let id = self.build_ids.get(KERNEL_NAME).copied();
        let running_id =
            std::fs::read("/sys/kernel/notes").ok().and_then(|notes| build_id_in_notes(&notes, 4));
        let running = (id.is_some() && id == running_id)
            .then(Kallsyms::read)
            .filter(|running| !running.0.is_empty());
        let cached =
            || std::fs::read_to_string(self.cache.path_of(id?, Kind::Kallsyms)).ok().map(Kallsyms);
        let Some((kallsyms, recorded_start)) = running.or_else(cached).zip(self.kernel_start)
        else {
            return SymbolTable::default();
        };
        // Another boot shifts the kernel by one offset. Its modules' addresses are then unknown.
        let shift = recorded_start.wrapping_sub(kallsyms.layout(&[]).0.start);
        let functions = kallsyms.functions().filter(|symbol| shift == 0 || symbol.module.is_none());
        SymbolTable::new(
            functions.map(|symbol| (symbol.address.wrapping_add(shift), 0, symbol.name.as_bytes())),
        )
    }
}

/// A JIT's list of its functions: a start, a length and a name on each line.
fn read_perf_map(pid: u32) -> SymbolTable {
    let mut text = Vec::new();
    if let Some(mut file) = open_regular(format!("/tmp/perf-{pid}.map").as_ref()) {
        let _ = std::io::Read::read_to_end(&mut file, &mut text);
    }
    SymbolTable::new(text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut words = line.splitn(3, |&byte| byte == b' ');
        let mut hex = || {
            u64::from_str_radix(str::from_utf8(words.next()?).ok()?.trim_start_matches("0x"), 16)
                .ok()
        };
        Some((hex()?, hex()?, words.next()?))
    }))
}
