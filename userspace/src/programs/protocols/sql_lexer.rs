//! Splits SQL into tokens. The text is often cut, which a parser would refuse.
//!
//! The hazard is to mistake where a string or a comment ends, and then to pass on what is inside as if it were
//! identifiers. So wherever the end depends on the server's settings, or a byte makes no sense, the lexer gives up.

use memchr::{memchr, memchr2, memmem};

use super::label::is_among;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    MySql,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Token<'a> {
    /// A keyword or an identifier, with its quotes if it has any.
    Word(&'a [u8]),
    Literal,
    Symbol(u8),
    /// Nothing from here on can be read safely.
    Doubt,
}

pub struct Lexer<'a> {
    pub rest: &'a [u8],
    /// Whether the end of the text was not copied.
    pub is_cut: bool,
    pub dialect: Dialect,
}

const IS_WORD_BYTE: [bool; 256] = {
    let (mut table, mut byte) = ([true; 256], 0_u8);
    while byte < 0x80 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
        byte += 1;
    }
    table
};

fn word_bytes(text: &[u8]) -> usize {
    text.iter().position(|&byte| !IS_WORD_BYTE[usize::from(byte)]).unwrap_or(text.len())
}

fn is_printable(name: &[u8]) -> bool {
    let is_allowed = |letter: char| matches!(letter, ' '..='~') || letter.is_alphanumeric();
    name.iter().all(|byte| matches!(byte, b' '..=b'~'))
        || str::from_utf8(name).is_ok_and(|name| name.chars().all(is_allowed))
}

impl<'a> Lexer<'a> {
    /// Returns the next token, and whether white space or a comment came before the token.
    #[inline]
    pub fn next(&mut self) -> Option<(Token<'a>, bool)> {
        let is_mysql = self.dialect == Dialect::MySql;
        let mut is_spaced = false;
        loop {
            let text = self.rest;
            let (token, length) = match *text {
                [] => return None,
                [b' ' | b'\t'..=b'\r', ..] => (None, Some(1)),
                [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80..=0xff, ..] => self.word(),
                [b'0'..=b'9', ..] | [b'.' | b'$', b'0'..=b'9', ..] => {
                    (Some(Token::Literal), Some(number_bytes(text)))
                }
                [b'?', ..] => (Some(Token::Literal), Some(1)),
                [b'\'', ..] => (Some(Token::Literal), string_bytes(text, false)),
                [b'"', ..] if is_mysql => (Some(Token::Literal), string_bytes(text, false)),
                [quote @ (b'"' | b'`'), ref name @ ..] if is_mysql || quote == b'"' => {
                    let name = memchr(quote, name)
                        .map(|end| &text[..end + 2])
                        .filter(|name| is_printable(name));
                    (name.map(Token::Word), name.map(<[u8]>::len))
                }
                [b'$', ..] => (Some(Token::Literal), dollar_quote_bytes(text)),
                // MySQL takes two dashes for a comment only if white space follows them.
                [b'-', b'-', b'!'..=0xff, ..] if is_mysql => (None, None),
                [b'-', b'-', ..] if !is_mysql => {
                    (None, memchr2(b'\n', b'\r', text).or(Some(text.len())))
                }
                [b'-', b'-', ..] | [b'#', ..] if is_mysql => {
                    (None, memchr(b'\n', text).or(Some(text.len())))
                }
                [b'/', b'*', ..] if is_mysql => (None, mysql_comment_bytes(text)),
                [b'/', b'*', ..] => (None, nested_comment_bytes(text)),
                [b'-' | b'/'] if self.is_cut => (None, None),
                [symbol @ b'!'..=b'~', ..] if !b"\\`".contains(&symbol) => {
                    (Some(Token::Symbol(symbol)), Some(1))
                }
                _ => (None, None),
            };
            // If the end of the token was not found, a null byte stands for the rest, and is read as doubt.
            self.rest = length.map_or(b"\0", |length| &text[length..]);
            match (token, length) {
                (Some(token), _) => return Some((token, is_spaced)),
                (None, None) => return Some((Token::Doubt, is_spaced)),
                (None, Some(_)) => is_spaced = true,
            }
        }
    }

