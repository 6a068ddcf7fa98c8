//! Reads memcached's text, meta and binary commands. A label is always a name from a fixed list.

use std::sync::Arc;

use super::label::Words;
use super::message::{Message, Turn, big_endian, decimal, request};
use crate::events::StreamKind;

static NAMES: Words = Words::new(
    "add append cache_memlimit cas decr delete flush_all gat gats get gets incr lru lru_crawler ma md me mg mn ms noop \
    prepend quit replace set shutdown slabs stats touch verbosity version watch",
);

const BINARY_MAGIC: u8 = 0x80;

#[derive(PartialEq)]
enum Reply {
    Always,
    Never,
    /// The command is a quiet get, which is one key of a multi-get.
    OnHit,
}

struct Command {
    name: &'static Arc<[u8]>,
    reply: Reply,
    /// Where the command ends in the turn, which may be past the bytes that were sent.
    end: usize,
}

pub fn read(mut turn: Turn) -> Message {
    let read_command =
        if turn.bytes.first() == Some(&BINARY_MAGIC) { read_binary } else { read_text };
    let (mut offset, mut first) = (0, None::<Command>);
    while offset == 0 || offset < turn.sent_bytes {
        let command = match (read_command(turn, offset), &first) {
            (Ok(command), _) => command,
            (Err(Message::NeedsMore), Some(_)) => break,
            (Err(message), _) => return message,
        };
        (offset, turn.is_known) = (command.end, true);
        match &mut first {
            _ if command.reply == Reply::Never => {}
            None => first = Some(command),
            Some(first)
                if first.reply == Reply::OnHit
                    && (first.name == command.name || **command.name == *b"noop") =>
            {
                first.reply = command.reply;
            }
            Some(_) => return Message::Stream(StreamKind::Pipeline),
        }
    }
    match first {
        Some(first) if first.reply == Reply::Always && offset < turn.sent_bytes => {
            Message::Stream(StreamKind::Pipeline)
        }
        Some(first) => request(first.name.clone()),
        None => Message::OneWay,
    }
}

/// The error is what the whole turn is instead.
fn read_text(turn: Turn, offset: usize) -> Result<Command, Message> {
    let rest = turn.after(offset);
    let line_bytes = memchr::memchr(b'\n', rest);
    let line = &rest[..line_bytes.unwrap_or(rest.len())];
    let (word, arguments) =
        line.split_at(line.iter().take_while(|&&byte| matches!(byte, b'a'..=b'z' | b'_')).count());
    if word.len() == rest.len() && word.len() < 16 {
        return Err(Message::NeedsMore);
    }
    let name = NAMES
        .get(word)
        .filter(|_| matches!(arguments, [] | [b' ' | b'\r', ..]))
        .ok_or(Message::Unknown)?;
    let Some(line_bytes) = line_bytes else {
        // Only a multi-get has a line that is longer than the prefix.
        let is_multi_get = matches!(word, b"get" | b"gets" | b"gat" | b"gats") && line.len() >= 256;
        let is_named = !turn.can_grow && (turn.is_known || is_multi_get);
        return if is_named {
            Ok(Command { name, reply: Reply::Always, end: usize::MAX })
        } else {
            Err(Message::NeedsMore)
        };
    };
    let mut arguments =
        arguments.trim_ascii().split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let number = |index| arguments.clone().nth(index).and_then(decimal);
    let (data_bytes, may_be_quiet) = match word {
        _ if !turn.is_known
            && (!line.ends_with(b"\r") || line.trim_ascii().ends_with(b" HTTP/1.1")) =>
        {
            (None, false)
        }
        b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas" => {
            (number(3).map(|bytes| bytes + 2), true)
        }
        b"ms" => (number(1).map(|bytes| bytes + 2), false),
        b"incr" | b"decr" => (arguments.clone().nth(1).map(|_| 0), true),
        b"delete" | b"touch" => (Some(0), arguments.clone().count() > 1),
        _ => (Some(0), matches!(word, b"flush_all" | b"verbosity" | b"cache_memlimit")),
    };
    let is_quiet = word == b"quit" || (may_be_quiet && arguments.next_back() == Some(b"noreply"));
    let end = offset + line_bytes + 1 + data_bytes.ok_or(Message::Unknown)?;
    Ok(Command { name, reply: if is_quiet { Reply::Never } else { Reply::Always }, end })
}

