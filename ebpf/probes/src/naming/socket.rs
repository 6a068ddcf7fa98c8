//! A socket's addresses.

use perfweave_abi::lifecycle;
use perfweave_abi::resource::{BlockedOn, BlockedOnSocket};
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, block_offset};
use crate::output::{Cpu, send_off_cpu};

const AF_UNIX: u16 = 1;
const AF_INET6: u16 = 10;

/// `sock` is a `struct sock`, or null.
#[inline(always)]
pub fn report(cpu: Cpu, block: &BlockedOn, sock: Address) {
    if sock.is_null() {
        return;
    }
    send_off_cpu(cpu, |record: &mut BlockedOnSocket| {
        record.block = *block;
        record.block.header.kind = lifecycle::BLOCKED_ON_SOCKET;
        let socket = sock.follow(block_offset!(sock_socket));
        let inode = socket.follow(block_offset!(socket_file)).follow(block_offset!(file_inode));
        record.inode = inode.read(block_offset!(inode_number));
        record.kind = socket.read(block_offset!(socket_kind));
        record.family = sock.read(block_offset!(sock_family));
        record.local_port = sock.read(block_offset!(sock_local_port));
        record.peer_port = sock.read(block_offset!(sock_peer_port));
        let (local, peer) = match record.family {
            AF_INET6 => (block_offset!(sock_local_v6), block_offset!(sock_peer_v6)),
            _ => (block_offset!(sock_local_v4), block_offset!(sock_peer_v4)),
        };
        sock.inner(local).copy_to(&mut record.local_address);
        sock.inner(peer).copy_to(&mut record.peer_address);
        record.path_bytes = 0;
        if record.family == AF_UNIX && block_offset!(unix_address) != ABSENT {
            let mut address = sock.follow(block_offset!(unix_address));
            if address.is_null() {
                address = sock.follow(block_offset!(unix_peer)).follow(block_offset!(unix_address));
            }
            // The length includes the family.
            record.path_bytes =
                address.read::<u32>(block_offset!(unix_address_bytes)).saturating_sub(2);
            address.inner(block_offset!(unix_address_path)).copy_to(&mut record.path);
        }
    });
}
