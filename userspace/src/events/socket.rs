//! Describes what the probes see of sockets, and the turns that the recorder finds in that.
//!
//! A *turn* is a client's message with the server's reply to it. At the server's end a turn is a request, and at the
//! client's end it is a call.

use std::sync::Arc;

use perfweave_abi::socket::SHORT_PAYLOAD_BYTES;
use smallvec::SmallVec;

use super::perf_data::record::TaskId;
use super::request::Ending;

/// A number that no other socket of this machine has had lately.
pub type SocketId = u32;

/// A socket's listening address, as in `127.0.0.1:80`, `[::1]:80`, `/run/app.sock` or `@abstract`.
pub type Address = Arc<[u8]>;

/// A report of the probes. It never reaches a file, and neither does its payload.
#[derive(Clone, Debug)]
pub enum SocketEvent {
    Description(Arc<SocketDescription>),
    Activity(SocketActivity),
    /// A read or a write, with the first bytes of its payload.
    Transfer(Arc<(SocketActivity, SmallVec<[u8; SHORT_PAYLOAD_BYTES]>)>),
}

#[derive(Clone, Debug)]
pub struct SocketDescription {
    pub socket: SocketId,
    pub task: TaskId,
    /// A number that all the connections of one listener share.
    pub listener: u32,
    pub descriptor: Option<u32>,
    pub is_server: bool,
    pub is_unix: bool,
    /// The two are the same for a Unix socket.
    pub local: Address,
    pub peer: Address,
}

/// Something that happened to a socket. The slot's fields are in [`perfweave_abi::slot::socket`].
pub type SocketActivity = perfweave_abi::slot::Slot;

/// What a turn is to the process that was recorded. Files store the numbers of the variants of this type and of the
/// next two, so their order must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TurnKind {
    Request,
    Call,
    /// The making of a TCP connection, which is no call but takes a request's time as one does.
    Connect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnEnding {
    Answered,
    /// The connection closed before any reply.
    Unanswered,
    /// Events were lost during the turn, or the recorder forgot its connection to save memory.
    Lost,
    /// The turn was part of setting up the connection.
    Handshake,
    /// The bytes were no turn of their own: a goodbye, a part of a stream, or more of an earlier request.
    Dismissed,
}

impl TurnEnding {
    /// Returns how the request or the call ended, or `None` if the turn was neither.
    pub fn as_ending(self) -> Option<Ending> {
        match self {
            Self::Answered => Some(Ending::Finished),
            Self::Unanswered => Some(Ending::Unanswered),
            Self::Lost => Some(Ending::Lost),
            Self::Handshake | Self::Dismissed => None,
        }
    }
}

/// What the recorder saw on a connection and could not report as turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NoteKind {
    Http2,
    WebSocket,
    Replication,
    Subscription,
    /// Several requests were sent at once. The connection's other turns are still reported.
    Pipeline,
    /// Both ends send without waiting for each other, in a protocol that is not known.
    Interleaved,
    /// A message was not valid in its connection's protocol. It is a turn without a label.
    Malformed,
    /// Connections were forgotten, because there were too many.
    Forgotten,
}

impl NoteKind {
    /// Returns the name that the kind has in JSON and metrics.
    pub fn name(self) -> &'static str {
        [
            "http2",
            "websocket",
            "replication",
            "subscription",
            "pipeline",
            "interleaved",
            "malformed",
            "forgotten",
        ][self as usize]
    }
}

/// The ways in which a connection does not take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    Http2,
    WebSocket,
    Replication,
    Subscription,
    Pipeline,
    Interleaved,
}

impl From<StreamKind> for NoteKind {
    fn from(kind: StreamKind) -> Self {
        match kind {
            StreamKind::Http2 => Self::Http2,
            StreamKind::WebSocket => Self::WebSocket,
            StreamKind::Replication => Self::Replication,
            StreamKind::Subscription => Self::Subscription,
            StreamKind::Pipeline => Self::Pipeline,
            StreamKind::Interleaved => Self::Interleaved,
        }
    }
}

/// Returns the port of a TCP address, or `None` for a Unix socket's.
pub fn port_of(address: &[u8]) -> Option<u16> {
    Some(str::from_utf8(address).ok()?.parse::<std::net::SocketAddr>().ok()?.port())
}
