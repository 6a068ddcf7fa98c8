//! What each protocol's reader is given, and what it returns.

use std::sync::Arc;

use crate::events::StreamKind;

/// What a client's turn is.
#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    /// The bytes end too soon to tell, and more may come.
    NeedsMore,
    /// The bytes are in no protocol that we know, and the connection has not shown one. This is not an error.
    Unknown,
    /// The connection has spoken a known protocol, and the bytes are not valid in that protocol.
    Malformed,
    /// The label is `…` alone if too little of the request was copied to name it.
    Request {
        label: Arc<[u8]>,
        /// The request has HTTP's `Expect: 100-continue`, so its body follows the server's first reply.
        expects_continue: bool,
    },
    /// The client is logging in, negotiating encryption or cancelling a query.
    Handshake,
    /// The message gets no reply, and no request follows it in the same bytes.
    OneWay,
    /// The bytes belong to the previous request, although the server has already sent something.
    Continuation,
    /// The client is starting TLS.
    TlsHello,
    /// The bytes are any other TLS record.
    Encrypted,
    /// `Pipeline` is about this turn only. The other kinds are about the rest of the connection.
    Stream(StreamKind),
}

pub fn request(label: Arc<[u8]>) -> Message {
    Message::Request { label, expects_continue: false }
}

/// The start of what a client has sent since the server last replied.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub bytes: &'a [u8],
    pub sent_bytes: usize,
    /// Whether a longer prefix of this turn may still come.
    pub can_grow: bool,
    /// Whether the connection has already shown the reader's protocol, so that weaker evidence is enough.
    pub is_known: bool,
}

impl<'a> Turn<'a> {
    /// Returns the copied bytes from `offset` on, which may be none.
    pub fn after(&self, offset: usize) -> &'a [u8] {
        self.bytes.get(offset..).unwrap_or_default()
    }

    /// Returns as much of the bytes from `start` to `end` as was copied.
    pub fn between(&self, start: usize, end: usize) -> &'a [u8] {
        self.bytes.get(start..end.min(self.bytes.len())).unwrap_or_default()
    }
}

pub fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

pub fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Reads a length of at most twelve digits, so that sums of lengths cannot overflow.
pub fn decimal(digits: &[u8]) -> Option<usize> {
    ((1..=12).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
}
