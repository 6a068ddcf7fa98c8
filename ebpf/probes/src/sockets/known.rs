//! Remembers each socket's role, and describes a target's socket when a process first uses it.
//!
//! An entry of the table is one word, so that it cannot tear: the socket's id, the pid of its last user, and its role.
//! Sockets whose ids collide evict each other, which costs a second description and nothing else.

use perfweave_abi::lifecycle::{self, Ids};
use perfweave_abi::settings::target;
use perfweave_abi::socket::{Description, KNOWN_ENTRIES, role, step};

use super::sock::{AF_INET6, Sock, listener_number};
use crate::identity::Known;
use crate::kernel::{Address, block_offset, setting};
use crate::maps::KNOWN_SOCKETS;
use crate::output::{Cpu, send_request_record};
use crate::syscall::Syscall;
use crate::target::is_among;

/// Set beside the role if the socket's last user was a target.
const IS_TARGETS: u64 = 0x80;
const ROLE_MASK: u64 = 3;

#[inline(always)]
pub fn is_ignored(id: u32) -> bool {
    let word = KNOWN_SOCKETS.get(id % KNOWN_ENTRIES).map_or(0, |entry| entry.get());
    word >> 32 == id.into() && word & ROLE_MASK == role::NONE.into()
}

/// Returns the role of a socket that the current task uses, or `None` if the socket is not to be reported.
#[inline(always)]
pub fn role_of(cpu: Cpu, sock: Sock, task: Known) -> Option<u8> {
    let entry = KNOWN_SOCKETS.get(sock.id % KNOWN_ENTRIES)?;
    let (word, user) = (entry.get(), u64::from(sock.id) << 32 | u64::from(task.ids.pid) << 8);
    let is_known = word >> 8 == user >> 8;
    // The walk up a task's cgroups is too dear to repeat for each read.
    let is_targets = match setting!(sockets_target) {
        target::CGROUP if is_known => word & IS_TARGETS != 0,
        targets => is_among(targets, task.ids, Address::current_task),
    };
    let mut role = (word & ROLE_MASK) as u8;
    if !is_known || is_targets != (word & IS_TARGETS != 0) {
        let (found, unix_address) = if is_targets { sock.role() } else { (role::NONE, Address(0)) };
        role = found;
        if role == role::NONE {
            cpu.submit(sock.step_slot(step::IGNORED));
        } else if !describe(cpu, sock, task.ids, role, unix_address) {
            return None;
        }
        entry.set(user | if is_targets { IS_TARGETS } else { 0 } | u64::from(role));
    }
    if role == role::NONE {
        return None;
    }
    task.introduce(cpu, Address::current_task);
    Some(role)
}

#[inline(always)]
fn describe(cpu: Cpu, sock: Sock, ids: Ids, role: u8, unix_address: Address) -> bool {
    let syscall = Syscall::of_current().filter(|syscall| syscall.is_on(sock.file()));
    let descriptor = syscall.map_or(-1, |syscall| syscall.first_argument() as i32);
    let listener =
        if sock.is_unix { listener_number(unix_address.to_number()) } else { sock.listener() };
    send_request_record(cpu, |record: &mut Description| {
        record.header = cpu.header(lifecycle::SOCKET_DESCRIPTION);
        (record.ids, record.socket, record.listener) = (ids, sock.id, listener);
        (record.descriptor, record.role) = (descriptor, role.into());
        record.family = sock.sock.read(block_offset!(sock_family));
        record.local_port = sock.sock.read(block_offset!(sock_local_port));
        record.peer_port = sock.sock.read::<u16>(block_offset!(sock_peer_port)).to_ne_bytes();
        let (local, peer) = match record.family {
            AF_INET6 => (block_offset!(sock_local_v6), block_offset!(sock_peer_v6)),
            _ => (block_offset!(sock_local_v4), block_offset!(sock_peer_v4)),
        };
        sock.address().inner(local).copy_to(&mut record.local_address);
        sock.address().inner(peer).copy_to(&mut record.peer_address);
        if sock.is_unix {
            // The length includes the family.
            record.path_bytes =
                unix_address.read::<u32>(block_offset!(unix_address_bytes)).saturating_sub(2);
            unix_address.inner(block_offset!(unix_address_path)).copy_to(&mut record.path);
        }
    })
}
