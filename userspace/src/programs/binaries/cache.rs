//! Adds files to perf's build-id cache, which is usually `~/.debug`.
//!
//! ```text
//! [perfweave]/ab12…/elf           the copy
//! .build-id/ab/12… -> ../../[perfweave]/ab12…
//! ```
//!
//! perf stores a copy under the binary's path. This module stores it under the build id alone, so a traced process
//! controls only the hex digits of a name. No link below the cache's root is followed, and the copy of a
//! program's file is never replaced.
//!
//! The files that `record` copies stay for good. A file that only `watch` has copied is temporary: see
//! [`super::retention`].

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, Mode, OFlags, fstatvfs, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use super::retention::{self, JIT_MAP_NAME, Lease, OWN_GROUP, Retention, Usage};
use crate::events::perf_data::build_id::BuildId;
use crate::text::path_word;

const FILE_BYTES_LIMIT: u64 = 1 << 30;
const RECORDING_BYTES_LIMIT: u64 = 2 << 30;
/// A copy is refused if it would leave less than this free, because the recording itself may need the disk.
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
    /// Returns the folder and the file name under which the cache stores a file of this kind.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Elf => (OWN_GROUP, "elf"),
            Self::Vdso => ("[vdso]", "vdso"),
            Self::Kallsyms => ("[kernel.kallsyms]", "kallsyms"),
            Self::Debug => (OWN_GROUP, "debug"),
            Self::JitMap => (OWN_GROUP, JIT_MAP_NAME),
            Self::ModuleSymbols => (OWN_GROUP, "symbols"),
        }
    }

    /// Whether the entry gets a link under `.build-id`. perf reads neither our perf maps nor our module symbols, and a
    /// link would keep perf from caching a module itself.
    fn is_linked(self) -> bool {
        !matches!(self, Self::JitMap | Self::ModuleSymbols)
    }

    /// Returns the path, from the cache's root, at which perf or a report finds the file. Archives keep files under
    /// these names, so the names must never change.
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
    /// The bytes that count against the budget. For a watcher, this is `None` until it has measured what earlier runs
    /// left in the cache.
    usage: Option<Usage>,
    budget_bytes: u64,
    /// This is set if the entries that this cache adds are temporary, as they are for `watch`.
    retention: Option<Retention>,
    /// The leases on the temporary entries that are in use, and that perhaps no saved incident lists yet.
    leases: FxHashMap<BuildId, Lease>,
    /// Whether every entry that could be deleted has been deleted since the leases last ended.
    is_swept: bool,
}

impl BuildIdCache {
    /// Returns a cache whose new entries stay for good, and whose budget covers only this run.
    pub fn new(root: PathBuf) -> Self {
        let (usage, leases) = (Some(Usage::default()), FxHashMap::default());
        Self {
            root,
            usage,
            budget_bytes: RECORDING_BYTES_LIMIT,
            retention: None,
            leases,
            is_swept: false,
        }
    }

    /// Returns a cache whose new entries are temporary, and serve the incidents in `folder`. The budget covers
    /// all runs together.
    pub fn for_incidents(root: PathBuf, folder: &Path, budget_bytes: u64) -> Self {
        Self {
            usage: None,
            budget_bytes,
            retention: Some(Retention::new(folder)),
            ..Self::new(root)
        }
    }

    /// Returns the folder in which perf keeps its cache by default.
    pub fn default_root() -> PathBuf {
        std::env::var_os("HOME")
            .map_or_else(|| ".debug".into(), |home| Path::new(&home).join(".debug"))
    }

    pub fn path_of(&self, id: BuildId, kind: Kind) -> PathBuf {
        self.root.join(kind.stored_name(id))
    }

    /// Returns whether the cache has the entry. If the entry is temporary, a watcher keeps it until the watcher's
    /// leases end, and `record` makes it permanent.
    pub fn claim(&mut self, id: BuildId, kind: Kind) -> bool {
        let lease = Lease::take(&self.root.join(OWN_GROUP).join(id.to_string()));
        match (lease, &self.retention) {
            (Some(lease), Some(retention)) => {
                // Register the incident folder. Once the leases end, only the incidents in that folder will show other
                // watchers that the entry is needed.
                if self.leases.is_empty() {
                    let group =
                        File::open(&self.root).and_then(|root| subfolder(&root.into(), OWN_GROUP));
                    let _ = group.and_then(|group| retention.register(&group));
                }
                self.leases.insert(id, lease);
            }
            (Some(lease), None) => lease.make_permanent(),
            (None, _) => {}
        }
        self.path_of(id, kind).exists()
    }

    /// Gives up the leases on the entries that were claimed or added. From now on, only the incidents that list those
    /// entries keep them.
    pub fn end_leases(&mut self) {
        self.leases.clear();
        self.is_swept = false;
    }

