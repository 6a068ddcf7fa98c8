//! Where a perf.data goes. Nothing that exists is touched until the new file is put in place.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{FileType, fstat};
use tempfile::TempPath;

use crate::text::Printable;

const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

pub struct Destination {
    path: PathBuf,
    file: File,
    /// The name that a regular file has until it is put in place.
    provisional: Option<TempPath>,
    pub is_pipe: bool,
}

impl Destination {
    /// `-` is standard output. A regular file gets mode 0600, as perf gives it.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = Printable::path(path);
        let unwritable = |error: io::Error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "create its folder, or choose another path with -o",
                _ => "choose another path with -o",
            };
            anyhow!("cannot write {shown}: {}; {remedy}", error.kind())
        };
        let new =
            |file, provisional, is_pipe| Self { path: path.to_owned(), file, provisional, is_pipe };
        if path == "-" {
            ensure!(
                !io::stdout().is_terminal(),
                "-o - writes binary data; pipe it into `perf script -i -`"
            );
            return Ok(new(io::stdout().as_fd().try_clone_to_owned()?.into(), None, true));
        }
        match fs::metadata(path) {
            Ok(existing) if existing.is_dir() => bail!("{shown} is a folder; give -o a file name"),
            Ok(existing) if !existing.is_file() => {
                let mut file = File::options().write(true).open(path).map_err(unwritable)?;
                let is_pipe = file.stream_position().is_err();
                return Ok(new(file, None, is_pipe));
            }
            // A name such as /dev/stdout must not itself be replaced.
            Ok(_) if path.is_symlink() && DESCRIPTORS.iter().any(|name| path.starts_with(name)) => {
                let file =
                    File::options().write(true).truncate(true).open(path).map_err(unwritable)?;
                return Ok(new(file, None, false));
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(unwritable(error)),
            _ => {}
        }
        let names_a_file =
            path.file_name().is_some() && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(names_a_file, "'{shown}' names no file; give -o a file name");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let provisional = tempfile::Builder::new()
            .prefix(".perfweave-")
            .tempfile_in(folder.unwrap_or(".".as_ref()));
        let (file, provisional) = provisional.map_err(unwritable)?.into_parts();
        Ok(new(file, Some(provisional), false))
    }

    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn is_regular_file(&self) -> bool {
        self.provisional.is_some()
    }

    /// Whether text on standard output would end up in it, under whatever name it was given.
    pub fn is_stdout(&self) -> bool {
        let (Ok(ours), Ok(stdout)) = (fstat(&self.file), fstat(io::stdout())) else { return false };
        (ours.st_dev, ours.st_ino) == (stdout.st_dev, stdout.st_ino)
            && FileType::from_raw_mode(ours.st_mode) != FileType::CharacterDevice
    }

    /// Gives the file its name. One that had the name becomes `NAME.old`.
    pub fn put_in_place(self) -> Result<()> {
        let Some(provisional) = self.provisional else { return Ok(()) };
        let shown = Printable::path(&self.path);
        if fs::metadata(&self.path).is_ok_and(|existing| existing.len() > 0) {
            fs::rename(&self.path, self.path.with_added_extension("old"))
                .with_context(|| format!("cannot keep the old {shown} as {shown}.old; move it, or choose another path with -o"))?;
        }
        provisional.persist(&self.path).with_context(|| format!("cannot create {shown}"))
    }
}
