//! Where `-o` leads. A link, a device or a FIFO is written through, and a regular file is not
//! touched until the new one is put in place.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{FileType, OFlags, PROC_SUPER_MAGIC, fcntl_getfl, fstat, statfs};

use crate::host::draft::{Draft, folder_of};
use crate::host::sys;
use crate::text::Printable;

/// As in the kernel.
const LINKS_LIMIT: usize = 40;

pub struct Destination {
    /// At the end of any links.
    pub path: PathBuf,
    file: File,
    /// Present for a regular file, which has yet to get its name.
    draft: Option<Draft>,
    /// Set for a file behind a descriptor, until writing begins.
    has_old_contents: Cell<bool>,
    /// Whether it can be written only in order.
    pub is_pipe: bool,
}

impl Destination {
    /// For a file that is put in place as soon as it is begun. `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, Draft::named)
    }

    /// For a file that is put in place once it is complete. If we are killed, nothing is left.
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
        // The kernel follows the links first, since it refuses those that others have planted in /tmp.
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
                // Opening one of our own anew would lose what `>>` keeps, and fails for a socket.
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

    /// `remedy` says what to do with the output instead.
    pub fn refuse_terminal(self, remedy: &str) -> Result<Self> {
        ensure!(
            !self.file.is_terminal(),
            "the output is binary, and would go to a terminal; {remedy}"
        );
        Ok(self)
    }

    /// Call it only once there is something to write.
    pub fn file(&self) -> io::Result<File> {
        if self.has_old_contents.take() {
            self.file.set_len(0)?;
        }
        self.file.try_clone()
    }

    pub fn is_regular_file(&self) -> bool {
        self.draft.is_some()
    }

    /// Whether text on standard output would end up in it, under whatever name it was given.
    pub fn is_stdout(&self) -> bool {
        let (Ok(ours), Ok(stdout)) = (fstat(&self.file), fstat(io::stdout())) else { return false };
        (ours.st_dev, ours.st_ino) == (stdout.st_dev, stdout.st_ino)
            && FileType::from_raw_mode(ours.st_mode) != FileType::CharacterDevice
    }

    /// Gives the file its name. One that had the name becomes `NAME.old`.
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

/// Its number, if the path is that of one of this process's descriptors.
fn own_descriptor(path: &Path) -> Option<i32> {
    let is_ours = folder_of(path).canonicalize().ok()? == fs::canonicalize("/proc/self/fd").ok()?;
    path.file_name()?.to_str()?.parse().ok().filter(|_| is_ours)
}

/// The path need not exist. A link in /proc stands for an open file and not for a path, and so
/// is not followed.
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
