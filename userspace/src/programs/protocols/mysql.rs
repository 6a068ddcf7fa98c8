//! Reads what the clients of MySQL and MariaDB send. A packet has a length of three bytes and a sequence number, which
//! is 0 if the packet starts a command.

use std::sync::Arc;

use super::label::{Label, constant, preparing};
use super::message::{Message, Turn, little_endian, request};
use super::sql::{self, Opening};
use super::sql_lexer::Dialect;
use super::statements::Statements;
use crate::events::StreamKind;

const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const CHANGE_USER: u8 = 0x11;
const BINLOG_DUMP: u8 = 0x12;
const REGISTER_SLAVE: u8 = 0x15;
const STMT_PREPARE: u8 = 0x16;
const STMT_EXECUTE: u8 = 0x17;
const STMT_SEND_LONG_DATA: u8 = 0x18;
const STMT_CLOSE: u8 = 0x19;
const BINLOG_DUMP_GTID: u8 = 0x1e;
const RESET_CONNECTION: u8 = 0x1f;
const STMT_BULK_EXECUTE: u8 = 0xfa;

/// MariaDB's id for the statement that was prepared last. The label waits under this id for the server's reply.
const LAST_PREPARED: &[u8] = &[0xff; 4];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Commands,
    Login,
    /// The next reply gives the id of the statement that was prepared last.
    AwaitingId,
}

pub fn note_reply(prefix: &[u8], phase: &mut Phase, statements: &mut Statements) {
    if *phase == Phase::AwaitingId
        && let [12 | 13, 0, 0, 1, 0, a, b, c, d, ..] = *prefix
    {
        *phase = Phase::Commands;
        match statements.get(LAST_PREPARED) {
            Some(label) => drop(statements.insert(&[a, b, c, d], &label)),
            None => statements.remove(&[a, b, c, d]),
        }
    }
}

pub fn read(turn: Turn, phase: &mut Phase, statements: &mut Statements) -> Message {
    if turn.bytes.get(3).is_some_and(|&sequence| sequence != 0) {
        return read_follow_up(turn, phase);
    }
    *phase = Phase::Commands;
    let (mut offset, mut requests, mut is_proven) = (0, 0, turn.is_known);
    // The first request's label, and whether that request only prepares a statement.
    let mut first: Option<(Arc<[u8]>, bool)> = None;
    while let Some(&[a, b, c, sequence, command]) = turn.after(offset).first_chunk() {
        let length = little_endian(&[a, b, c]);
        if sequence != 0 || length == 0 {
            return Message::Unknown;
        }
        let end = offset + 4 + length;
        let (body, is_cut) = (turn.between(offset + 5, end), end > turn.bytes.len());
        is_proven |= offset > 0 || end == turn.sent_bytes;
        let label = match (command, length) {
            (QUERY | STMT_PREPARE, _) => {
                let text = if command == QUERY { without_attributes(body) } else { Some(body) };
                let mut label = Label::new();
                let opening =
                    sql::normalise(text.unwrap_or_default(), is_cut, Dialect::MySql, &mut label);
                if !turn.is_known && (opening == Opening::Other || (text.is_none() && !is_cut)) {
                    return Message::Unknown;
                } else if is_cut && turn.can_grow && first.is_none() {
                    return Message::NeedsMore;
                }
                is_proven |= opening == Opening::Verb;
                Some(if command == QUERY {
                    label.finish().into()
                } else {
                    // Only the first reply of a turn is seen, so only the first request can learn its id.
                    *phase = if first.is_none() { Phase::AwaitingId } else { Phase::Commands };
                    statements.insert(LAST_PREPARED, label.finish())
                })
            }
            (STMT_EXECUTE, 10..) | (STMT_BULK_EXECUTE, 7..) => {
                // The id is followed by flags and by a count of iterations, which is always 1.
                is_proven |= matches!(body, [_, _, _, _, 0..=15, 1, 0, 0, 0, ..]);
                let Some(id) = body.get(..4) else { break };
                match &mut first {
                    Some((_, only_prepares @ true)) if id == LAST_PREPARED => {
                        *only_prepares = false;
                        None
                    }
                    _ => Some(statements.label_of(id)),
                }
            }
            (STMT_CLOSE, 5) if is_cut => break,
            (STMT_CLOSE, 5) => {
                statements.remove(body);
                None
            }
            (QUIT, 1) | (STMT_SEND_LONG_DATA, 7..) => None,
            (BINLOG_DUMP | BINLOG_DUMP_GTID | REGISTER_SLAVE, 11..) if is_proven => {
                return Message::Stream(StreamKind::Replication);
            }
            (CHANGE_USER, 3..) if is_proven => {
                (*phase, *statements) = (Phase::Login, Statements::default());
                return Message::Handshake;
            }
            (BINLOG_DUMP | BINLOG_DUMP_GTID | REGISTER_SLAVE | CHANGE_USER, 3..1024) => break,
            (RESET_CONNECTION, 1) => {
                *statements = Statements::default();
                Some(constant!("reset connection"))
            }
            _ => match name_of(command, length, body) {
                None => return Message::Unknown,
                name => name,
            },
        };
        if let Some(label) = label {
            requests += 1;
            first.get_or_insert((label, command == STMT_PREPARE));
        }
        offset = end;
    }
    match first {
        _ if !is_proven && offset > 1 << 16 => Message::Unknown,
        _ if !is_proven => Message::NeedsMore,
        _ if requests > 1 => Message::Stream(StreamKind::Pipeline),
        // What follows a prepare and was not copied is taken to be its execute.
        Some((label, true)) if offset >= turn.sent_bytes => request(preparing(&label)),
        Some((_, true)) if turn.can_grow => Message::NeedsMore,
        Some((label, _)) => request(label),
        None if offset >= turn.sent_bytes && offset > 0 => Message::OneWay,
        None => Message::NeedsMore,
    }
}