    /// Runs `add`, which makes or claims an entry and returns the entry's id. The lease on that entry is returned to
    /// the caller instead of being kept in `leases`, so [`Self::end_leases`] does not end it.
    pub fn lease_apart<T>(
        &mut self,
        add: impl FnOnce(&mut Self) -> (Option<BuildId>, T),
    ) -> (Option<Lease>, T) {
        let others = std::mem::take(&mut self.leases);
        // The cache is not told when a returned lease ends, so there may be more to delete by now.
        self.is_swept = false;
        let (id, outcome) = add(self);
        let mut own = std::mem::replace(&mut self.leases, others);
        (id.and_then(|id| own.remove(&id)), outcome)
    }

    /// Counts `wanted` against the budget, after deleting temporary entries if that is needed.
    fn reserve(&mut self, root: &OwnedFd, wanted: Usage) -> io::Result<()> {
        let limit = Usage { bytes: self.budget_bytes, jit_bytes: self.budget_bytes / 4 };
        let fits = |usage: Usage| usage.plus(wanted).is_within(limit);
        if let Some(retention) = &self.retention
            && !self.usage.is_some_and(fits)
            && wanted.is_within(limit)
            && !self.is_swept
        {
            let usage = retention.make_room(root, &subfolder(root, OWN_GROUP)?, fits);
            (self.usage, self.is_swept) = (Some(usage), !fits(usage));
        }
        let usage = self.usage.unwrap_or_default().plus(wanted);
        if usage.is_within(limit) {
            self.usage = Some(usage);
            return Ok(());
        }
        let (what, bytes) = if usage.bytes > limit.bytes {
            ("copies", limit.bytes)
        } else {
            ("perf maps", limit.jit_bytes)
        };
        let whose = if self.retention.is_some() { "the kept incidents" } else { "one run" };
        Err(io::Error::other(format!(
            "the {what} of {whose} may take {} at most",
            indicatif::HumanBytes(bytes)
        )))
    }

    /// Adds an entry, unless the cache has it already. `fill` writes the contents, which take about `bytes` bytes.
    pub fn add(
        &mut self,
        id: BuildId,
        kind: Kind,
        bytes: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.claim(id, kind) {
            return Ok(());
        }
        self.put(id, kind, bytes, fill)
    }

    /// Adds one of the recorder's own binaries, in place of any shorter version that the cache has.
    pub fn add_growing(&mut self, id: BuildId, contents: &[u8]) -> io::Result<()> {
        self.claim(id, Kind::Elf);
        let had_bytes = self.path_of(id, Kind::Elf).metadata().map_or(0, |file| file.len());
        let more_bytes = (contents.len() as u64).saturating_sub(had_bytes);
        self.put(id, Kind::Elf, more_bytes, |copy| io::Write::write_all(copy, contents))
    }

    fn put(
        &mut self,
        id: BuildId,
        kind: Kind,
        bytes: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if [Kind::Vdso, Kind::Kallsyms].iter().any(|&other| self.path_of(id, other).exists()) {
            return Err(io::Error::other("it claims the build id of the kernel or the vdso"));
        }
        if bytes > FILE_BYTES_LIMIT {
            return Err(io::Error::other("it is over 1 GiB"));
        }
        std::fs::create_dir_all(&self.root)?;
        let root = OwnedFd::from(File::open(&self.root)?);
        // The kernel's one symbol table and one vdso are exempt from the budget, because every recording needs them.
        if matches!(kind, Kind::Kallsyms | Kind::Vdso) {
            return self.write_entry(&root, id, kind, bytes, fill);
        }
        let jit_bytes = if matches!(kind, Kind::JitMap) { bytes } else { 0 };
        self.reserve(&root, Usage { bytes, jit_bytes })?;
        let outcome = self.write_entry(&root, id, kind, bytes, fill);
        // A copy that failed takes no room.
        if let (Err(_), Some(usage)) = (&outcome, &mut self.usage) {
            (usage.bytes, usage.jit_bytes) = (usage.bytes - bytes, usage.jit_bytes - jit_bytes);
        }
        outcome
    }

    fn write_entry(
        &mut self,
        root: &OwnedFd,
        id: BuildId,
        kind: Kind,
        bytes: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let space = fstatvfs(root)?;
        if space.f_bavail.saturating_mul(space.f_frsize) < bytes + LEFT_FREE_BYTES {
            return Err(io::Error::other("it would leave under 256 MiB free"));
        }

        let (hex, (group, name)) = (id.to_string(), kind.names());
        let entry = subfolder(&subfolder(root, group)?, &hex)?;
        if self.retention.is_some() && group == OWN_GROUP {
            retention::mark_temporary(&entry, name)?;
            self.claim(id, kind);
        }
        let partial = format!("partial-{}", std::process::id());
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        // Only its owner may read the copy, since the original may have been private.
        let mut copy = openat(&entry, &partial, flags, Mode::RUSR | Mode::WUSR)?.into();
        if let Err(error) = fill(&mut copy) {
            unlinkat(&entry, &partial, AtFlags::empty())?;
            return Err(error);
        }
        renameat(&entry, &partial, &entry, name)?;
        // Claim the entry again, because a watcher may have begun the same entry meanwhile and marked it as temporary.
        self.claim(id, kind);
        if !kind.is_linked() {
            return Ok(());
        }

        let links = subfolder(&subfolder(root, ".build-id")?, &hex[..2])?;
        // An existing link is stale, since the entry was not found through it.
        let _ = unlinkat(&links, &hex[2..], AtFlags::empty());
        Ok(symlinkat(format!("../../{group}/{hex}"), &links, &hex[2..])?)
    }
}

