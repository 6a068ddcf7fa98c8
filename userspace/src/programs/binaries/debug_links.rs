//! The links that lead from a binary to the other files that have its debug information. A link says where its file may
//! be, and how to tell that a file is the right one.
//!
//! | From | By | To |
//! |---|---|---|
//! | A binary | Its build id, or `.gnu_debuglink` | Its separate debug file |
//! | DWARF | `.gnu_debugaltlink`, or `.debug_sup` | The file to which dwz has moved what several files share |
//! | A unit of split DWARF | The unit's id and name | The binary's `.dwp` package, or the unit's `.dwo` file |

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};
use object::ReadCache;

use super::debug_section::DebugSection;
use super::elf::{BuildIdStatus, has_build_id, inspect};
use super::locate::reopen;
use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::cursor::{Cursor, until_nul};
use crate::host::open_regular;
use crate::host::sys::descriptor_path;

const DEBUG_ROOT: &str = "/usr/lib/debug";
const LINK_BYTES_LIMIT: u64 = 8 << 10;

pub struct Link<'a> {
    /// The id under which the system, the caches and debuginfod keep the file.
    pub id: Option<BuildId>,
    /// Names the file in messages, and in an archive if there is no id.
    pub name: Vec<u8>,
    /// The places that the link itself gives, which are as untrusted as the file that has the link.
    pub paths: Vec<PathBuf>,
    pub is_right: Box<dyn Fn(&File) -> bool + 'a>,
}

/// A file that has DWARF, and the binary that the DWARF describes.
#[derive(Clone, Default)]
pub struct Origin {
    binary_path: PathBuf,
    binary_id: Option<BuildId>,
    /// The path of the file that has the DWARF, with symbolic links resolved.
    real_path: PathBuf,
}

impl Origin {
    pub fn new(binary_path: &[u8], binary_id: Option<BuildId>, dwarf: &File) -> Self {
        let real_path = std::fs::read_link(descriptor_path(dwarf)).unwrap_or_default();
        Self { binary_path: as_path(binary_path).into(), binary_id, real_path }
    }

    /// Returns what `path` may stand for. The binary's folder counts too, since the DWARF may be read from a copy.
    fn resolve(&self, path: &Path) -> Vec<PathBuf> {
        let folders = [&self.real_path, &self.binary_path].into_iter().flat_map(|of| of.parent());
        let mut paths: Vec<_> = folders.map(|folder| folder.join(path)).collect();
        paths.dedup();
        paths
    }
}

impl<'a> Link<'a> {
    /// Returns the link to the separate debug file of the binary at `path`. A file that lacks the binary's build id has
    /// to be read whole, so it is refused if it is longer than `checksum_bytes_limit`.
    pub fn to_debug_file(path: &[u8], binary: &File, checksum_bytes_limit: u64) -> Self {
        let id = match inspect(&ReadCache::new(binary)) {
            BuildIdStatus::BuildId(id) => Some(id),
            _ => None,
        };
        let section = link_in(binary, ".gnu_debuglink").unwrap_or_default();
        let crc = section.last_chunk().copied().map(u32::from_le_bytes);
        let paths = places_of_debug_file(as_path(path), as_path(until_nul(&section)));
        // A matching CRC is enough, because a binary without a build id is given one in the cache, and its debug
        // file lacks that id.
        let is_right = move |file: &File| {
            id.is_some_and(|id| has_build_id(file, id))
                || (crc.is_some() && crc_of(file, checksum_bytes_limit) == crc)
        };
        Self {
            id,
            name: path.into(),
            paths: paths.unwrap_or_default(),
            is_right: Box::new(is_right),
        }
    }

    /// Returns the link to the file that has the parts which `dwarf` shares with other files, if there are any.
    pub fn to_shared_file(dwarf: &File, origin: &Origin) -> Option<Self> {
        let by_gnu = || {
            let section = link_in(dwarf, ".gnu_debugaltlink")?;
            let name = until_nul(&section);
            Some((name.to_vec(), BuildId::new(section.get(name.len() + 1..)?)))
        };
        let (name, id) = by_gnu().or_else(|| supplement_in(dwarf, false))?;
        let is_right = move |file: &File| {
            id.is_some_and(|id| has_build_id(file, id))
                || supplement_in(file, true).is_some_and(|(_, checksum)| checksum == id)
        };
        Some(Self { id, paths: origin.resolve(as_path(&name)), name, is_right: Box::new(is_right) })
    }