fn name_of(command: u8, length: usize, body: &[u8]) -> Option<Arc<[u8]>> {
    Some(match (command, length) {
        (0x02, 2..=257) if !body.iter().any(u8::is_ascii_control) => constant!("init db"),
        (0x04, 2..=512) if body.first().is_none_or(|&byte| byte > b' ') => constant!("field list"),
        (0x07, 2) => constant!("refresh"),
        (0x08, 1..=2) => constant!("shutdown"),
        (0x09, 1) => constant!("statistics"),
        (0x0a, 1) => constant!("process info"),
        (0x0c, 5) => constant!("process kill"),
        (0x0d, 1) => constant!("debug"),
        (0x0e, 1) => constant!("ping"),
        (0x1a, 5) => constant!("reset statement"),
        (0x1b, 3) => constant!("set option"),
        (0x1c, 9) => constant!("fetch"),
        _ => return None,
    })
}

/// Skips the attributes that MySQL 8 puts before a query. Returns `None` if the query's start was not found.
fn without_attributes(body: &[u8]) -> Option<&[u8]> {
    // The count of attributes is followed by a count of sets, which is always 1, and no SQL has that byte.
    let (count, mut rest) = match body {
        [0, 1, text @ ..] => return Some(text),
        [count @ ..=250, 1, rest @ ..] => (usize::from(*count), rest),
        _ => return Some(body),
    };
    let nulls = rest.split_off(..count.div_ceil(8))?;
    rest = rest.strip_prefix(&[1])?;
    let mut kinds = [0; 250];
    for kind in &mut kinds[..count] {
        *kind = rest.split_off(..2)?[0];
        skip_string(&mut rest)?;
    }
    for index in (0..count).filter(|index| nulls[index / 8] >> (index % 8) & 1 == 0) {
        // Integers and floats have fixed lengths. Dates, times and strings start with their lengths.
        match kinds[index] {
            6 => Some(rest),
            1 => rest.split_off(..1),
            2 | 13 => rest.split_off(..2),
            3 | 4 | 9 => rest.split_off(..4),
            5 | 8 => rest.split_off(..8),
            _ => skip_string(&mut rest),
        }?;
    }
    Some(rest)
}

fn skip_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *rest.split_off_first()? {
        length @ ..=250 => usize::from(length),
        0xfc => little_endian(rest.split_off(..2)?),
        _ => return None,
    };
    rest.split_off(..length)
}

