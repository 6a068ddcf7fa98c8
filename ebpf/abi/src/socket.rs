//! The records of `--sockets`. The probes report what happens to a socket, and the recorder finds the turns in that.
//!
//! A usual event is one slot, whose fields are in [`crate::slot::socket`]. A description, and a slot that has payload
//! with it, go through the requests ring.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::lifecycle::{Header, Ids};
use crate::slot::Slot;

/// Entries in the table of the sockets that the probes have met, indexed by a socket's id modulo this. The recorder
/// clears the table now and then, so that a description which it has lost or forgotten comes again.
pub const KNOWN_ENTRIES: u32 = 1 << 16;

/// The most payload that is copied from one read or write.
pub const PAYLOAD_BYTES: usize = 1024;
/// A payload of this size or less gets a shorter record.
pub const SHORT_PAYLOAD_BYTES: usize = 192;

/// A reply is copied only if it begins as MySQL's answer to a prepare does, since that has the statement's id. The
/// mask ignores the low bit of the packet's length, which is 12 or 13.
pub const WANTED_REPLY: u64 = 0x00_0100_000c;
pub const WANTED_REPLY_MASK: u64 = 0xff_ffff_fffe;
pub const REPLY_BYTES: u32 = 16;

/// Which end of a connection a socket is.
pub mod role {
    /// The socket is no target's, or is half of a socket pair.
    pub const NONE: u8 = 0;
    pub const SERVER: u8 = 1;
    pub const CLIENT: u8 = 2;
}

/// The steps in a connection's life. All but the last two are TCP's alone.
pub mod step {
    /// The connection has entered its listener's accept queue.
    pub const OPENED: u32 = 0;
    pub const CONNECTING: u32 = 1;
    pub const CONNECTED: u32 = 2;
    pub const PEER_SHUT: u32 = 3;
    /// This end will write no more.
    pub const SHUT: u32 = 4;
    pub const CLOSED: u32 = 5;
    /// The socket has turned out to have no role, and will have no further events.
    pub const IGNORED: u32 = 6;
    /// The socket is a Unix listener, to which the slot's task has connected.
    pub const UNIX_CONNECT: u32 = 7;
}

/// A target's socket. It comes before the first event of each process that uses the socket.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Description {
    pub header: Header,
    pub ids: Ids,
    pub socket: u32,
    /// A number that all the connections of one listener share.
    pub listener: u32,
    /// -1 if the system call was not given the socket's descriptor.
    pub descriptor: i32,
    /// Of [`role`].
    pub role: u16,
    /// `AF_*`
    pub family: u16,
    pub local_port: u16,
    /// In the network's byte order.
    pub peer_port: [u8; 2],
    /// An IPv4 address takes the first four bytes.
    pub local_address: [u8; 16],
    pub peer_address: [u8; 16],
    /// Of the `sun_path` of a Unix socket's listener.
    pub path_bytes: u32,
    pub path: [u8; 108],
    pub padding: u32,
}

/// A read or a write. The first bytes of its payload follow.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Transfer {
    pub header: Header,
    pub slot: Slot,
    pub payload_bytes: u64,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TransferWithPayload<const N: usize> {
    pub transfer: Transfer,
    pub payload: [u8; N],
}

const _: () = assert!(size_of::<Description>() == 192 && size_of::<Transfer>() == 56);
