//! Turns the first bytes that a client sends in one turn on a socket into a label, for `--request-label auto`.
//!
//! A label never has a query string, fragment, header, userinfo, SQL literal or comment, key, value or password,
//! wherever the bytes are cut. Where a reader is in doubt, the label ends with `…`.
//!
//! A connection may be older than the recording, so each protocol is recognised from any turn. Each protocol's `read`
//! returns `Unknown` for bytes that are not its own, and `NeedsMore` for bytes that end too soon to tell. A reader is
//! given the same turn again after `NeedsMore`, so whatever the reader remembers must be safe to repeat.

mod fastcgi;
#[cfg(any(test, fuzzing))]
mod fuzzing;
mod http;
mod label;
mod memcached;
mod mysql;
mod opaque;
mod path;
mod postgres;
mod redis;
mod sql;
mod sql_lexer;
mod statements;
#[cfg(test)]
mod tests;

use std::sync::Arc;

#[cfg(any(test, fuzzing))]
pub use self::fuzzing::fuzz;
use self::label::constant;
use self::statements::Statements;
use crate::events::StreamKind;

/// The most bytes of a turn that are copied.
const PREFIX_BYTES: usize = 1024;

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

fn request(label: Arc<[u8]>) -> Message {
    Message::Request { label, expects_continue: false }
}

/// The start of what a client has sent since the server last replied.
#[derive(Clone, Copy)]
struct Turn<'a> {
    bytes: &'a [u8],
    sent_bytes: usize,
    /// Whether a longer prefix of this turn may still come.
    can_grow: bool,
    /// Whether the connection has already shown the reader's protocol, so that weaker evidence is enough.
    is_known: bool,
}

impl<'a> Turn<'a> {
    /// Returns the copied bytes from `offset` on, which may be none.
    fn after(&self, offset: usize) -> &'a [u8] {
        self.bytes.get(offset..).unwrap_or_default()
    }

    /// Returns as much of the bytes from `start` to `end` as was copied.
    fn between(&self, start: usize, end: usize) -> &'a [u8] {
        self.bytes.get(start..end.min(self.bytes.len())).unwrap_or_default()
    }
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Reads a length of at most twelve digits, so that sums of lengths cannot overflow.
fn decimal(digits: &[u8]) -> Option<usize> {
    ((1..=12).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, |number, digit| number * 10 + usize::from(digit - b'0')))
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http,
    Postgres,
    MySql,
    FastCgi,
    Memcached,
    Redis,
    Tls,
    Stream(StreamKind),
}

/// What is known of one connection.
#[derive(Default)]
pub struct Conversation {
    protocol: Option<Protocol>,
    /// How many turns were in no known protocol.
    unknown_turns: u8,
    mysql: mysql::Phase,
    statements: Statements,
}

impl Conversation {
    /// Says what a turn is. `prefix` is the start of the `sent_bytes` that the client has sent in the turn so far.
    /// After `NeedsMore`, call this again with a longer prefix of the same turn. `NeedsMore` is never returned for a
    /// prefix that is shorter than `sent_bytes` or has 1024 bytes, since no more will come then.
    pub fn read(&mut self, prefix: &[u8], sent_bytes: usize) -> Message {
        let turn = Turn {
            bytes: &prefix[..prefix.len().min(PREFIX_BYTES)],
            sent_bytes: sent_bytes.max(prefix.len()),
            can_grow: prefix.len() >= sent_bytes && prefix.len() < PREFIX_BYTES,
            is_known: self.protocol.is_some(),
        };
        let message = match self.protocol {
            Some(protocol) => self.read_known(protocol, turn),
            None => self.recognise(turn),
        };
        match message {
            Message::NeedsMore if turn.can_grow => {}
            Message::NeedsMore if turn.is_known => return request(constant!("…")),
            Message::Unknown if turn.is_known => return Message::Malformed,
            Message::NeedsMore | Message::Unknown => {
                *self =
                    Self { unknown_turns: self.unknown_turns.saturating_add(1), ..Self::default() };
                return Message::Unknown;
            }
            Message::TlsHello => self.settle_on(Protocol::Tls),
            Message::Stream(kind) if kind != StreamKind::Pipeline => {
                self.settle_on(Protocol::Stream(kind))
            }
            _ => {}
        }
        message
    }

