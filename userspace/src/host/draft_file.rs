//! Creates draft files, which get their final name only after they are written. A draft has mode 0600, as perf's files
//! do.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::TempPath;

use super::sys;
use super::sys::descriptor_path;

pub enum Draft {
    Named(TempPath),
    Unnamed,
}

fn builder() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".perfweave-");
    builder
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// Returns whether `file` is a regular file that has not been removed.
pub fn has_name(file: &File) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.nlink() > 0)
}

/// Returns the current path of a file that was opened by name, or `None` if it has been removed or is not a regular
/// file.
pub fn whereabouts(file: &File) -> io::Result<Option<PathBuf>> {
    has_name(file).then(|| std::fs::read_link(descriptor_path(file))).transpose()
}

impl Draft {
    pub fn named(folder: &Path) -> io::Result<(File, Self)> {
        let (file, path) = builder().tempfile_in(folder)?.into_parts();
        Ok((file, Self::Named(path)))
    }

    /// Creates a draft that has no name. NFS and older versions of overlayfs do not support unnamed files, so there the
    /// draft gets a temporary name, which is removed if a signal ends the process.
    pub fn unnamed(folder: &Path) -> io::Result<(File, Self)> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR).map(File::from) {
            Ok(file) if descriptor_path(&file).exists() => Ok((file, Self::Unnamed)),
            _ => {
                let (file, path) = builder().tempfile_in(folder)?.into_parts();
                sys::signals::remove_when_killed(&path)?;
                Ok((file, Self::Named(path)))
            }
        }
    }

    pub fn into_named(self, file: &File, folder: &Path) -> io::Result<TempPath> {
        let link = |name: &Path| {
            Ok(linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        match self {
            Self::Named(path) => Ok(path),
            Self::Unnamed => Ok(builder().make_in(folder, link)?.into_temp_path()),
        }
    }
}