/// The error is what the whole turn is instead.
fn read_binary(turn: Turn, offset: usize) -> Result<Command, Message> {
    let rest = turn.after(offset);
    let &[BINARY_MAGIC, opcode, 0, key_bytes, extra_bytes @ 0..=20, 0, _, _, 0..=3, ..] = rest
    else {
        let may_be_header =
            rest.len() < 9 && matches!(rest, [] | [BINARY_MAGIC] | [BINARY_MAGIC, 0..=0x24, ..]);
        return Err(if may_be_header { Message::NeedsMore } else { Message::Unknown });
    };
    let body_bytes = big_endian(rest.get(8..12).ok_or(Message::NeedsMore)?);
    let name = match opcode {
        _ if body_bytes < usize::from(key_bytes) + usize::from(extra_bytes) => "",
        0x00 | 0x09 | 0x0c | 0x0d => "get",
        0x01 | 0x11 => "set",
        0x02 | 0x12 => "add",
        0x03 | 0x13 => "replace",
        0x04 | 0x14 => "delete",
        0x05 | 0x15 => "incr",
        0x06 | 0x16 => "decr",
        0x07 | 0x17 => "quit",
        0x08 | 0x18 => "flush_all",
        0x0a => "noop",
        0x0b => "version",
        0x0e | 0x19 => "append",
        0x0f | 0x1a => "prepend",
        0x10 => "stats",
        0x1b => "verbosity",
        0x1c => "touch",
        0x1d | 0x1e | 0x23 | 0x24 => "gat",
        0x20..=0x22 => return Err(Message::Handshake),
        _ => "",
    };
    // Only these commands lack a key, so a run of nulls after the magic byte is not a get.
    let needs_key = !matches!(opcode, 0x07 | 0x08 | 0x0a | 0x0b | 0x10 | 0x17 | 0x18 | 0x1b);
    let name = NAMES
        .get(name.as_bytes())
        .filter(|_| key_bytes > 0 || !needs_key)
        .ok_or(Message::Unknown)?;
    let reply = match opcode {
        0x07 | 0x11..=0x1a => Reply::Never,
        0x09 | 0x0d | 0x1e | 0x24 => Reply::OnHit,
        _ => Reply::Always,
    };
    Ok(Command { name, reply, end: offset + 24 + body_bytes })
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::tests::{alone, byte_by_byte, cut, memcached};

    #[test]
    fn text_and_meta_commands_are_labelled_by_name() {
        for (text, expected) in [
            ("get a noreply\r\n", "get"),
            ("set a 0 0 7\r\nget a\r\n\r\n", "set"),
            ("ms a 2 T1\r\nhi\r\n", "ms"),
            ("set a 0 0 2 noreply\r\nhi\r\n", "OneWay"),
            ("delete a noreply\r\nincr a 1\r\n", "incr"),
            ("mg a v q\r\nmn\r\n", "Stream(Pipeline)"),
            ("quit\r\n", "OneWay"),
        ] {
            assert_eq!(alone(text), expected, "{text}");
        }
        assert_eq!(cut(format!("gets{}\r\n", " key".repeat(500)), 1024), "gets");
    }

    #[test]
    fn a_binary_multi_get_is_one_request() {
        let [get, quiet_get, noop] =
            [memcached(0x00, "a"), memcached(0x0d, "a"), memcached(0x0a, "")];
        assert_eq!(byte_by_byte(&get), "get");
        assert_eq!(alone([quiet_get.repeat(3), noop].concat()), "get");
        assert_eq!(cut(quiet_get.repeat(100), 1024), "get");
        assert_eq!(alone(get.repeat(2)), "Stream(Pipeline)");
        assert_eq!(alone(memcached(0x11, "a")), "OneWay");
        assert_eq!(alone(memcached(0x21, "PLAIN")), "Handshake");
    }
}
