//! Finds the binaries, debug files and symbol lists of a saved recording.
//!
//! A file is used only if its build id is the recorded one. The paths in an archive's recording are
//! another machine's and untrusted, so they are never opened.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use object::ReadCache;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use super::cache::{BuildIdCache, Kind};
use super::debug_links::{Link, as_path, system_debug_path};
use super::debuginfod::{Debuginfod, Wanted};
use super::elf::{BuildIdStatus, has_build_id, inspect, kernel_build_id};
use super::jit;
use super::locate::reopen;
use crate::events::MappedFile;
use crate::events::perf_data::build_id::{BuildId, BuildIdEntry};
use crate::events::perf_data::features;
use crate::events::perf_data::features::{Features, id};
use crate::events::perf_data::side_band::{FileId, KERNEL_NAME, VDSO};
use crate::host::kernel::{self, Kallsyms};
use crate::host::{open_regular, sys};

/// Open files, keyed by their [`Kind::stored_name`].
pub type StoredFiles = BTreeMap<String, File>;

/// The places in which to look for files, besides the recorded paths and the system's debug files.
#[derive(Default)]
pub struct Search {
    pub cache_root: Option<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
    /// Whether to keep every file that is found, for [`Finder::take_found`].
    pub keeps_found: bool,
}

#[derive(Default)]
pub struct Finder {
    search: Search,
    /// The build ids in the recording's header, keyed by path.
    build_ids: FxHashMap<Vec<u8>, BuildId>,
    /// The ELF images that the recording's header carries.
    carried: FxHashMap<BuildId, Vec<u8>>,
    kernel_release: Vec<u8>,
    /// The archive's files, if the recording came in an archive.
    archived: Option<StoredFiles>,
    found: Mutex<StoredFiles>,
    unfound_binaries: Mutex<BTreeSet<Box<[u8]>>>,
}

impl Finder {
    pub fn new(search: Search, features: &Features, archived: Option<StoredFiles>) -> Self {
        let entries =
            BuildIdEntry::parse_all(features.get(&id::BUILD_ID).map_or(&[], Vec::as_slice));
        let build_ids = entries.map(|entry| (entry.path, entry.id)).collect();
        let carried =
            features::made_up_binaries(features).map(|(id, elf)| (id, elf.into())).collect();
        let kernel_release =
            features::string(features, id::OS_RELEASE).unwrap_or_default().to_vec();
        let (found, unfound_binaries) = Default::default();
        Self { search, build_ids, carried, kernel_release, archived, found, unfound_binaries }
    }

