//! Reads the state of the running machine from /proc, /sys and the kernel's BTF.

pub mod blocked_thread;
pub mod btf;
pub mod cgroup;
pub mod cgroup_paths;
pub mod cgroup_target;
pub mod checks;
pub mod container_names;
mod cpus;
pub mod description;
pub mod draft_file;
pub mod kernel;
pub mod kernel_bugs;
pub mod limits;
pub mod lock_holders;
pub mod mounts;
pub mod pmus;
pub mod process;
pub mod sys;
pub mod tracefs;

use std::fs::{DirEntry, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

/// Returns a small file's text without the whitespace around it, or `None` if the file cannot be read.
pub fn read_text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).trim().to_owned())
}

/// Returns the entries of a folder, skipping any that cannot be read. An unreadable folder yields no entries.
pub fn entries_of(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// Opens `path` only if it is a regular file, because a path from a recording may by now lead to a FIFO or a device.
pub fn open_regular(path: &Path) -> Option<File> {
    path.is_file()
        .then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok())?
}

pub fn sysctl<T: FromStr>(name: &str) -> Option<T> {
    read_text(format!("/proc/sys/{}", name.replace('.', "/")))?.parse().ok()
}

/// Returns the value from the first line of `text` that reads `label: value`.
pub fn labelled<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.into_iter().find(|(found, _)| found.trim() == label).map(|(_, value)| value.trim())
}

/// Returns this process's resident memory, including the rings that it has mapped.
pub fn resident_bytes() -> Option<usize> {
    let pages: usize = read_text("/proc/self/statm")?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