    /// Reads a word, or a string that has a prefix such as `E`, `x`, `U&` or `_utf8`.
    fn word(&self) -> (Option<Token<'a>>, Option<usize>) {
        let mut length = word_bytes(self.rest);
        if self.rest.get(length) == Some(&b'$') {
            length += 1 + word_bytes(&self.rest[length + 1..]);
        }
        let (word, after) = self.rest.split_at(length);
        let string = |start, has_escapes| {
            (
                Some(Token::Literal),
                string_bytes(&self.rest[start..], has_escapes).map(|bytes| start + bytes),
            )
        };
        let is_postgres = self.dialect == Dialect::Postgres;
        match (word, after) {
            // A cut word may be the start of a literal, and a second dollar sign may open a quote.
            (_, []) if self.is_cut => (None, None),
            (_, [b'$', ..]) | ([b'q' | b'Q'], [b'\'', ..]) => (None, None),
            ([b'e' | b'E'], [b'\'', ..]) => string(1, is_postgres),
            ([b'u' | b'U'], [b'&', b'\'', ..]) => string(2, false),
            ([_] | [b'_', ..], [b'\'', ..]) => string(length, false),
            ([b'_', ..], [b'"', ..]) if !is_postgres => string(length, false),
            _ if is_among(word, ["true", "false"]) => (Some(Token::Literal), Some(length)),
            _ if word.is_ascii() || is_printable(word) => (Some(Token::Word(word)), Some(length)),
            _ => (None, None),
        }
    }
}

/// Measures a number in any base or a parameter such as `$1`, with any letters that are joined to it.
fn number_bytes(text: &[u8]) -> usize {
    let goes_on = |pair: &[u8]| {
        IS_WORD_BYTE[usize::from(pair[1])] || matches!(pair, [_, b'.'] | [b'e' | b'E', b'+' | b'-'])
    };
    let length = 1 + text.windows(2).take_while(|pair| goes_on(pair)).count();
    // In `0xe--`, the first dash starts a comment and is no sign of an exponent.
    length - usize::from(text[length - 1] == b'-')
}

/// Measures a quoted string. `has_escapes` says that a backslash escapes a quote whatever the server's settings are.
fn string_bytes(text: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut end) = (text[0], 1);
    loop {
        end += memchr(quote, &text[end..])?;
        let backslashes = text[..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
        let is_escaped = backslashes % 2 == 1;
        // In encodings such as GBK and Shift JIS, the second byte of a character may look like a backslash.
        if (is_escaped && !has_escapes)
            || (backslashes > 0 && !text[end - backslashes - 1].is_ascii())
        {
            return None;
        }
        end += 1;
        match text.get(end) {
            _ if is_escaped => {}
            Some(&next) if next == quote => end += 1,
            _ => return Some(end),
        }
    }
}

fn dollar_quote_bytes(text: &[u8]) -> Option<usize> {
    let (tag, body) =
        text.split_at_checked(word_bytes(&text[1..]) + 2).filter(|(tag, _)| tag.ends_with(b"$"))?;
    Some(memmem::find(body, tag)? + 2 * tag.len())
}

fn nested_comment_bytes(text: &[u8]) -> Option<usize> {
    let (mut depth, mut end) = (1, 2);
    while depth > 0 {
        end += memchr2(b'/', b'*', &text[end..])?;
        match text.get(end..end + 2)? {
            b"/*" => (depth, end) = (depth + 1, end + 2),
            b"*/" => (depth, end) = (depth - 1, end + 2),
            _ => end += 1,
        }
    }
    Some(end)
}

fn mysql_comment_bytes(text: &[u8]) -> Option<usize> {
    let body = &text[2..2 + memmem::find(&text[2..], b"*/")?];
    // The server reads code in these comments, so the first `*/` may be inside a string or another comment.
    let is_code = matches!(body, [b'!' | b'+', ..] | [b'M', b'!', ..]);
    let opens_more = |pair: &[u8]| matches!(pair, [_, b'\'' | b'"' | b'`' | b'#'] | b"/*" | b"--");
    (!is_code || !body.windows(2).any(opens_more)).then_some(body.len() + 4)
}
