//! Recognises the framing that yields no label: TLS records, HTTP/2 and WebSocket frames, and PROXY protocol headers.

use super::message::{Message, Turn, big_endian};
use crate::events::StreamKind;

/// Returns the length of the PROXY header in front of `bytes`, which is 0 if there is none, or `None` if the bytes end
/// too soon to tell.
pub fn proxy_header_bytes(bytes: &[u8]) -> Option<usize> {
    const VERSION_2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
    const LONGEST_LINE_BYTES: usize = 107;
    if bytes.starts_with(VERSION_2) {
        Some(16 + big_endian(bytes.get(14..16)?))
    } else if bytes.starts_with(b"PROXY TCP") || bytes.starts_with(b"PROXY UNKNOWN") {
        let line_end = bytes.iter().take(LONGEST_LINE_BYTES).position(|&byte| byte == b'\n');
        line_end.map(|end| end + 1).or((bytes.len() >= LONGEST_LINE_BYTES).then_some(0))
    } else {
        (!VERSION_2.starts_with(bytes)).then_some(0)
    }
}

pub fn read_tls(turn: Turn) -> Message {
    const CHANGE_CIPHER_SPEC: u8 = 20;
    const ALERT: u8 = 21;
    const HANDSHAKE: u8 = 22;
    const DATA: u8 = 23;
    match *turn.bytes {
        // The version inside a ClientHello tells the hello from an encrypted handshake message that starts with 1.
        [HANDSHAKE, 3, 0..=4, 0..=0x40, _, 1, 0, _, _, 3, ..] => Message::TlsHello,
        [HANDSHAKE, 3, 0..=4, ..] if turn.bytes.len() < 10 && turn.can_grow => Message::NeedsMore,
        [HANDSHAKE, 3, 0..=4, 0..=0x40, _, ref rest @ ..]
            if rest.len() < 5 && rest.first().is_none_or(|&kind| kind == 1) =>
        {
            Message::TlsHello
        }
        [ALERT, 3, 0..=4, 0, 2..=0xff, ..] => Message::OneWay,
        // TLS 1.3 sends an alert as data: two bytes, the true type, and a tag of 16 bytes.
        [DATA, 3, 3, 0, 19, ..] if turn.sent_bytes <= 24 => Message::OneWay,
        [CHANGE_CIPHER_SPEC, 3, 0..=4, 0, 1, ..]
        | [HANDSHAKE | DATA, 3, 0..=4, 0..=0x48, _, ..] => Message::Encrypted,
        [] | [CHANGE_CIPHER_SPEC..=DATA, ..] if turn.bytes.len() < 5 && turn.can_grow => {
            Message::NeedsMore
        }
        _ if turn.is_known => Message::Encrypted,
        _ => Message::Unknown,
    }
}

/// Recognises a client's frames by one frame that fills the turn, or by two valid headers in a row.
pub fn read_http2(turn: Turn) -> Message {
    let mut offset = 0;
    while let Some(header) = turn.after(offset).first_chunk::<9>() {
        let (length, stream) = (big_endian(&header[..3]), big_endian(&header[5..]));
        let is_clients = stream % 2 == 1 && stream < 1 << 31;
        // The kinds are DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PING, GOAWAY and WINDOW_UPDATE.
        let (is_valid, allowed_flags) = match header[3] {
            0 => (is_clients, 0x09),
            1 => (is_clients && length > 0, 0x2d),
            2 => (is_clients && length == 5, 0),
            3 => (is_clients && length == 4, 0),
            4 => (stream == 0 && length % 6 == 0, 0x01),
            6 => (stream == 0 && length == 8, 0x01),
            7 => (stream == 0 && length >= 8, 0),
            8 => ((is_clients || stream == 0) && length == 4, 0),
            _ => (false, 0),
        };
        if !is_valid || header[4] & !allowed_flags != 0 || length > 1 << 14 {
            return Message::Unknown;
        } else if offset > 0 || 9 + length == turn.sent_bytes {
            return Message::Stream(StreamKind::Http2);
        }
        offset = 9 + length;
    }
    if turn.after(offset).first().is_none_or(|&byte| byte == 0) {
        Message::NeedsMore
    } else {
        Message::Unknown
    }
}

/// Recognises one final, masked frame that fills the turn. The frame may be compressed if it has text or binary data.
pub fn read_websocket(turn: Turn) -> Message {
    let (header_bytes, length, shortest) = match *turn.bytes {
        [0x81 | 0x82 | 0xc1 | 0xc2 | 0x88..=0x8a, length @ 0x80..=0xfd, ..] => {
            (6, usize::from(length & 0x7f), 0)
        }
        [0x81 | 0x82 | 0xc1 | 0xc2, 0xfe, high, low, ..] => (8, big_endian(&[high, low]), 126),
        [0x81 | 0x82 | 0xc1 | 0xc2, 0xff, 0, 0, 0, 0, a, b, c, d, ..] => {
            (14, big_endian(&[a, b, c, d]), 1 << 16)
        }
        [0x81 | 0x82 | 0xc1 | 0xc2, 0xfe | 0xff, ..] if turn.bytes.len() < 10 => {
            return Message::NeedsMore;
        }
        [0x81 | 0x82 | 0xc1 | 0xc2 | 0x88..=0x8a] => return Message::NeedsMore,
        _ => return Message::Unknown,
    };
    if length >= shortest && header_bytes + length == turn.sent_bytes {
        Message::Stream(StreamKind::WebSocket)
    } else if turn.sent_bytes <= header_bytes {
        Message::NeedsMore
    } else {
        Message::Unknown
    }
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::tests::{CLIENT_HELLO, alone, byte_by_byte, in_turn};

    #[test]
    fn a_tls_connection_is_never_malformed() {
        let turns = [
            CLIENT_HELLO,
            b"\x17\x03\x03\x00\x40",
            b"GET / HTTP/1.1\r\n\r\n",
            b"\x15\x03\x03\x00\x1a",
        ];
        assert_eq!(in_turn(&turns), ["TlsHello", "Encrypted", "Encrypted", "OneWay"]);
        assert_eq!(byte_by_byte(CLIENT_HELLO), "TlsHello");
        assert_eq!(byte_by_byte(b"\x17\x03\x03\x00\x40"), "Encrypted");
        assert_eq!(alone(b"\x17\x03\x03\x00\x13"), "OneWay");
    }

    #[test]
    fn frames_are_recognised_on_an_older_connection() {
        assert_eq!(byte_by_byte(b"\0\0\x03\x01\x05\0\0\0\x07\x82\x86\x84"), "Stream(Http2)");
        assert_eq!(alone(b"\0\0\x03\x01\x05\0\0\0\x08\x82\x86\x84"), "Unknown");
        assert_eq!(in_turn(&[&b"\x81\x82maskhi"[..], b"anything"]), ["Stream(WebSocket)"; 2]);
        assert_eq!(alone(b"\x81\x82mask and far too much"), "Unknown");
        assert_eq!(
            in_turn(&[&[&b"{}{}"[..]; 8][..], &[b"\x81\x82maskhi"]].concat()),
            ["Unknown"; 9]
        );
    }

    #[test]
    fn a_proxy_header_is_skipped() {
        assert_eq!(
            byte_by_byte(b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\nGET /a HTTP/1.1\r\n"),
            "GET /a"
        );
        let header = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0caddrADDRport";
        assert_eq!(byte_by_byte(&[header, CLIENT_HELLO].concat()), "TlsHello");
    }
}
