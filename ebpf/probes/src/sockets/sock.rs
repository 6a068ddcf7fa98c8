//! Reads a TCP or Unix stream socket.

use perfweave_abi::settings::ABSENT;
use perfweave_abi::slot::{self, Slot, socket};
use perfweave_abi::socket::role;

use crate::kernel::{Address, Typed, block_offset, now_ns, socket_offset};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
const SOCK_STREAM: u16 = 1;
const IPPROTO_TCP: u16 = 6;

/// TCP's states, which Unix sockets use too.
pub mod state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const SYN_RECV: u8 = 3;
    pub const FIN_WAIT1: u8 = 4;
    pub const CLOSE: u8 = 7;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LAST_ACK: u8 = 9;
    pub const LISTEN: u8 = 10;
}

#[derive(Clone, Copy)]
pub struct Sock {
    pub sock: Typed,
    pub id: u32,
    pub is_unix: bool,
}

/// Returns the bits of a kernel address that differ most between two structures.
#[inline(always)]
pub fn listener_number(address: u64) -> u32 {
    (address >> 4) as u32
}

impl Sock {
    /// Returns `None` for any other kind of socket.
    #[inline(always)]
    pub fn new(sock: Typed) -> Option<Self> {
        if sock.read::<u16>(socket_offset!(sock_type)) != SOCK_STREAM {
            return None;
        }
        let is_unix = match sock.read(block_offset!(sock_family)) {
            AF_UNIX if block_offset!(unix_address) != ABSENT => true,
            AF_INET | AF_INET6
                if sock.read::<u16>(socket_offset!(sock_protocol)) == IPPROTO_TCP =>
            {
                false
            }
            _ => return None,
        };
        // A socket has no cookie until the helper is first asked for one.
        let cookie = match sock.read(socket_offset!(sock_cookie)) {
            0 => sock.socket_cookie(),
            cookie => cookie,
        };
        Some(Self { sock, id: cookie as u32, is_unix })
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        self.sock.address()
    }

    #[inline(always)]
    pub fn state(self) -> u8 {
        self.sock.read(socket_offset!(sock_state))
    }

    #[inline(always)]
    pub fn is_unaccepted(self) -> bool {
        self.sock.follow(block_offset!(sock_socket)).is_null()
    }

    /// Null for a socket that the kernel itself uses, as for NFS.
    #[inline(always)]
    pub fn file(self) -> Address {
        let socket = Address(self.address().load(block_offset!(sock_socket)));
        if socket.is_null() { socket } else { Address(socket.load(block_offset!(socket_file))) }
    }

    #[inline(always)]
    fn peer(self) -> Address {
        Address(self.address().load(block_offset!(unix_peer)))
    }

    /// Of a Unix socket. It is zero until the peer has had an event.
    #[inline(always)]
    pub fn peer_id(self) -> u32 {
        let peer = self.peer();
        if peer.is_null() { 0 } else { peer.load::<u64>(socket_offset!(sock_cookie)) as u32 }
    }

    /// The peer's FIN takes a sequence number too, and is not counted.
    #[inline(always)]
    pub fn tcp_unread_bytes(self) -> u32 {
        let received: u32 = self.address().load(socket_offset!(tcp_received));
        let unread = received.wrapping_sub(self.address().load(socket_offset!(tcp_read))) as i32;
        let has_fin = self.state() >= state::CLOSE;
        (unread - i32::from(has_fin)).max(0) as u32
    }

    #[inline(always)]
    pub fn tcp_write_sequence(self) -> u32 {
        self.address().load(socket_offset!(tcp_written))
    }

    /// Returns a slot with the fields that arrivals, reads and writes share.
    #[inline(always)]
    pub fn slot(self, kind: u64, time_ns: u64) -> Slot {
        let slot = Slot::new(kind, time_ns).with(socket::ID, self.id.into());
        if self.is_unix {
            let has_unread = self.sock.read::<u32>(socket_offset!(sock_queued_buffers)) != 0;
            slot.with(socket::IS_UNIX, 1)
                .with(socket::HAS_UNREAD, has_unread.into())
                .with(socket::PEER_ID, self.peer_id().into())
        } else {
            let read: u32 = self.address().load(socket_offset!(tcp_read));
            slot.with(socket::HAS_UNREAD, (self.tcp_unread_bytes() != 0).into())
                .with(socket::READ_SEQUENCE, read.into())
                .with(socket::WRITE_SEQUENCE, self.tcp_write_sequence().into())
        }
    }

    /// Returns the slot for one of [`perfweave_abi::socket::step`], which has happened just now.
    #[inline(always)]
    pub fn step_slot(self, step: u32) -> Slot {
        Slot::new(slot::SOCKET_STEP, now_ns())
            .with(socket::ID, self.id.into())
            .with(socket::STEP, step.into())
    }

    /// See [`perfweave_abi::socket::Description::listener`]. An accepted Unix socket shares its listener's address.
    #[inline(always)]
    pub fn listener(self) -> u32 {
        let low_bits = |offset| listener_number(self.address().read(offset));
        if self.is_unix {
            return low_bits(block_offset!(unix_address));
        }
        let port: u16 = self.sock.read(block_offset!(sock_local_port));
        low_bits(socket_offset!(sock_namespace)) ^ u32::from(port) << 16
    }

    /// Returns the socket's role, and for a Unix socket its listener's `struct unix_address`.
    #[inline(always)]
    pub fn role(self) -> (u8, Address) {
        if self.file().is_null() {
            return (role::NONE, Address(0));
        }
        if !self.is_unix {
            // An accepted socket is a copy of its listener, and keeps the limit that `listen` was given.
            let is_accepted = self.sock.read::<u32>(socket_offset!(sock_backlog_limit)) != 0;
            return (if is_accepted { role::SERVER } else { role::CLIENT }, Address(0));
        }
        let own = self.address().follow(block_offset!(unix_address));
        let peers = self.peer().follow(block_offset!(unix_address));
        // A client that has bound an address shares it with nobody.
        let is_shared = own.read::<u32>(socket_offset!(unix_address_references)) > 1;
        match (own.is_null(), peers.is_null()) {
            (true, true) => (role::NONE, own),
            (false, has_no_name) if has_no_name || is_shared => (role::SERVER, own),
            _ => (role::CLIENT, peers),
        }
    }
}
