//! perf's build-id cache, usually `~/.debug`.
//!
//! ```text
//! [perfweave]/ab12…/elf           the copy
//! .build-id/ab/12… -> ../../[perfweave]/ab12…
//! ```
//!
//! perf stores a copy under the binary's path. Here a traced process controls only the hex digits
//! of a name, and no link below the cache's root is followed. An entry is never replaced.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, fstatvfs, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use crate::format::build_id::BuildId;

const FILE_BYTES_LIMIT: u64 = 1 << 30;
const RECORDING_BYTES_LIMIT: u64 = 2 << 30;
/// The recording itself may need the disk.
const LEFT_FREE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub enum Kind {
    Elf,
    Vdso,
    Kallsyms,
    /// A binary's separate debug file.
    Debug,
    JitMap,
    ModuleSymbols,
}

impl Kind {
    /// The folder and the file name that perf looks for.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Elf => ("[perfweave]", "elf"),
            Self::Vdso => ("[vdso]", "vdso"),
            Self::Kallsyms => ("[kernel.kallsyms]", "kallsyms"),
            Self::Debug => ("[perfweave]", "debug"),
            Self::JitMap => ("[perfweave]", "perf.map"),
            Self::ModuleSymbols => ("[perfweave]", "symbols"),
        }
    }

    /// perf does not read the others, and a link would keep it from caching a module itself.
    fn is_linked(self) -> bool {
        !matches!(self, Self::JitMap | Self::ModuleSymbols)
    }

    /// The path, from the cache's root, at which perf or a report finds the file. Archives keep files
    /// under these names, so they never change.
    pub fn stored_name(self, id: BuildId) -> String {
        let (hex, (group, name)) = (id.to_string(), self.names());
        match self {
            Self::Elf | Self::Vdso | Self::Debug => {
                format!(".build-id/{}/{}/{name}", &hex[..2], &hex[2..])
            }
            _ => format!("{group}/{hex}/{name}"),
        }
    }
}

pub struct BuildIdCache {
    pub root: PathBuf,
    added_bytes: u64,
    /// The part of that in JITs' lists, which are copied again each time that they have grown.
    jit_bytes: u64,
    /// How much this run may add.
    budget_bytes: u64,
}

impl BuildIdCache {
    pub fn new(root: PathBuf) -> Self {
        Self { root, added_bytes: 0, jit_bytes: 0, budget_bytes: RECORDING_BYTES_LIMIT }
    }

    pub fn limited_to(self, budget_bytes: u64) -> Self {
        Self { budget_bytes, ..self }
    }

    /// Where perf looks unless it is told otherwise.
    pub fn default_root() -> PathBuf {
        std::env::var_os("HOME")
            .map_or_else(|| ".debug".into(), |home| Path::new(&home).join(".debug"))
    }

    pub fn path_of(&self, id: BuildId, kind: Kind) -> PathBuf {
        self.root.join(kind.stored_name(id))
    }

    /// Lets `fill` write about `bytes` bytes, unless the cache has the entry already.
    pub fn add(
        &mut self,
        id: BuildId,
        kind: Kind,
        bytes: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.path_of(id, kind).exists() {
            return Ok(());
        }
        if [Kind::Vdso, Kind::Kallsyms].iter().any(|&other| self.path_of(id, other).exists()) {
            return Err(io::Error::other("it claims the build id of the kernel or the vdso"));
        }
        if bytes > FILE_BYTES_LIMIT || self.added_bytes + bytes > self.budget_bytes {
            let budget = indicatif::HumanBytes(self.budget_bytes);
            return Err(io::Error::other(format!("the limit is 1 GiB a file and {budget} a run")));
        }
        if matches!(kind, Kind::JitMap) {
            if self.jit_bytes + bytes > self.budget_bytes / 4 {
                let budget = indicatif::HumanBytes(self.budget_bytes / 4);
                return Err(io::Error::other(format!("the limit for perf maps is {budget} a run")));
            }
            self.jit_bytes += bytes;
        }
        std::fs::create_dir_all(&self.root)?;
        let root = OwnedFd::from(File::open(&self.root)?);
        let space = fstatvfs(&root)?;
        if space.f_bavail.saturating_mul(space.f_frsize) < bytes + LEFT_FREE_BYTES {
            return Err(io::Error::other("it would leave under 256 MiB free"));
        }

        let (hex, (group, name)) = (id.to_string(), kind.names());
        let entry = subfolder(&subfolder(&root, group)?, &hex)?;
        let partial = format!("partial-{}", std::process::id());
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        // Only its owner may read the copy, since the original may have been private.
        let mut copy = openat(&entry, &partial, flags, Mode::RUSR | Mode::WUSR)?.into();
        self.added_bytes += bytes;
        if let Err(error) = fill(&mut copy) {
            unlinkat(&entry, &partial, AtFlags::empty())?;
            return Err(error);
        }
        renameat(&entry, &partial, &entry, name)?;
        if !kind.is_linked() {
            return Ok(());
        }

        let links = subfolder(&subfolder(&root, ".build-id")?, &hex[..2])?;
        // An existing link is stale, since the entry was not found through it.
        let _ = unlinkat(&links, &hex[2..], AtFlags::empty());
        Ok(symlinkat(format!("../../{group}/{hex}"), &links, &hex[2..])?)
    }
}

fn subfolder(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    match mkdirat(parent, name, Mode::from_raw_mode(0o755)) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_link_planted_in_the_cache_is_not_followed() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(outside.path(), root.path().join("[perfweave]")).unwrap();
        let mut cache = BuildIdCache::new(root.path().into());
        assert!(cache.add(BuildId::new(&[1, 2]).unwrap(), Kind::Elf, 1, |_| Ok(())).is_err());
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn entries_are_bounded_and_never_replaced() {
        let root = tempfile::tempdir().unwrap();
        let (mut cache, id) =
            (BuildIdCache::new(root.path().into()), BuildId::new(&[1, 2]).unwrap());
        assert!(cache.add(id, Kind::Elf, FILE_BYTES_LIMIT + 1, |_| Ok(())).is_err());
        for text in ["first", "second"] {
            cache.add(id, Kind::Elf, 6, |copy| copy.write_all(text.as_bytes())).unwrap();
        }
        assert_eq!(std::fs::read(root.path().join(".build-id/01/02/elf")).unwrap(), b"first");
    }
}