/// Reads a packet that answers the server: a login, a further step of authentication, or the file of LOAD DATA LOCAL.
fn read_follow_up(turn: Turn, phase: &mut Phase) -> Message {
    const PROTOCOL_41: usize = 0x200;
    const SSL: usize = 0x800;
    let length = little_endian(turn.between(0, 3));
    if turn.bytes[3] == 1 && (32..1 << 16).contains(&length) {
        // A login has flags, a packet limit, a character set and then at least 19 nulls.
        let flags = little_endian(turn.between(4, 8));
        if turn.between(13, 32).iter().any(|&byte| byte != 0)
            || (turn.bytes.len() >= 8 && flags & PROTOCOL_41 == 0)
        {
            return Message::Unknown;
        } else if turn.bytes.len() < 32 {
            return Message::NeedsMore;
        }
        *phase = Phase::Login;
        return if length == 32 && flags & SSL != 0 {
            Message::TlsHello
        } else {
            Message::Handshake
        };
    }
    match (*phase, turn.bytes[3]) {
        (Phase::Login, 2..=15) if turn.is_known => Message::Handshake,
        (_, 2..) if turn.is_known && length < 1 << 20 => Message::Continuation,
        _ => Message::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::Conversation;
    use crate::programs::protocols::tests::{
        alone, byte_by_byte, in_turn, mysql, mysql_login, say,
    };

    #[test]
    fn any_command_shows_the_protocol() {
        let execute_last = mysql(0, b"\x17\xff\xff\xff\xff\0\x01\0\0\0");
        for (turn, expected) in [
            (mysql(0, b"\x03select 1"), "select ?"),
            (mysql(0, b"\x03\0\x01select 1"), "select ?"),
            (
                mysql(
                    0,
                    b"\x03\x03\x01\x02\x01\xfe\0\x01a\xfe\0\x01b\x03\0\x01c\x02hi1234select 1",
                ),
                "select ?",
            ),
            (mysql(0, b"\x02shop"), "init db"),
            (mysql(0, b"\x0e"), "ping"),
            (mysql(0, b"\x01"), "OneWay"),
            (mysql(0, b"\x12\x04\0\0\0\0\0\x01\0\0\0log"), "Stream(Replication)"),
            (execute_last.clone(), "prepared statement"),
            (mysql_login(0x0a, b""), "TlsHello"),
        ] {
            assert_eq!([alone(&turn), byte_by_byte(&turn)], [expected; 2]);
        }
        assert_eq!(alone([mysql(0, b"\x16select ?"), execute_last].concat()), "select ?");
        assert_eq!(alone([mysql(0, b"\x19\x01\0\0\0"), mysql(0, b"\x0e")].concat()), "ping");
        assert_eq!(alone(mysql(0, b"\x03select 1").repeat(2)), "Stream(Pipeline)");
        assert_eq!(alone(mysql(0, b"\x03word")), "Unknown");
    }

    #[test]
    fn packets_that_answer_the_server_are_no_requests() {
        let turns = [
            mysql_login(0x02, b"bob\0"),
            mysql(3, b"word"),
            mysql(0, b"\x03load data"),
            mysql(2, b"a,b"),
        ];
        assert_eq!(in_turn(&turns), ["Handshake", "Handshake", "load data", "Continuation"]);
    }

    #[test]
    fn the_reply_to_a_prepare_gives_the_id() {
        let mut conversation = Conversation::default();
        let execute = mysql(0, b"\x17\x07\0\0\0\0\x01\0\0\0");
        assert_eq!(say(&mut conversation, &mysql(0, b"\x16select ?")), "prepare: select ?");
        conversation.note_reply(b"\x0c\0\0\x01\0\x07\0\0\0\x01\0\x01\0\0\0\0");
        assert_eq!(say(&mut conversation, &mysql(0, b"\x16commit")), "prepare: commit");
        assert_eq!(say(&mut conversation, &execute), "select ?");
        conversation.note_reply(b"\x0c\0\0\x01\0\x07\0\0\0\x01\0\x01\0\0\0\0");
        assert_eq!(say(&mut conversation, &execute), "select ?");
        conversation.forget_statements();
        assert_eq!(
            (conversation.bytes(), &*say(&mut conversation, &execute)),
            (0, "prepared statement")
        );
    }
}