    /// Learns a statement's id from the first 16 bytes or fewer of MySQL's `COM_STMT_PREPARE_OK`.
    pub fn note_reply(&mut self, prefix: &[u8]) {
        mysql::note_reply(prefix, &mut self.mysql, &mut self.statements);
    }

    /// Returns the heap bytes that the labels of prepared statements hold.
    pub fn bytes(&self) -> usize {
        self.statements.bytes()
    }

    pub fn forget_statements(&mut self) {
        self.statements = Statements::default();
    }

    /// Notes that the rest of the connection has no labels.
    fn settle_on(&mut self, protocol: Protocol) {
        *self = Self { protocol: Some(protocol), ..Self::default() };
    }

    fn read_known(&mut self, protocol: Protocol, turn: Turn) -> Message {
        match (protocol, self.read_as(protocol, turn)) {
            (Protocol::Postgres, Message::Unknown) => self.try_each(&[Protocol::Tls], turn),
            // A line such as `get key` is valid in both protocols, so memcached may have been the wrong guess.
            (Protocol::Memcached, Message::Unknown) => self.try_each(&[Protocol::Redis], turn),
            (_, message) => message,
        }
    }

    fn recognise(&mut self, turn: Turn) -> Message {
        let Some(skipped) = opaque::proxy_header_bytes(turn.bytes) else {
            return Message::NeedsMore;
        };
        let sent_bytes = turn.sent_bytes.saturating_sub(skipped);
        let turn = Turn { bytes: turn.after(skipped), sent_bytes, ..turn };
        let protocols = [
            Protocol::Http,
            Protocol::Tls,
            Protocol::Postgres,
            Protocol::FastCgi,
            Protocol::MySql,
            Protocol::Memcached,
            Protocol::Redis,
            Protocol::Stream(StreamKind::Http2),
            Protocol::Stream(StreamKind::WebSocket),
        ];
        self.try_each(&protocols, turn)
    }

    /// Adopts the first of `protocols` that recognises the turn.
    fn try_each(&mut self, protocols: &[Protocol], turn: Turn) -> Message {
        let mut undecided = Message::Unknown;
        for &protocol in protocols {
            match self.read_as(protocol, Turn { is_known: false, ..turn }) {
                Message::Unknown => {}
                Message::NeedsMore if turn.can_grow => undecided = Message::NeedsMore,
                Message::NeedsMore => {}
                message => {
                    self.protocol = Some(protocol);
                    return message;
                }
            }
        }
        undecided
    }

    fn read_as(&mut self, protocol: Protocol, turn: Turn) -> Message {
        match protocol {
            Protocol::Http => http::read(turn),
            Protocol::Postgres => postgres::read(turn, &mut self.statements),
            Protocol::MySql => mysql::read(turn, &mut self.mysql, &mut self.statements),
            Protocol::FastCgi => fastcgi::read(turn),
            Protocol::Memcached => memcached::read(turn),
            Protocol::Redis => redis::read(turn),
            Protocol::Tls => opaque::read_tls(turn),
            Protocol::Stream(kind) if turn.is_known => Message::Stream(kind),
            Protocol::Stream(StreamKind::Http2) => opaque::read_http2(turn),
            // One in 10,000 short random turns looks like a WebSocket frame, so only the early turns are tried.
            Protocol::Stream(_) if self.unknown_turns < 8 => opaque::read_websocket(turn),
            Protocol::Stream(_) => Message::Unknown,
        }
    }
}
