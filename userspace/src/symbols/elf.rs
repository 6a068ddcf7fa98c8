//! A binary's symbols, from itself and from its separate debug file.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

use super::open_regular;
use super::table::SymbolTable;
use crate::binaries::cache::{BuildIdCache, Kind};
use crate::binaries::elf::{Found, inspect};
use crate::format::build_id::BuildId;

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub struct Image {
    /// Each segment's offset in the file, its length there, and its address.
    segments: Vec<(u64, u64, u64)>,
    symbols: SymbolTable,
}

fn open_matching(
    paths: impl IntoIterator<Item = PathBuf>,
    id: Option<BuildId>,
) -> Option<ReadCache<File>> {
    let mut files = paths.into_iter().filter_map(|path| Some(ReadCache::new(open_regular(&path)?)));
    // Old recordings pad every id to 20 bytes.
    files.find(|file| {
        id.is_none_or(
            |id| matches!(inspect(file), Found::BuildId(found) if found.padded() == id.padded()),
        )
    })
}

impl Image {
    pub fn find(path: &[u8], id: Option<BuildId>, cache: &BuildIdCache) -> Option<Self> {
        let path = Path::new(OsStr::from_bytes(path));
        let cached = id
            .into_iter()
            .flat_map(|id| [Kind::Elf, Kind::Vdso].map(|kind| cache.path_of(id, kind)));
        let data = open_matching(cached.chain(path.is_absolute().then(|| path.to_owned())), id)?;
        let binary = object::File::parse(&data).ok()?;
        let debug_data =
            id.and_then(|id| open_matching(debug_paths(path, id, &binary, cache), Some(id)));
        let debug = debug_data.as_ref().and_then(|data| object::File::parse(data).ok());

        let symbols = debug
            .iter()
            .chain([&binary])
            .flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
        let functions =
            symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
        Some(Self {
            segments: binary
                .segments()
                .map(|segment| (segment.file_range().0, segment.file_range().1, segment.address()))
                .collect(),
            symbols: SymbolTable::new(functions.filter_map(|symbol| {
                Some((symbol.address(), symbol.size(), symbol.name_bytes().ok()?))
            })),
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

/// Where perf and gdb look: by build id, and by the name that the binary links to.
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
