//! Reads what PostgreSQL's clients send. The messages up to one Sync are one request, which is labelled by the first
//! statement that is not BEGIN.

use std::sync::Arc;

use super::label::{Label, constant, is_among, preparing};
use super::message::{Message, Turn, big_endian, request};
use super::sql::{self, Opening};
use super::sql_lexer::Dialect;
use super::statements::Statements;
use crate::events::StreamKind;

/// The length of a message's kind and length, and so of a whole Sync or Terminate.
const HEADER_BYTES: usize = 5;
/// The length of a Describe of the unnamed statement and a Sync.
const DESCRIBE_AND_SYNC_BYTES: usize = 12;

/// What the messages of a turn have shown so far.
#[derive(Default)]
struct Batch {
    executed: Option<Arc<[u8]>>,
    /// The first statement that was parsed and is not BEGIN, and whether the turn has no room left to run it.
    parsed: Option<(Arc<[u8]>, bool)>,
    /// The label of the turn if it neither parses nor runs a statement.
    other: Option<Arc<[u8]>>,
    /// Whether a Query, a Sync or a FunctionCall has ended a request.
    has_ended: bool,
    is_flushed: bool,
    is_pipeline: bool,
    /// Whether the turn is too well formed to be in another protocol.
    is_proven: bool,
}

pub fn read(turn: Turn, statements: &mut Statements) -> Message {
    match turn.bytes.first() {
        None => return Message::NeedsMore,
        Some(0) => return read_startup(turn),
        Some(b'p' | b'd' | b'c' | b'f') => return read_follow_up(turn),
        Some(_) => {}
    }
    let mut batch = Batch { is_proven: turn.is_known, ..Batch::default() };
    // A message may have 1 GiB, but a length over 16 MiB is more likely to be another protocol's bytes.
    let highest_byte = if turn.is_known { 0x3f } else { 0 };
    let mut offset = 0;
    while let Some(&kind) = turn.bytes.get(offset) {
        if !b"QPBDECSHFXdcf".contains(&kind)
            || turn.bytes.get(offset + 1).is_some_and(|&byte| byte > highest_byte)
        {
            return Message::Unknown;
        }
        let Some(length) = turn.bytes.get(offset + 1..offset + HEADER_BYTES).map(big_endian) else {
            break;
        };
        let end = offset + 1 + length;
        if length < 4 || (b"SHXc".contains(&kind) && length != 4) {
            return Message::Unknown;
        }
        batch.is_pipeline |= batch.has_ended && b"QPBDECF".contains(&kind);
        batch.is_proven |= offset > 0 || end == turn.sent_bytes;
        let body = turn.between(offset + HEADER_BYTES, end);
        if kind == b'Q' && body.starts_with(b"START_REPLICATION") {
            return Message::Stream(StreamKind::Replication);
        } else if end > turn.bytes.len() && turn.can_grow && kind != b'B' {
            break;
        } else if batch.add(kind, body, turn, end, statements).is_none() {
            return Message::Unknown;
        }
        offset = end;
    }
    // The bytes that were not copied may have replaced the unnamed statement, or may be further requests.
    let unread_bytes = if turn.can_grow { 0 } else { turn.sent_bytes.saturating_sub(offset) };
    if unread_bytes > DESCRIBE_AND_SYNC_BYTES {
        statements.remove(b"");
    }
    let is_open = turn.can_grow && !batch.has_ended && !batch.is_flushed;
    match (batch.executed, batch.parsed, batch.other) {
        _ if !batch.is_proven => Message::NeedsMore,
        _ if batch.is_pipeline || (batch.has_ended && unread_bytes > HEADER_BYTES) => {
            Message::Stream(StreamKind::Pipeline)
        }
        (Some(label), ..) if !sql::is_begin(&label) => request(label),
        (None, None, None) if turn.bytes[0] == b'X' && offset == turn.sent_bytes => Message::OneWay,
        _ if is_open => Message::NeedsMore,
        (None, Some((label, is_last)), _) if is_last || batch.has_ended || batch.is_flushed => {
            request(preparing(&label))
        }
        (_, Some((label, _)), _) | (Some(label), ..) | (.., Some(label)) => request(label),
        (None, None, None) => Message::NeedsMore,
    }
}