    pub fn take_found(&self) -> StoredFiles {
        std::mem::take(&mut self.found.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns the paths of the binaries that were asked for and not found.
    pub fn unfound_binaries(&self) -> BTreeSet<Box<[u8]>> {
        self.unfound_binaries.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn id_of(&self, file: &MappedFile) -> Option<BuildId> {
        match file.id {
            FileId::Build(id) => Some(id),
            FileId::Inode(_) => self.build_ids.get(&*file.path).copied(),
        }
    }

    pub fn binary(&self, mapped: &MappedFile) -> Option<File> {
        let id = self.id_of(mapped);
        if let Some((&id, elf)) = id.and_then(|id| self.carried.get_key_value(&id)) {
            let file = sys::memory_file(elf).ok()?;
            self.keep(Kind::Elf.stored_name(id), || reopen(&file));
            return Some(file);
        }
        let kind = if *mapped.path == *VDSO { Kind::Vdso } else { Kind::Elf };
        let is_right = |file: &File| match id {
            Some(id) => has_build_id(file, id),
            None => inspect(&ReadCache::new(file)) != BuildIdStatus::NotElf,
        };
        let found = self.find(kind, id, &mapped.path, is_right, || {
            let at_path = self.recorded_path(&mapped.path).and_then(open_regular).filter(is_right);
            at_path.or_else(|| self.fetch(id?, Wanted::Executable, &mapped.path))
        });
        if found.is_none() && !mapped.is_memory() {
            let mut unfound = self.unfound_binaries.lock().unwrap_or_else(PoisonError::into_inner);
            unfound.insert(mapped.path.clone());
        }
        found
    }

    pub fn debug_file(&self, mapped: &MappedFile, binary: &File) -> Option<File> {
        self.follow(Link::to_debug_file(&mapped.path, binary, u64::MAX))
    }

    /// Finds the file of debug information that `link` leads to.
    pub fn follow(&self, mut link: Link) -> Option<File> {
        link.paths.retain(|_| self.archived.is_none());
        self.find(Kind::Debug, link.id, &link.name, &link.is_right, || {
            link.open().or_else(|| self.fetch(link.id?, Wanted::DebugInfo, &link.name))
        })
    }

    /// Finds the symbols of the recorded kernel. `mapped_id` is the build id in the kernel's MMAP2 record, where newer
    /// perf puts it. A piped or killed recording has no build id for the kernel. The running kernel's symbols are then
    /// used if that kernel has the recorded release and begins at `start`.
    pub fn kallsyms(&self, mapped_id: Option<BuildId>, start: u64) -> Option<File> {
        let id = mapped_id.or(self.build_ids.get(KERNEL_NAME).copied());
        let may_be_running = match id {
            Some(_) => kernel_build_id() == id,
            None => self.kernel_release == kernel::release().as_bytes(),
        };
        // The running kernel's symbols are preferred, since they include the modules loaded after the copy was made.
        let is_running = may_be_running
            && self.archived.is_none()
            && Kallsyms::are_addresses_visible()
            && (id.is_some() || Kallsyms::read().layout(&[]).0.start == start);
        if is_running {
            self.keep(stored_name(Kind::Kallsyms, id, KERNEL_NAME)?, || {
                sys::memory_file(Kallsyms::read().0.as_bytes())
            });
            return File::open(kernel::KALLSYMS_PATH).ok();
        }
        self.find(Kind::Kallsyms, id, KERNEL_NAME, |_| true, || None)
    }

    /// Returns the copied symbols of the kernel module at `path`. Each address is an offset from the module's start.
    pub fn module_symbols(&self, path: &[u8]) -> Option<File> {
        let id = *self.build_ids.get(path)?;
        self.find(Kind::ModuleSymbols, Some(id), path, |_| true, || None)
    }

    /// Returns the recorder's copy of the process's perf map, or else the map that is in /tmp now.
    pub fn jit_map(&self, pid: u32) -> Option<File> {
        let path = jit::map_path(pid).into_bytes();
        self.find(
            Kind::JitMap,
            self.build_ids.get(&path).copied(),
            &path,
            |_| true,
            || {
                let map = open_regular(self.recorded_path(&path)?)?;
                if !self.search.keeps_found {
                    return Some(map);
                }
                // Keep only the lines that name functions. The map may be a link to any file, and an archive is for
                // sending to others.
                let mut copy = tempfile::tempfile().ok()?;
                jit::copy_map(map, &mut copy).and_then(|()| reopen(&copy)).ok()
            },
        )
    }

    /// Looks for a file in the archive, then in the cache, and then by calling `elsewhere`.
    fn find(
        &self,
        kind: Kind,
        id: Option<BuildId>,
        path: &[u8],
        is_right: impl Fn(&File) -> bool,
        elsewhere: impl FnOnce() -> Option<File>,
    ) -> Option<File> {
        let name = stored_name(kind, id, path)?;
        let archived = || reopen(self.archived.as_ref()?.get(&name)?).ok();
        let cached =
            || open_regular(&BuildIdCache::new(self.search.cache_root.clone()?).path_of(id?, kind));
        let file = archived()
            .filter(&is_right)
            .or_else(|| cached().filter(&is_right))
            .or_else(elsewhere)?;
        self.keep(name, || reopen(&file));
        Some(file)
    }

    fn keep(&self, name: String, file: impl FnOnce() -> io::Result<File>) {
        if self.search.keeps_found
            && let Ok(file) = file()
        {
            self.found.lock().unwrap_or_else(PoisonError::into_inner).insert(name, file);
        }
    }

    fn recorded_path<'a>(&self, path: &'a [u8]) -> Option<&'a Path> {
        Some(as_path(path)).filter(|path| path.is_absolute() && self.archived.is_none())
    }

    fn fetch(&self, id: BuildId, wanted: Wanted, path: &[u8]) -> Option<File> {
        self.search.debuginfod.as_ref()?.fetch(id, wanted, crate::text::file_name(path))
    }
}

/// A file without a build id is stored under a digest of its path.
fn stored_name(kind: Kind, id: Option<BuildId>, path: &[u8]) -> Option<String> {
    Some(kind.stored_name(id.or_else(|| BuildId::new(&Sha256::digest(path)))?))
}

/// Opens the debug file that a distribution's package of debug symbols has installed for `binary`.
pub fn installed_debug_file(binary: &File) -> Option<File> {
    let BuildIdStatus::BuildId(id) = inspect(&ReadCache::new(binary)) else { return None };
    open_regular(&system_debug_path(id)).filter(|file| has_build_id(file, id))
}
