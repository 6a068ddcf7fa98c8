//! Finds the device and inode that the kernel reports for a mapping of a file.
//!
//! On btrfs and overlayfs these numbers differ from those that stat gives. On overlayfs, from Linux 6.8 until 6.18,
//! /proc and MMAP2 records also differ from each other: the records have the numbers of the layer's own file. So this
//! module maps the file itself, and reads what /proc or an MMAP2 record says of that mapping.

use std::fs::File;
use std::os::fd::AsFd;

use bytes::BytesMut;

use crate::events::perf_data::attr::{Attr, flag, kind, software};
use crate::events::perf_data::record::Header;
use crate::events::perf_data::side_band::{FileId, Inode, Mmap, SideBand};
use crate::host::process::Proc;
use crate::host::sys::memory::while_mapped;
use crate::host::sys::perf_event::{Counter, Ring};

/// The ring has room for an MMAP2 record with the longest possible path.
const RING_BYTES: usize = 8 << 10;
const OVERLAYFS_MAGIC: u64 = 0x794c_7630;

pub fn is_on_overlayfs(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type as u64 == OVERLAYFS_MAGIC)
}

pub fn in_proc(file: &File) -> Option<Inode> {
    let line = while_mapped(file.as_fd(), |start| Proc::mounted().own_mapping_at(start));
    Some(line.ok()??.inode)
}

pub fn in_record(file: &File) -> Option<Inode> {
    let mut attr = Attr::new(kind::SOFTWARE, software::DUMMY);
    attr.flags |= flag::MMAP2 | flag::MMAP_DATA;
    let counter = Counter::open_for_this_thread(attr).ok()?;
    let mut ring = Ring::map(&counter, RING_BYTES.max(rustix::param::page_size())).ok()?;
    counter.set_enabled(true).ok()?;
    while_mapped(file.as_fd(), |_| ()).ok()?;
    let mut records = BytesMut::new();
    ring.drain_into(&mut records);
    let size = Header::of(&records)?.size;
    let record = records.get_mut(..size.into())?;
    // Clear the header's `misc` field. We ask for no build id, but another session that does can leave its flag there.
    record[4..6].fill(0);
    match SideBand::parse(record, &attr)? {
        SideBand::Mmap(Mmap { file: FileId::Inode(inode), .. }) => Some(inode),
        _ => None,
    }
}