    /// Returns the link to the `.dwp` package, which is named after the binary or after its debug file.
    pub fn to_package(origin: &Origin, is_right: impl Fn(&File) -> bool + 'a) -> Self {
        let Origin { binary_path, binary_id, real_path } = origin;
        let named_after =
            [binary_path, real_path, &real_path.with_extension(""), &mirrored(binary_path)];
        let paths = named_after.map(|path| path.with_added_extension("dwp")).into();
        let id = binary_id.map(|id| id.to_string()).unwrap_or_default();
        let name = [binary_path.as_os_str().as_bytes(), b".dwp ", id.as_bytes()].concat();
        Self { id: None, name, paths, is_right: Box::new(is_right) }
    }

    /// Returns the link to the `.dwo` file that the compiler, run in `folder`, wrote at `path` for one unit. The file may
    /// since have been moved along with the binary.
    pub fn to_split_unit(
        origin: &Origin,
        (unit_id, folder, path): (u64, &[u8], &[u8]),
        is_right: impl Fn(&File) -> bool + 'a,
    ) -> Self {
        let (folder, path) = (as_path(folder), as_path(path));
        let forms = [&folder.join(path), path, Path::new(path.file_name().unwrap_or_default())];
        let paths = forms.iter().flat_map(|path| origin.resolve(path)).collect();
        let name = format!("{unit_id:016x}.dwo").into();
        Self { id: None, name, paths, is_right: Box::new(is_right) }
    }

    /// Opens the file among the system's debug files, or else at one of the link's own paths.
    pub fn open(&self) -> Option<File> {
        let paths = self.id.map(system_debug_path).into_iter().chain(self.paths.iter().cloned());
        let paths = paths.filter(|path| path.is_absolute());
        paths.filter_map(|path| open_regular(&path)).find(&self.is_right)
    }
}

/// Returns the places where gdb looks for the file that a `.gnu_debuglink` names.
fn places_of_debug_file(binary: &Path, name: &Path) -> Option<Vec<PathBuf>> {
    let (folder, name) = (binary.parent()?, name.file_name()?);
    // A package may install in /lib, which is a link to the /usr/lib that the kernel reports.
    let unmerged = folder.strip_prefix("/usr").ok().map(mirrored);
    let folders = [folder.to_owned(), folder.join(".debug"), mirrored(folder)].into_iter();
    let paths = folders.chain(unmerged).map(|folder| folder.join(name));
    // The debug file may have the same name as the binary, which has the right build id too.
    Some(paths.filter(|path| path != binary).collect())
}

/// Reads `.debug_sup` if it says that `file` is a supplement, or else that it has one, as `is_supplement` asks. Returns the
/// supplement's path and its checksum.
fn supplement_in(file: &File, is_supplement: bool) -> Option<(Vec<u8>, Option<BuildId>)> {
    let section = link_in(file, ".debug_sup")?;
    let mut fields = Cursor::new(&section);
    let [_version, _, flag] = fields.read::<[u8; 3]>()?;
    let mut fields = EndianSlice::new(fields.rest(), LittleEndian);
    let (path, bytes) = (fields.read_null_terminated_slice().ok()?, fields.read_uleb128().ok()?);
    let checksum = BuildId::new(fields.get(..bytes as usize)?);
    (flag == u8::from(is_supplement)).then(|| (path.to_vec(), checksum))
}

fn link_in(file: &File, section: &str) -> Option<Vec<u8>> {
    DebugSection::find(file, section)?.read(LINK_BYTES_LIMIT)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn mirrored(path: &Path) -> PathBuf {
    Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

pub fn system_debug_path(id: BuildId) -> PathBuf {
    let hex = id.to_string();
    format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into()
}

fn crc_of(file: &File, limit_bytes: u64) -> Option<u32> {
    let bytes = Some(file.metadata().ok()?.len()).filter(|&bytes| bytes <= limit_bytes)?;
    let mut reader = flate2::CrcReader::new(reopen(file).ok()?.take(bytes));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
