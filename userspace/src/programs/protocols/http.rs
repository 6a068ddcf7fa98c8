//! Reads HTTP/1 requests. Headers are read only to find upgrades, `Expect` and the end of the body.

use httparse::{EMPTY_HEADER, Header, Request, Status};
use perfweave_abi::socket::PAYLOAD_BYTES;

use super::label::is_among;
use super::message::{Message, Turn, decimal};
use super::path;
use crate::events::StreamKind;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const USUAL_METHODS: [&str; 7] = ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH"];

pub fn read(turn: Turn) -> Message {
    if turn.bytes.starts_with(HTTP2_PREFACE) {
        return Message::Stream(StreamKind::Http2);
    }
    let mut headers = [EMPTY_HEADER; 32];
    let mut request = Request::new(&mut headers);
    // httparse keeps the parts that it has read, even if the bytes then end or a header is faulty.
    let status = request.parse(turn.bytes);
    let Request { method, path: target, version, .. } = request;
    let line = turn.bytes.trim_ascii_start();
    let word = method.map_or(line, str::as_bytes);
    if (version.is_none() && status.is_err()) || !(line.is_empty() || path::is_method(word)) {
        return Message::Unknown;
    }
    let Some(method) = method.filter(|_| version.is_some() || !turn.can_grow) else {
        return Message::NeedsMore;
    };
    let is_cut = target.is_none();
    let target = target.map_or(line.get(method.len() + 1..).unwrap_or_default(), str::as_bytes);
    if version.is_none() {
        // A cut line may be the text of a body, or an inline command of Redis with its key. So it needs a sign of HTTP
        // besides the connection's past, or else both signs and the length of a whole copy.
        let has_path = target.starts_with(b"/") || target.starts_with(b"http://");
        let is_usual = USUAL_METHODS.contains(&method);
        let is_http = match turn.is_known {
            true => has_path || is_usual,
            false => has_path && is_usual && turn.bytes.len() >= PAYLOAD_BYTES,
        };
        if !is_http {
            return Message::Unknown;
        }
    }
    if method == "CONNECT" {
        return Message::Stream(StreamKind::Interleaved);
    }
    let (mut expects_continue, mut is_chunked, mut body_bytes) = (false, false, Some(0));
    for Header { name, value } in headers.iter().take_while(|header| !header.name.is_empty()) {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        let has = |word| {
            value.split(|&byte| byte == b',').any(|item| is_among(item.trim_ascii(), [word]))
        };
        if is("upgrade") && has("websocket") {
            return Message::Stream(StreamKind::WebSocket);
        } else if is("content-length") {
            body_bytes = decimal(value);
        }
        expects_continue |= is("expect") && has("100-continue");
        is_chunked |= is("transfer-encoding");
    }
    if let Ok(Status::Complete(head_end)) = status
        && let Some(end) = if is_chunked {
            chunks_end(turn, head_end)
        } else {
            body_bytes.map(|bytes| head_end + bytes)
        }
        && has_request_at(turn, end)
    {
        return Message::Stream(StreamKind::Pipeline);
    }
    Message::Request { label: path::label(method.as_bytes(), target, is_cut), expects_continue }
}

/// Returns the end of a chunked body and its trailers, if that end was copied.
fn chunks_end(turn: Turn, mut offset: usize) -> Option<usize> {
    loop {
        let Ok(Status::Complete((line_bytes, size))) =
            httparse::parse_chunk_size(turn.after(offset))
        else {
            return None;
        };
        offset += line_bytes;
        if size == 0 {
            return Some(offset + 2 + memchr::memmem::find(turn.after(offset - 2), b"\r\n\r\n")?);
        }
        offset += u32::try_from(size).ok()? as usize + 2;
    }
}

fn has_request_at(turn: Turn, offset: usize) -> bool {
    // Some clients send a spare line end after a body.
    let is_long_enough = || turn.sent_bytes > offset.max(turn.bytes.len()) + 4;
    turn.after(offset)
        .trim_ascii_start()
        .first()
        .map_or_else(is_long_enough, u8::is_ascii_uppercase)
}

#[cfg(test)]
mod tests {
    use crate::programs::protocols::tests::{alone, cut, in_turn};

    #[test]
    fn requests_are_labelled_and_streams_are_told_apart() {
        let chunked =
            "POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nGET\r\n0\r\nA: b\r\n\r\n";
        for (text, expected) in [
            ("GET /orders/17/items?key=a HTTP/1.1\r\nHost: a\r\n\r\n", "GET /orders/{id}/items"),
            ("\r\nPURGE /a HTTP/1.0\r\nHo", "PURGE /a"),
            ("GET /a HT", "NeedsMore"),
            ("get /a HTTP/1.1\r\n\r\n", "Unknown"),
            ("OPTIONS sip:a SIP/2.0\r\n\r\n", "Unknown"),
            ("PUT /a HTTP/1.1\r\nExpect: 100-Continue\r\nCookie: ", "PUT /a, continued"),
            ("CONNECT a:443 HTTP/1.1\r\n\r\n", "Stream(Interleaved)"),
            ("GET / HTTP/1.1\r\nupgrade: WebSocket\r\n\r\n", "Stream(WebSocket)"),
            ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "Stream(Http2)"),
            ("POST /a HTTP/1.1\r\nContent-Length: 5\r\n\r\nGET /\r\n", "POST /a"),
            ("POST /a HTTP/1.1\r\nContent-Length: 2\r\n\r\nabGET /", "Stream(Pipeline)"),
            (chunked, "POST /a"),
            (&format!("{chunked}GET /"), "Stream(Pipeline)"),
        ] {
            assert_eq!(alone(text), expected, "{text}");
        }
        assert_eq!(cut("GET /a/key\r\n", 8), "Unknown");
        let long = format!("GET /orders/{} HTTP/1.1\r\n\r\n", "a".repeat(2000));
        assert_eq!(cut(&long, 1024), "GET /orders/…");
        assert_eq!(cut("GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\n", 19), "Stream(Pipeline)");
        assert_eq!(in_turn(&["GET / HTTP/1.1\r\n\r\n", "{\"a\": 1}"]), ["GET /", "Malformed"]);
        let long_body = format!("WORD {}", "a".repeat(1019));
        assert_eq!(in_turn(&["GET / HTTP/1.1\r\n\r\n", &long_body]), ["GET /", "Malformed"]);
    }
}