/// Returns the `--buildid-dir` option, with a leading space, that a suggested command needs to find the copies in
/// `root`. The result is empty for the default cache.
pub fn cache_option(root: Option<&Path>) -> String {
    let root = root.filter(|root| **root != BuildIdCache::default_root());
    root.map_or(String::new(), |root| format!(" --buildid-dir {}", path_word(root)))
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
    fn a_copy_that_fails_uses_none_of_the_budget() {
        let (root, id) = (tempfile::tempdir().unwrap(), BuildId::new(&[1, 2]).unwrap());
        let mut cache = BuildIdCache { budget_bytes: 100, ..BuildIdCache::new(root.path().into()) };
        assert!(cache.add(id, Kind::Elf, 100, |_| Err(io::Error::other("gone"))).is_err());
        cache.add(id, Kind::Elf, 100, |_| Ok(())).unwrap();
    }

    #[test]
    fn watchers_delete_only_their_own_copies_that_nothing_needs() {
        let (root, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let id = |number| BuildId::new(&[number; 20]).unwrap();
        let add = |cache: &mut BuildIdCache, number| {
            cache.add(id(number), Kind::Elf, 100, |copy| copy.write_all(&[0; 100]))
        };
        let watcher = || BuildIdCache::for_incidents(root.path().into(), folder.path(), 300);
        let present = || {
            Vec::from_iter(
                (1..20).filter(|&number| watcher().path_of(id(number), Kind::Elf).exists()),
            )
        };

        // `record` makes entry 1, and later needs entry 2, which a watcher made. perf makes its own copy of entry 3.
        let mut recorder = BuildIdCache::new(root.path().into());
        add(&mut recorder, 1).unwrap();
        (1..=3).for_each(|number| add(&mut watcher(), number).unwrap());
        add(&mut recorder, 2).unwrap();
        let perfs = root.path().join(format!("usr/bin/app/{}", id(3)));
        std::fs::create_dir_all(&perfs)
            .and_then(|()| std::fs::write(perfs.join("elf"), "perf's"))
            .unwrap();
        let mut running = watcher();
        add(&mut running, 4).unwrap();
        (5..=12).for_each(|number| add(&mut watcher(), number).unwrap());
        assert_eq!(present()[..4], [1, 2, 3, 4]);
        assert_eq!(present().len(), 6, "two more fit beside the one that is in use");
        assert_eq!(std::fs::read(running.path_of(id(3), Kind::Elf)).unwrap(), b"perf's");

        let mut greedy = watcher();
        assert_eq!(
            [13, 14, 15].map(|number| add(&mut greedy, number).is_ok()),
            [true, true, false]
        );
        running.end_leases();
        add(&mut watcher(), 15).unwrap();
        assert_eq!(present(), [1, 2, 3, 13, 14, 15]);
    }

    #[test]
    fn a_copy_stays_for_the_incident_of_another_folder_and_not_for_a_program_that_has_left_the_history()
     {
        let [root, first, second] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let watcher = |folder: &Path| BuildIdCache::for_incidents(root.path().into(), folder, 200);
        let add = |cache: &mut BuildIdCache, id| {
            cache.add(id, Kind::Elf, 100, |copy| copy.write_all(&[0; 100]))
        };
        let id = |number| BuildId::new(&[number; 20]).unwrap();

        // The second watcher finds that the copy exists already, and saves an incident that lists it.
        let incident =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/0.2.0/incident.data");
        let contents =
            crate::events::perf_data::parse::Input::open(File::open(&incident).unwrap()).unwrap();
        let listed =
            &contents.contents().features[&crate::events::perf_data::features::id::BUILD_ID];
        let needed =
            crate::events::perf_data::build_id::BuildIdEntry::parse_all(listed).last().unwrap().id;
        add(&mut watcher(first.path()), needed).unwrap();
        add(&mut watcher(second.path()), needed).unwrap();
        std::fs::copy(incident, second.path().join("kept")).unwrap();

        let mut quiet = watcher(first.path());
        for number in 1..9 {
            let (lease, added) =
                quiet.lease_apart(|cache| (Some(id(number)), add(cache, id(number))));
            assert!(lease.is_some() && added.is_ok(), "{number}");
        }
        assert!(
            quiet.path_of(needed, Kind::Elf).exists() && !quiet.path_of(id(1), Kind::Elf).exists()
        );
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