impl Batch {
    /// Takes in the message that ends at `end`, of which `body` was copied. Returns `None` if the message is not valid.
    fn add(
        &mut self,
        kind: u8,
        body: &[u8],
        turn: Turn,
        end: usize,
        statements: &mut Statements,
    ) -> Option<()> {
        let is_cut = end > turn.bytes.len();
        match (kind, split_string(body)) {
            (b'Q', _) => {
                let label = self.normalise(body, is_cut, turn)?.finish().into();
                (self.executed, self.has_ended) = (Some(label), true);
            }
            (b'P', Some((name, text))) => {
                let label = statements.insert(name, self.normalise(text, is_cut, turn)?.finish());
                let room = HEADER_BYTES..=DESCRIBE_AND_SYNC_BYTES + name.len();
                if self.parsed.as_ref().is_none_or(|(first, _)| sql::is_begin(first)) {
                    self.parsed =
                        Some((label, room.contains(&turn.sent_bytes.saturating_sub(end))));
                }
            }
            (b'B', Some((portal, rest))) if let Some((name, formats)) = split_string(rest) => {
                // The names are followed by a count and then by formats, each of which is 0 or 1.
                self.is_proven = self.is_proven
                    || (portal.iter().chain(name).all(u8::is_ascii_graphic)
                        && matches!(formats, [0, 0, 0, _, ..] | [0, 1..=0xff, 0, 0 | 1, ..]));
                if self.executed.as_deref().is_none_or(sql::is_begin) {
                    self.executed = Some(statements.label_of(name));
                }
            }
            (b'P' | b'B' | b'C' | b'D' | b'E', _) if is_cut => {}
            (b'C', Some(([target @ (b'S' | b'P'), name @ ..], _))) => {
                if *target == b'S' {
                    statements.remove(name);
                }
                self.name_other(|| constant!("close"));
            }
            (b'D', Some(([b'S' | b'P', ..], _))) => self.name_other(|| constant!("describe")),
            (b'E', Some((_, [_, _, _, _]))) => self.name_other(|| constant!("fetch")),
            (b'S' | b'F', _) => {
                self.name_other(|| {
                    if kind == b'S' { constant!("sync") } else { constant!("function call") }
                });
                self.has_ended = true;
            }
            (b'H', _) => self.is_flushed = true,
            (b'X' | b'd' | b'c' | b'f', _) => {}
            _ => return None,
        }
        Some(())
    }

    fn name_other(&mut self, label: impl FnOnce() -> Arc<[u8]>) {
        if self.executed.is_none() && self.parsed.is_none() {
            self.other.get_or_insert_with(label);
        }
    }

    /// Makes the label of the string at the start of `bytes`. Returns `None` if the string is no sign of PostgreSQL.
    #[inline]
    fn normalise(&mut self, bytes: &[u8], is_cut: bool, turn: Turn) -> Option<Label> {
        let text = memchr::memchr(0, bytes).map(|end| &bytes[..end]);
        let mut label = Label::new();
        let opening = sql::normalise(
            text.or(is_cut.then_some(bytes))?,
            text.is_none(),
            Dialect::Postgres,
            &mut label,
        );
        self.is_proven |= opening == Opening::Verb;
        (turn.is_known || opening != Opening::Other).then_some(label)
    }
}

/// Splits `bytes` around the null that ends a name.
fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|&byte| byte == 0).map(|end| (&bytes[..end], &bytes[end + 1..]))
}

/// Reads the first message of a connection, which has a length and a code but no kind.
fn read_startup(turn: Turn) -> Message {
    let length = big_endian(turn.between(0, 4));
    match *turn.bytes {
        [0] | [0, 0, ..] if turn.bytes.len() < 8 => Message::NeedsMore,
        // The codes 1234.5678 to 1234.5680 ask to cancel a query, for TLS and for GSS encryption.
        [0, 0, _, _, 0x04, 0xd2, 0x16, 0x2e..=0x30, ..] => Message::Handshake,
        [0, 0, _, _, 0, 3, 0, 0..=9, ..] if length > turn.bytes.len() && turn.can_grow => {
            Message::NeedsMore
        }
        [0, 0, _, _, 0, 3, 0, 0..=9, b'_' | b'a'..=b'z' | b'A'..=b'Z', ..]
            if length >= turn.sent_bytes =>
        {
            let mut strings = turn.between(8, length).split(|&byte| byte == 0);
            while let (Some(name), Some(value)) = (strings.next(), strings.next()) {
                if name == b"replication" && is_among(value, ["true", "on", "yes", "1", "database"])
                {
                    return Message::Stream(StreamKind::Replication);
                }
            }
            Message::Handshake
        }
        _ => Message::Unknown,
    }
}

