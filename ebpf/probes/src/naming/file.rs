//! A file's path and its disk. `bpf_d_path` is not allowed in a tracepoint, so the path is walked here.

use perfweave_abi::lifecycle;
use perfweave_abi::resource::{
    BlockedOn, BlockedOnFile, NAME_BYTES, PATH_BYTES_LIMIT, PATH_STEPS_LIMIT, path,
};

use crate::kernel::{Address, block_offset};
use crate::maps::Naming;
use crate::output::{Cpu, send_off_cpu};
use crate::syscall::{file_type, type_of};

/// The magic numbers of overlayfs, Btrfs and bcachefs, which lie on local disks and name none.
const LAYERED_FILE_SYSTEMS: [u32; 3] = [0x794c_7630, 0x9123_683e, 0xca45_1a4e];

/// The disk that the task is blocked for, or null if that is not known or there is none, as on NFS or FUSE.
///
/// For a block device's own file, and on a layered file system, it is the disk that the task last used. A call that takes a path has no file, and there it
/// is the disk that the task sent a request to just before it blocked.
#[inline(always)]
pub fn disk_of(file: Address, naming: &Naming, tid: u32) -> Address {
    let last_used = Address(if naming.disk_tid.get() == tid { naming.disk.get() } else { 0 });
    if file.is_null() {
        return if naming.awaits_request.get() != 0 { last_used } else { Address(0) };
    }
    let inode = file.follow(block_offset!(file_inode));
    let system = inode.follow(block_offset!(inode_super));
    let ([overlay, btrfs, bcachefs], magic) =
        (LAYERED_FILE_SYSTEMS, system.read::<u32>(block_offset!(super_magic)));
    match system.follow(block_offset!(super_device)) {
        _ if type_of(file) == file_type::BLOCK_DEVICE => last_used,
        Address(0) if magic == overlay || magic == btrfs || magic == bcachefs => last_used,
        Address(0) => Address(0),
        device => device.follow(block_offset!(device_disk)),
    }
}

/// An `address_space` has no path, but every area that maps it has a file. This takes the first.
#[inline(always)]
pub fn mapped(mapping: Address) -> Address {
    let node = mapping.follow(block_offset!(mapping_areas));
    Address(node.0.wrapping_sub(block_offset!(area_node).into())).follow(block_offset!(area_file))
}

#[inline(always)]
pub fn report(cpu: Cpu, block: &BlockedOn, file: Address) {
    send_off_cpu(cpu, |record: &mut BlockedOnFile| {
        record.block = *block;
        record.block.header.kind = lifecycle::BLOCKED_ON_FILE;
        record.inode = file.follow(block_offset!(file_inode)).read(block_offset!(inode_number));
        record.names_bytes = 0;
        record.path = walk(file, record);
    });
}

/// Reports the path that a system call was given. `lookup` is the call's `nameidata`.
#[inline(always)]
pub fn report_given(cpu: Cpu, block: &BlockedOn, lookup: Address) {
    send_off_cpu(cpu, |record: &mut BlockedOnFile| {
        record.block = *block;
        record.block.header.kind = lifecycle::BLOCKED_ON_FILE;
        let text =
            lookup.follow(block_offset!(lookup_filename)).follow(block_offset!(filename_text));
        record.names_bytes = text.copy_string(&mut record.names).max(0) as u32;
        (record.inode, record.path) = (0, path::GIVEN);
    });
}

/// Adds the names up to the root of the file's mount namespace. Returns one of [`path`].
#[inline(always)]
fn walk(file: Address, record: &mut BlockedOnFile) -> u32 {
    let embedded = block_offset!(mount_embedded);
    let mut mount = Address(file.follow(block_offset!(file_mount)).0.wrapping_sub(embedded.into()));
    let mut dentry = file.follow(block_offset!(file_dentry));
    for _ in 0..PATH_STEPS_LIMIT {
        if dentry.0 == mount.inner(embedded).follow(block_offset!(mount_root)).0 {
            let parent = mount.follow(block_offset!(mount_parent));
            if parent.0 == mount.0 {
                return path::WHOLE;
            }
            (dentry, mount) = (mount.follow(block_offset!(mount_point)), parent);
            continue;
        }
        // Read back from the record, the count has no known range, so every turn looks the same to
        // the verifier.
        let filled = crate::kernel::patched(&record.names_bytes) as usize;
        let room = record.names.get_mut(filled..).filter(|_| filled < PATH_BYTES_LIMIT);
        let Some(room) = room.and_then(|room| room.first_chunk_mut::<NAME_BYTES>()) else { break };
        let bytes = dentry.follow(block_offset!(dentry_name)).copy_string(room);
        if bytes <= 0 {
            break;
        }
        record.names_bytes += bytes as u32;
        let parent = dentry.follow(block_offset!(dentry_parent));
        if parent.0 == dentry.0 {
            return path::DETACHED;
        }
        dentry = parent;
    }
    path::CUT
}
