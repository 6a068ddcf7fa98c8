//! Opens the output that `-o` names. A link, a device or a FIFO is written through. An existing regular file is not
//! touched until the new file is put in its place.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{FileType, OFlags, PROC_SUPER_MAGIC, fcntl_getfl, fstat, statfs};

use crate::host::draft_file::{Draft, folder_of};
use crate::host::sys;
use crate::text::Printable;

/// The most symbolic links that are followed in a row, which is also the kernel's limit.
const LINKS_LIMIT: usize = 40;

pub struct Destination {
    /// The output's path. For a regular file, this is the path at the end of any symbolic links.
    pub path: PathBuf,
    file: File,
    /// The draft of a regular file, which has yet to get its name. Other outputs have no draft.
    draft: Option<Draft>,
    /// Whether the output is a regular file behind a descriptor, which must be emptied when writing begins.
    has_old_contents: Cell<bool>,
    /// Whether the output can be written only in order, without seeking.
    pub is_pipe: bool,
}

impl Destination {
    /// Opens the destination of a file that is put in place as soon as it is begun. `-` means standard output.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, Draft::named)
    }

    /// Opens the destination of a file that is put in place once it is complete. If the process is killed before that,
    /// nothing is left behind.
    pub fn open_for_whole_file(path: &Path) -> Result<Self> {
        Self::open_with(path, Draft::unnamed)
    }

    fn open_with(given: &Path, begin: fn(&Path) -> io::Result<(File, Draft)>) -> Result<Self> {
        let shown = Printable::path(given);
        let unwritable = |error: io::Error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "create its folder, or choose another path with -o",
                _ => "choose another path with -o",
            };
            anyhow!("cannot write {shown}: {}; {remedy}", error.kind())
        };
        let through = |mut file: File| {
            let is_in_order = !matches!(file.stream_position(), Ok(0))
                || fcntl_getfl(&file)?.contains(OFlags::APPEND);
            let has_old_contents = Cell::new(!is_in_order && file.metadata()?.is_file());
            Ok(Self {
                path: given.to_owned(),
                file,
                draft: None,
                has_old_contents,
                is_pipe: is_in_order,
            })
        };
        if given == "-" {
            return Ok(Self {
                is_pipe: true,
                has_old_contents: false.into(),
                ..through(io::stdout().as_fd().try_clone_to_owned()?.into())?
            });
        }
        // Let the kernel follow the links first, because it refuses links that other users have planted in /tmp.
        let existing = match fs::metadata(given) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(unwritable(error)),
            found => found.ok(),
        };
        let path = end_of_links(given);
        match existing {
            Some(existing) if existing.is_dir() => {
                bail!("{shown} is a folder; give -o a file name")
            }
            Some(existing) if path.is_symlink() || !existing.is_file() => {
                // One of our own descriptors is duplicated. Opening it anew would overwrite what `>>` keeps, and would
                // fail for a socket.
                let opened = match own_descriptor(&path) {
                    Some(number) => sys::duplicate(number).map(File::from),
                    None => File::options().write(true).open(given),
                };
                return through(opened.map_err(unwritable)?);
            }
            _ => {}
        }
        let names_a_file =
            path.file_name().is_some() && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(names_a_file, "'{shown}' names no file; give -o a file name");
        let (file, draft) = begin(folder_of(&path)).map_err(unwritable)?;
        Ok(Self { path, file, draft: Some(draft), has_old_contents: false.into(), is_pipe: false })
    }

    /// Fails if the output is a terminal. `remedy` tells the user what to do with the output instead.
    pub fn refuse_terminal(self, remedy: &str) -> Result<Self> {
        ensure!(
            !self.file.is_terminal(),
            "the output is binary, and would go to a terminal; {remedy}"
        );
        Ok(self)
    }

    /// Returns a handle to write to. This discards the old contents of a file behind a descriptor, so call it only once
    /// there is something to write.
    pub fn file(&self) -> io::Result<File> {
        if self.has_old_contents.take() {
            self.file.set_len(0)?;
        }
        self.file.try_clone()
    }

    pub fn is_regular_file(&self) -> bool {
        self.draft.is_some()
    }

    /// Returns whether text printed on standard output would end up in this output, whatever name the output was given.
    pub fn is_stdout(&self) -> bool {
        let (Ok(ours), Ok(stdout)) = (fstat(&self.file), fstat(io::stdout())) else { return false };
        (ours.st_dev, ours.st_ino) == (stdout.st_dev, stdout.st_ino)
            && FileType::from_raw_mode(ours.st_mode) != FileType::CharacterDevice
    }

    /// Gives the file its name. An existing file of that name is renamed to `NAME.old`, unless it is empty.
    pub fn put_in_place(self) -> Result<()> {
        let Some(draft) = self.draft else { return Ok(()) };
        let shown = Printable::path(&self.path);
        let uncreated = |error: io::Error| {
            anyhow!("cannot create {shown}: {}; choose another path with -o", error.kind())
        };
        let named = draft.into_named(&self.file, folder_of(&self.path)).map_err(uncreated)?;
        if fs::metadata(&self.path).is_ok_and(|existing| existing.len() > 0) {
            fs::rename(&self.path, self.path.with_added_extension("old"))
                .with_context(|| format!("cannot keep the old {shown} as {shown}.old; move it, or choose another path with -o"))?;
        }
        named.persist(&self.path).map_err(|error| uncreated(error.error))
    }
}

/// Returns the descriptor's number if the path names one of this process's descriptors.
fn own_descriptor(path: &Path) -> Option<i32> {
    let is_ours = folder_of(path).canonicalize().ok()? == fs::canonicalize("/proc/self/fd").ok()?;
    path.file_name()?.to_str()?.parse().ok().filter(|_| is_ours)
}

/// Follows symbolic links, and returns the path that they end at, which need not exist. A link in /proc stands for an
/// open file and not for a path, and so is not followed.
pub fn end_of_links(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| {
        let is_in_proc = statfs(folder_of(link)).ok()?.f_type == PROC_SUPER_MAGIC;
        Some(link.parent()?.join(link.read_link().ok().filter(|_| !is_in_proc)?))
    };
    std::iter::successors(Some(path.to_owned()), follow)
        .take(LINKS_LIMIT)
        .last()
        .unwrap_or_default()
}