/// Reads a message that answers the server: a password, or the data of a COPY.
fn read_follow_up(turn: Turn) -> Message {
    let end = 1 + big_endian(turn.between(1, HEADER_BYTES));
    let is_followed = matches!(*turn.after(end), [b'd' | b'c' | b'S', 0, ..]);
    match *turn.bytes {
        [_, 0x40..=0xff, ..] => Message::Unknown,
        _ if turn.bytes.len() < HEADER_BYTES => Message::NeedsMore,
        _ if end < HEADER_BYTES => Message::Unknown,
        // A standby's status and feedback have fixed lengths, and a null where a row of text has none.
        [b'd', 0, 0, 0, 38, b'r', 0, ..] | [b'd', 0, 0, 0, 29, b'h', 0, ..] => {
            Message::Stream(StreamKind::Replication)
        }
        [_, 0, 0, ..] if !turn.is_known && end > turn.sent_bytes => Message::NeedsMore,
        _ if !turn.is_known && end != turn.sent_bytes && !is_followed => Message::Unknown,
        [b'p', ..] => Message::Handshake,
        _ => Message::Continuation,
    }
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::tests::{
        CLIENT_HELLO, alone, byte_by_byte, cut, in_turn, postgres, startup,
    };

    const BIND_AND_RUN: &str = "B\0\0\0\0\0\0\0\0|E\0\0\0\0\0";

    #[test]
    fn a_session_is_followed_from_login_to_its_end() {
        let (turns, expected): (Vec<_>, Vec<_>) = [
            (startup("user\0replication\0replication\0off\0\0"), "Handshake"),
            (postgres("pword\0"), "Handshake"),
            (postgres("Qselect 1\0"), "select ?"),
            (postgres("Ps1\0select $1\0\0\0|DSs1\0|S"), "prepare: select ?"),
            (postgres("B\0s1\0\0\0\0\0\0\0|E\0\0\0\0\0|S"), "select ?"),
            (postgres("E\0\0\0\0\0|S"), "fetch"),
            (postgres("CSs1\0|S"), "close"),
            (postgres("B\0s1\0\0\0\0\0\0\0|E\0\0\0\0\0|S"), "prepared statement"),
            (postgres("Qbegin\0|Qselect 1\0"), "Stream(Pipeline)"),
            (postgres("S|P\0commit\0\0\0|S"), "Stream(Pipeline)"),
            (postgres(&format!("{BIND_AND_RUN}|S|X")), "commit"),
            (postgres("da row\n|c"), "Continuation"),
            (b"nonsense".to_vec(), "Malformed"),
            (postgres("X"), "OneWay"),
        ]
        .into_iter()
        .unzip();
        assert_eq!(in_turn(&turns), expected);
        assert_eq!(
            in_turn(&[b"\0\0\0\x08\x04\xd2\x16\x2f", CLIENT_HELLO]),
            ["Handshake", "TlsHello"]
        );
    }

    #[test]
    fn any_turn_shows_the_protocol() {
        let batch = postgres(&format!(
            "P\0BEGIN\0\0\0|{BIND_AND_RUN}|P\0delete from t\0\0\0|{BIND_AND_RUN}|S"
        ));
        assert_eq!([alone(&batch), byte_by_byte(&batch)], ["delete from t"; 2]);
        assert_eq!(byte_by_byte(&postgres(&format!("{BIND_AND_RUN}|S"))), "prepared statement");
        assert_eq!(
            cut(postgres("P\0select a, b from t\0\0\0|DS\0|S"), 19),
            "prepare: select a, b…"
        );
        assert_eq!(
            cut(postgres(&format!("P\0select a, b from t\0\0\0|{BIND_AND_RUN}|S")), 19),
            "select a, b…"
        );
        assert_eq!(alone(postgres("Qword\0")), "Unknown");
        let status = postgres(&format!("dr{}", "\0".repeat(33)));
        for turn in [startup("replication\0true\0\0"), postgres("QSTART_REPLICATION 0/0\0"), status]
        {
            assert_eq!(byte_by_byte(&turn), "Stream(Replication)");
        }
    }
}
