//! Helps perfweave to hold a file open without preventing its mount from being unmounted.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::mount::{OpenTreeFlags, open_tree};

/// Returns whether the file was opened through the mount of our own root folder. That mount cannot be unmounted while
/// we run anyway, so holding the file open blocks nobody.
pub fn is_on_root_mount(file: &File) -> bool {
    let mount_of = |folder, path| {
        let found = statx(folder, path, AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok()?;
        (found.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(found.stx_mnt_id)
    };
    mount_of(file.as_fd(), "").is_some_and(|mount| mount_of(CWD, "/") == Some(mount))
}

/// Reopens the file through a private mount that is attached nowhere, so that the original mount can be unmounted. The
/// file system itself lives on until the returned file is closed. The call needs CAP_SYS_ADMIN, and the file must be in
/// our mount namespace.
pub fn detached(file: &File) -> Option<File> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    open_tree(file, "", flags).ok().map(File::from)
}
