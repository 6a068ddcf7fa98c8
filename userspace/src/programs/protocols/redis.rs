//! Reads Redis commands, as arrays or inline. A label has the command's name and perhaps a subcommand, never an argument.

use std::sync::Arc;

use super::label::{Label, Words};
use super::message::{Message, Turn, decimal, request};
use crate::events::StreamKind;

/// An inline command must be one of these. Other commands, such as those of modules, are accepted in arrays.
static COMMANDS: Words = Words::new(
    "ACL APPEND AUTH BGSAVE BITCOUNT BLMOVE BLPOP BRPOP CLIENT CLUSTER COMMAND CONFIG DBSIZE DEBUG DECR DECRBY DEL \
    DISCARD ECHO EVAL EVALSHA EXEC EXISTS EXPIRE EXPIREAT FCALL FLUSHALL FLUSHDB FUNCTION GET GETBIT GETDEL GETEX \
    GETRANGE GETSET HDEL HELLO HEXISTS HGET HGETALL HINCRBY HKEYS HLEN HMGET HMSET HSCAN HSET HSETNX HVALS INCR INCRBY \
    INFO KEYS LATENCY LINDEX LLEN LMOVE LPOP LPUSH LRANGE LREM LSET LTRIM MEMORY MGET MODULE MONITOR MSET MULTI OBJECT \
    PERSIST PEXPIRE PFADD PFCOUNT PING PSETEX PSUBSCRIBE PSYNC PTTL PUBLISH PUBSUB QUIT RENAME REPLCONF ROLE RPOP RPUSH \
    SADD SAVE SCAN SCARD SCRIPT SELECT SENTINEL SET SETBIT SETEX SETNX SHUTDOWN SISMEMBER SLOWLOG SMEMBERS SPOP SREM \
    SSCAN SSUBSCRIBE STRLEN SUBSCRIBE SYNC TIME TTL TYPE UNLINK UNWATCH WAIT WATCH XACK XADD XGROUP XINFO XLEN XRANGE \
    XREAD XREADGROUP ZADD ZCARD ZCOUNT ZINCRBY ZPOPMIN ZRANGE ZRANGEBYSCORE ZRANK ZREM ZREVRANGE ZSCAN ZSCORE",
);
static SUBCOMMANDS: Words = Words::new(
    "CAT CHANNELS CONSUMERS COUNT CREATE CREATECONSUMER DELCONSUMER DELETE DELUSER DESTROY DOCS DOCTOR DUMP ENCODING \
    EXISTS FAILOVER FLUSH FREQ GET GET-MASTER-ADDR-BY-NAME GETKEYS GETNAME GETUSER GROUPS HELP HISTORY ID IDLETIME INFO \
    KEYSLOT KILL LATEST LEN LIST LOAD LOG MASTERS MEET MYID NO-EVICT NODES NUMPAT NUMSUB OBJECT PAUSE PURGE REFCOUNT \
    RELOAD REPLICAS REPLY RESET RESETSTAT RESTORE REWRITE SAVE SENTINELS SET SETID SETINFO SETNAME SETSLOT SETUSER \
    SHARDS SLEEP SLOTS STATS STREAM TRACKING UNBLOCK UNLOAD UNPAUSE USAGE USERS WHOAMI",
);

struct Command<'a> {
    name: Arc<[u8]>,
    /// The first argument, which is empty if the command has none and `None` if it was not copied whole.
    argument: Option<&'a [u8]>,
    /// Where the command ends in the turn, if that is known.
    end: Option<usize>,
}

pub fn read(turn: Turn) -> Message {
    let first = match read_command(turn, 0) {
        Ok(command) => command,
        Err(message) => return message,
    };
    let (mut stream, mut end) = (stream_kind(&first.name), first.end);
    let (mut is_in_transaction, mut is_pipeline) = (*first.name == *b"MULTI", false);
    while stream.is_none()
        && let Some(offset) = end.filter(|&end| end < turn.sent_bytes)
    {
        is_pipeline |= !is_in_transaction;
        let Ok(next) = read_command(Turn { is_known: true, ..turn }, offset) else { break };
        is_in_transaction &= !matches!(&*next.name, b"EXEC" | b"DISCARD");
        (stream, end) = (stream_kind(&next.name), next.end);
    }
    if let Some(kind) = stream.or(is_pipeline.then_some(StreamKind::Pipeline)) {
        return Message::Stream(kind);
    }
    match first.argument {
        _ if !is_container(&first.name) => request(first.name),
        None if turn.can_grow => Message::NeedsMore,
        Some(word) if let Some(subcommand) = SUBCOMMANDS.get(word) => {
            let mut label = Label::new();
            [&first.name, &b" "[..], subcommand].iter().for_each(|part| label.push(part));
            request(label.finish().into())
        }
        _ => request(first.name),
    }
}

fn is_container(name: &[u8]) -> bool {
    matches!(
        name,
        b"ACL"
            | b"CLIENT"
            | b"CLUSTER"
            | b"COMMAND"
            | b"CONFIG"
            | b"DEBUG"
            | b"FUNCTION"
            | b"LATENCY"
            | b"MEMORY"
            | b"MODULE"
            | b"OBJECT"
            | b"PUBSUB"
            | b"SCRIPT"
            | b"SENTINEL"
            | b"SLOWLOG"
            | b"XGROUP"
            | b"XINFO"
    )
}

