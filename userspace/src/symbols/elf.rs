//! A binary's symbols, from itself and from its separate debug file.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, ReadRef, SymbolKind};

use super::table::{Names, SymbolTable};
use crate::binaries::cache::{BuildIdCache, Kind};
use crate::binaries::elf::{BuildIdStatus, inspect};
use crate::format::build_id::BuildId;
use crate::host::open_regular;

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub struct Image {
    /// Each segment's offset in the file, its length there, and its address.
    segments: Vec<(u64, u64, u64)>,
    symbols: SymbolTable,
}

fn open_matching(paths: impl IntoIterator<Item = PathBuf>, id: Option<BuildId>) -> Option<File> {
    let mut files = paths.into_iter().filter_map(|path| open_regular(&path));
    // Old recordings pad every id to 20 bytes.
    files.find(|file| {
        id.is_none_or(
            |id| matches!(inspect(&ReadCache::new(file)), BuildIdStatus::BuildId(found) if found.padded() == id.padded()),
        )
    })
}

impl Image {
    pub fn find(path: &[u8], id: Option<BuildId>, cache: &BuildIdCache) -> Option<Self> {
        let path = Path::new(OsStr::from_bytes(path));
        let cached = id
            .into_iter()
            .flat_map(|id| [Kind::Elf, Kind::Vdso].map(|kind| cache.path_of(id, kind)));
        let file = open_matching(cached.chain(path.is_absolute().then(|| path.to_owned())), id)?;
        let data = ReadCache::new(&file);
        let binary = object::File::parse(&data).ok()?;
        let mut symbols = SymbolTable::default();
        if let Some(file) =
            id.and_then(|id| open_matching(debug_paths(path, id, &binary, cache), Some(id)))
            && let Ok(debug) = object::File::parse(&ReadCache::new(&file))
        {
            add_functions(&mut symbols, &debug, &file);
        }
        add_functions(&mut symbols, &binary, &file);
        Some(Self {
            segments: binary
                .segments()
                .map(|segment| (segment.file_range().0, segment.file_range().1, segment.address()))
                .collect(),
            symbols,
        })
    }

    pub fn name_at(&self, file_offset: u64) -> Option<String> {
        let holds = |&&(offset, length, _): &&(u64, u64, u64)| {
            file_offset.checked_sub(offset).is_some_and(|into| into < length)
        };
        let &(offset, _, address) = self.segments.iter().find(holds)?;
        self.symbols.name_at(address.wrapping_add(file_offset - offset))
    }
}

fn add_functions<'a>(
    table: &mut SymbolTable,
    parsed: &object::File<'a, impl ReadRef<'a>>,
    file: &File,
) {
    match parsed {
        object::File::Elf32(elf) => add_elf_functions(table, elf, file),
        object::File::Elf64(elf) => add_elf_functions(table, elf, file),
        _ => {}
    }
}

fn add_elf_functions<'a>(
    table: &mut SymbolTable,
    elf: &ElfFile<'a, impl FileHeader, impl ReadRef<'a>>,
    file: &File,
) {
    let lists = [
        (elf.symbols(), elf.elf_symbol_table()),
        (elf.dynamic_symbols(), elf.elf_dynamic_symbol_table()),
    ];
    for (symbols, list) in lists {
        let names = elf.section_by_index(list.string_section()).ok().and_then(|section| {
            let (offset, bytes) = section.file_range()?;
            Names::in_file(file, offset, bytes)
        });
        let functions = symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
            .map(|symbol| {
                (symbol.address(), symbol.size(), symbol.elf_symbol().st_name(elf.endian()))
            });
        if let Some(names) = names {
            table.add(functions, names);
        }
    }
}

/// Where perf and gdb look for a debug file: by build id, and by `.gnu_debuglink`.
fn debug_paths<'a>(
    path: &Path,
    id: BuildId,
    binary: &impl Object<'a>,
    cache: &BuildIdCache,
) -> Vec<PathBuf> {
    let hex = id.to_string();
    let mut paths = vec![
        cache.path_of(id, Kind::Elf).with_file_name("debug"),
        format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into(),
    ];
    if let (Ok(Some((name, _))), Some(folder)) = (binary.gnu_debuglink(), path.parent()) {
        let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        paths.extend(
            [folder.to_owned(), folder.join(".debug"), mirrored]
                .map(|folder| folder.join(OsStr::from_bytes(name))),
        );
    }
    paths
}
