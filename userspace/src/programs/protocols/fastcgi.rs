//! Reads FastCGI requests, and labels each as the HTTP request that it carries.

use perfweave_abi::socket::PAYLOAD_BYTES;
use smallvec::SmallVec;

use super::label::constant;
use super::message::{Message, Turn, big_endian, request};
use super::path;

const BEGIN_REQUEST: u8 = 1;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const GET_VALUES: u8 = 9;

pub fn read(turn: Turn) -> Message {
    let mut offset = match *turn.bytes {
        [1, BEGIN_REQUEST, _, _, 0, 8, padding, _, 0, 1..=3, ..] => 16 + usize::from(padding),
        [] | [1] | [1, BEGIN_REQUEST, ..] if turn.bytes.len() < 10 => return Message::NeedsMore,
        [1, STDIN, ..] if turn.is_known => return Message::Continuation,
        [1, GET_VALUES, ..] if turn.is_known => return Message::Handshake,
        _ => return Message::Unknown,
    };
    // A pair of name and value may span two records.
    let mut pairs = SmallVec::<[u8; PAYLOAD_BYTES]>::new();
    let mut has_ended = false;
    while !has_ended
        && let Some(&[version, kind, _, _, high, low, padding, _]) =
            turn.after(offset).first_chunk()
    {
        if (version, kind) != (1, PARAMS) {
            return Message::Unknown;
        }
        let end = offset + 8 + big_endian(&[high, low]);
        pairs.extend_from_slice(turn.between(offset + 8, end));
        has_ended = end == offset + 8;
        offset = end + usize::from(padding);
    }
    let (mut method, mut uri, mut script, mut document) = (None, None, None, None);
    let mut rest = &pairs[..];
    while (method.is_none() || uri.is_none())
        && let Some((name, value, is_cut)) = take_pair(&mut rest)
    {
        match name {
            _ if is_cut && turn.can_grow => break,
            b"REQUEST_METHOD" if !is_cut && path::is_method(value) => method = Some(value),
            b"REQUEST_URI" => uri = Some((value, is_cut)),
            b"SCRIPT_NAME" if !value.is_empty() => script = Some((value, is_cut)),
            b"DOCUMENT_URI" => document = Some((value, is_cut)),
            _ => {}
        }
    }
    if turn.can_grow && !has_ended && (method.is_none() || uri.is_none()) {
        return Message::NeedsMore;
    }
    let (target, is_cut) = uri.or(script).or(document).unwrap_or((b"", true));
    request(method.map_or_else(|| constant!("…"), |method| path::label(method, target, is_cut)))
}

/// Returns a name, its value, and whether the value is cut.
fn take_pair<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8], bool)> {
    let mut take_length = || match *rest.first()? {
        0..0x80 => rest.split_off(..1).map(big_endian),
        _ => rest.split_off(..4).map(|bytes| big_endian(bytes) & 0x7fff_ffff),
    };
    let (name_bytes, value_bytes) = (take_length()?, take_length()?);
    let name = rest.split_off(..name_bytes)?;
    let value = rest.split_off(..value_bytes.min(rest.len()))?;
    Some((name, value, value.len() < value_bytes))
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::tests::{alone, byte_by_byte, cut, fastcgi};

    #[test]
    fn the_uri_is_preferred_to_the_script() {
        let pairs = [
            ("REQUEST_METHOD", "GET"),
            ("SCRIPT_NAME", "/index.php"),
            ("REQUEST_URI", "/a/12/bcd"),
        ];
        let whole = fastcgi(&pairs);
        assert_eq!([alone(&whole), byte_by_byte(&whole)], ["GET /a/{id}/bcd"; 2]);
        assert_eq!(cut(&whole, whole.len() - 11), "GET /a/{id}/…");
        assert_eq!(byte_by_byte(&fastcgi(&pairs[..2])), "GET /index.php");
    }
}