fn stream_kind(name: &[u8]) -> Option<StreamKind> {
    match name {
        b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" | b"MONITOR" => Some(StreamKind::Subscription),
        b"PSYNC" | b"SYNC" | b"REPLCONF" => Some(StreamKind::Replication),
        _ => None,
    }
}

/// The error is `NeedsMore` or `Unknown`.
fn read_command(turn: Turn<'_>, mut offset: usize) -> Result<Command<'_>, Message> {
    if turn.bytes.get(offset) != Some(&b'*') {
        return read_inline(turn, offset);
    }
    let count = take_length(turn, &mut offset, b'*')?;
    let mut take_string = || {
        let length = take_length(turn, &mut offset, b'$')?;
        offset += length + 2;
        Ok((turn.bytes.get(offset - length - 2..offset - 2), length))
    };
    let name = match take_string()? {
        (_, length) if count == 0 || length > Words::LONGEST_BYTES => return Err(Message::Unknown),
        (None, _) => return Err(Message::NeedsMore),
        (Some(word), _) if let Some(name) = COMMANDS.get(word) => name.clone(),
        (Some(word @ [_, ..]), _)
            if word.iter().all(|byte| byte.is_ascii_alphabetic() || b"._-".contains(byte)) =>
        {
            word.iter().map(u8::to_ascii_uppercase).collect()
        }
        _ => return Err(Message::Unknown),
    };
    let mut argument = (count == 1).then_some(&[][..]);
    for index in 1..count {
        match take_string() {
            Ok((string, _)) if index == 1 => argument = string,
            Ok(_) => {}
            Err(Message::NeedsMore) => return Ok(Command { name, argument, end: None }),
            Err(message) => return Err(message),
        }
    }
    Ok(Command { name, argument, end: Some(offset) })
}

/// Reads a line such as `*3` or `$5`.
fn take_length(turn: Turn, offset: &mut usize, marker: u8) -> Result<usize, Message> {
    let (&first, rest) = turn.after(*offset).split_first().ok_or(Message::NeedsMore)?;
    let (digits, after) =
        rest.split_at(rest.iter().take(12).take_while(|byte| byte.is_ascii_digit()).count());
    *offset += digits.len() + 3;
    match after {
        [b'\r', b'\n', ..] if first == marker => decimal(digits).ok_or(Message::Unknown),
        [] | [b'\r'] if first == marker => Err(Message::NeedsMore),
        _ => Err(Message::Unknown),
    }
}

fn read_inline(turn: Turn<'_>, offset: usize) -> Result<Command<'_>, Message> {
    let rest = turn.after(offset);
    let line_bytes = memchr::memchr(b'\n', rest);
    let line = &rest[..line_bytes.unwrap_or(rest.len())];
    let mut words = line.split(|byte| b" \r".contains(byte));
    let word = words.next().unwrap_or_default();
    if word.len() == rest.len() && word.len() < 16 && word.iter().all(u8::is_ascii_alphabetic) {
        return Err(Message::NeedsMore);
    }
    let name = COMMANDS.get(word).ok_or(Message::Unknown)?.clone();
    let is_foreign =
        |word: &[u8]| word.starts_with(b"HTTP/") || !word.iter().all(u8::is_ascii_graphic);
    match line_bytes {
        _ if !turn.is_known && words.clone().any(is_foreign) => Err(Message::Unknown),
        Some(bytes) => Ok(Command {
            name,
            argument: words.next().or(Some(b"")),
            end: Some(offset + bytes + 1),
        }),
        None if turn.is_known && !turn.can_grow => Ok(Command { name, argument: None, end: None }),
        None => Err(Message::NeedsMore),
    }
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::tests::{alone, byte_by_byte, cut, in_turn, redis};

    #[test]
    fn commands_are_labelled_by_name() {
        for (commands, expected) in [
            ("get key", "GET"),
            ("json.set key $ 1", "JSON.SET"),
            ("config get save", "CONFIG GET"),
            ("config word", "CONFIG"),
            ("COMMAND", "COMMAND"),
            ("psubscribe a", "Stream(Subscription)"),
            ("REPLCONF ACK 1", "Stream(Replication)"),
        ] {
            assert_eq!([alone(redis(commands)), byte_by_byte(&redis(commands))], [expected; 2]);
        }
        assert_eq!(alone(redis("multi|incr a|exec")), "MULTI");
        assert_eq!(alone(redis("multi|incr a|exec|get a")), "Stream(Pipeline)");
        assert_eq!(alone(redis("get a|get b")), "Stream(Pipeline)");
        assert_eq!(cut(redis("set key value"), 20), "SET");
    }

    #[test]
    fn inline_commands_come_from_a_list() {
        let turns =
            ["word\r\n", "get a\r\n", "set a b\r\n", "get a\r\n", "client list\n", "word\r\n"];
        assert_eq!(in_turn(&turns), ["Unknown", "get", "SET", "GET", "CLIENT LIST", "Malformed"]);
    }
}
