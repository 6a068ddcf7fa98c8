//! Recognises a connection's protocol, and hands each turn to that protocol's reader.

use perfweave_abi::socket::PAYLOAD_BYTES;

use super::label::constant;
use super::message::{Message, Turn, request};
use super::statements::Statements;
use super::{fastcgi, http, memcached, mysql, opaque, postgres, redis};
use crate::events::StreamKind;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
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
    pub(super) protocol: Option<Protocol>,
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
            bytes: &prefix[..prefix.len().min(PAYLOAD_BYTES)],
            sent_bytes: sent_bytes.max(prefix.len()),
            can_grow: prefix.len() >= sent_bytes && prefix.len() < PAYLOAD_BYTES,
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
