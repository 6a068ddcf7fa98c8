//! Turns the probes' records of long blocks into readable names of what the task was blocked on.

use perfweave_abi::lifecycle;
use perfweave_abi::resource::{BlockedOn, BlockedOnFile, BlockedOnSocket, lock, path};

use super::socket_addresses::{internet_address, unix_path};
use super::syscalls;
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::ResourceName;
use crate::events::{BlockClass, ResourceKind};

/// Names the resource in `record`, which is a [`BlockedOn`] or one of the longer records that begin with one.
pub fn decode(mut record: Cursor) -> Option<ResourceName> {
    let block: BlockedOn = record.clone().read()?;
    let (kind, other) = (BlockClass(block.class as u8).kind()?, Comm::new(&block.name));
    let mut name = match block.header.kind {
        lifecycle::BLOCKED_ON_SOCKET => socket(&record.read()?),
        lifecycle::BLOCKED_ON_FILE => file(&record.read()?),
        _ => Vec::new(),
    };
    match kind {
        ResourceKind::Futex if block.address != 0 => name = format!("{:#x}", block.address).into(),
        ResourceKind::KernelLock if block.address != 0 => name = kernel_lock(&block, &name),
        ResourceKind::Child if block.holder != 0 => {
            name = [other.bytes(), format!("/{}", block.holder).as_bytes()].concat()
        }
        _ => {}
    }
    let is_child = kind == ResourceKind::Child;
    Some(ResourceName {
        name,
        call: Comm::new(syscalls::name(block.syscall).unwrap_or_default().as_bytes()),
        disk: if is_child { Comm::default() } else { other },
        holder_comm: Comm::default(),
        tid: block.ids.tid,
        holder_tid: if is_child { 0 } else { block.holder },
        kind,
        is_ongoing: block.is_ongoing != 0,
        address: block.address,
    })
}

/// Names a kernel lock. `file` is the name of the file that the system call was given, or is empty. The lock most
/// likely belongs to that file.
fn kernel_lock(block: &BlockedOn, file: &[u8]) -> Vec<u8> {
    let what = match block.lock {
        lock::MMAP => return b"mmap_lock".into(),
        lock::MUTEX => "mutex",
        lock::RWSEM => "rwsem",
        _ => "lock",
    };
    let with: &[u8] = if file.is_empty() { b"" } else { b" for " };
    [format!("{what} {:#x}", block.address).as_bytes(), with, file].concat()
}

fn file(record: &BlockedOnFile) -> Vec<u8> {
    let names = record.names.get(..record.names_bytes as usize).unwrap_or_default();
    let outermost_first = names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty());
    let path = outermost_first.collect::<Vec<_>>().join(&b'/');
    match record.path {
        path::WHOLE => [b"/", &path[..]].concat(),
        // A pipe is named as /proc/PID/fd shows it.
        path::DETACHED if path.is_empty() => format!("pipe:[{}]", record.inode).into(),
        path::DETACHED | path::GIVEN => path,
        _ => [b".../", &path[..]].concat(),
    }
}

fn socket(record: &BlockedOnSocket) -> Vec<u8> {
    let address = |bytes, port| internet_address(record.family, bytes, port);
    let Some(local) = address(record.local_address, record.local_port) else {
        return unix_path(&record.path, record.path_bytes)
            .unwrap_or_else(|| format!("socket:[{}]", record.inode).into());
    };
    let protocol = match record.kind.into() {
        libc::SOCK_STREAM => "tcp",
        libc::SOCK_DGRAM => "udp",
        _ => "ip",
    };
    let peer = address(record.peer_address, u16::from_be_bytes(record.peer_port));
    match peer.filter(|peer| peer.port() != 0) {
        Some(peer) => format!("{protocol} {local} to {peer}").into(),
        None => format!("{protocol} {local}").into(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_path_is_put_outermost_first_and_says_if_it_is_cut() {
        let named = |names: &[u8], path| {
            let mut record = BlockedOnFile { inode: 7, path, ..FromZeros::new_zeroed() };
            record.names[..names.len()].copy_from_slice(names);
            record.names_bytes = names.len() as u32;
            String::from_utf8(file(&record)).unwrap()
        };
        assert_eq!(named(b"log\0var\0", path::WHOLE), "/var/log");
        assert_eq!(named(b"log\0var\0", path::CUT), ".../var/log");
        assert_eq!(named(b"", path::WHOLE), "/");
        assert_eq!(named(b"\0", path::DETACHED), "pipe:[7]");
        assert_eq!(named(b"[eventfd]\0", path::DETACHED), "[eventfd]");
    }

    #[test]
    fn a_socket_has_both_addresses_or_its_path() {
        let mut record =
            BlockedOnSocket { inode: 7, family: 1, kind: 1, ..FromZeros::new_zeroed() };
        let named = |record: &BlockedOnSocket| String::from_utf8(socket(record)).unwrap();
        assert_eq!(named(&record), "socket:[7]");
        record.path[..6].copy_from_slice(b"\0busXX");
        record.path_bytes = 4;
        assert_eq!(named(&record), "@bus");
        (record.family, record.local_port) = (libc::AF_INET6 as u16, 80);
        assert_eq!(named(&record), "tcp [::]:80");
        record.local_address = Ipv6Addr::LOCALHOST.octets();
        record.peer_address = "::ffff:192.0.2.1".parse::<Ipv6Addr>().unwrap().octets();
        record.peer_port = 4000_u16.to_be_bytes();
        assert_eq!(named(&record), "tcp [::1]:80 to 192.0.2.1:4000");
    }
}
