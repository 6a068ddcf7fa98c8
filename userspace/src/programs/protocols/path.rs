//! Makes a label such as `GET /orders/{id}/items` from a method and a request target, so that paths which differ only
//! in an id share a label.

use std::sync::Arc;

use memchr::{memchr, memchr2, memrchr};

use super::label::Label;

pub fn is_method(word: &[u8]) -> bool {
    let is_allowed = |byte: &u8| matches!(byte, b'A'..=b'Z' | b'-' | b'_');
    word.len() <= 20
        && word.first().is_some_and(u8::is_ascii_uppercase)
        && word.iter().all(is_allowed)
}

/// `is_cut` says that the end of `target` was not copied.
pub fn label(method: &[u8], target: &[u8], is_cut: bool) -> Arc<[u8]> {
    let mut label = Label::new();
    label.push(method);
    label.push_byte(b' ');
    let (target, is_cut) =
        memchr2(b'?', b'#', target).map_or((target, is_cut), |end| (&target[..end], false));
    match without_origin(target) {
        Some([]) if !is_cut => label.push_byte(b'/'),
        Some([b'/', path @ ..]) => {
            let mut segments = path.split(|&byte| byte == b'/');
            // The last segment of a cut path may be the start of an id.
            let partial = if is_cut { segments.next_back() } else { None };
            for segment in segments.chain(partial.map(|_| &[][..])) {
                label.push_byte(b'/');
                push_segment(&mut label, segment);
            }
            label.is_cut |= is_cut;
        }
        _ if target == b"*" => label.push_byte(b'*'),
        _ => label.is_cut = true,
    }
    label.finish().into()
}

/// Drops the scheme, userinfo and host of an absolute target. Returns `None` if the start of the path is in doubt.
fn without_origin(target: &[u8]) -> Option<&[u8]> {
    if target.starts_with(b"/") {
        return Some(target);
    }
    let rest = target[memchr(b':', target)?..].strip_prefix(b"://")?;
    let (authority, path) = rest.split_at(memchr(b'/', rest).unwrap_or(rest.len()));
    // A port that is not a number is the start of a password that has an unescaped slash.
    let host = authority.rsplit(|byte| b"@]".contains(byte)).next()?;
    let has_port =
        |colon: usize| colon + 1 < host.len() && host[colon + 1..].iter().all(u8::is_ascii_digit);
    memchr(b':', host).is_none_or(has_port).then_some(path)
}

fn push_segment(label: &mut Label, segment: &[u8]) {
    // Most segments are short lower-case words, and no such word of under eight letters is an id.
    if segment.len() < 8 && segment.iter().all(u8::is_ascii_lowercase) {
        return label.push(segment);
    }
    let segment = segment.split(|&byte| byte == b';').next().unwrap_or_default();
    let (stem, extension) = segment.split_at(extension_start(segment).unwrap_or(segment.len()));
    label.push(if is_id(stem) { b"{id}" } else { stem });
    label.push(extension);
}

fn extension_start(segment: &[u8]) -> Option<usize> {
    let dot = memrchr(b'.', segment)?;
    let (stem, extension) = (&segment[..dot], &segment[dot + 1..]);
    // The end of a mail address or of a `name=value` pair is not a file extension.
    let is_file = !stem.iter().any(|byte| b"@=:".contains(byte))
        && !stem.windows(3).any(|text| text == b"%40");
    let letters = extension.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let is_short = matches!((letters, &extension[letters..]), (1..=4, [] | [b'0'..=b'9']));
    (is_file && is_short).then_some(dot)
}

fn is_id(stem: &[u8]) -> bool {
    let (mut digits, mut upper, mut lower) = (0, 0, 0);
    for byte in stem {
        match byte {
            b'0'..=b'9' => digits += 1,
            b'A'..=b'Z' => upper += 1,
            b'a'..=b'z' => lower += 1,
            b'-' | b'_' | b'.' | b'$' => {}
            _ => return true,
        }
    }
    let is_hex =
        stem.len() >= 8 && stem.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-');
    // A random token has about as many capitals as small letters, and a name in camel case has far fewer.
    let is_mixed_case = upper > 0 && lower > 0;
    let is_random = is_mixed_case && stem.len() >= 8 && upper * 2 > lower;
    let longest_word = if is_mixed_case && digits == 0 { 32 } else { 20 };
    let is_token = |word: &[u8]| {
        let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
        word.len() > longest_word || (word.len() >= 10 && digits >= 2)
    };
    let is_number = |word: &[u8]| {
        word.iter().any(u8::is_ascii_digit) && !word.iter().any(u8::is_ascii_alphabetic)
    };
    (digits >= 3 || is_hex || is_random || stem.len() > 64)
        || (digits > 0 && stem.split(|byte| b"-_".contains(byte)).any(is_number))
        || (stem.len() >= 10 && stem.split(|byte| b"-_.".contains(byte)).any(is_token))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(target: &str, is_cut: bool) -> String {
        str::from_utf8(&label(b"GET", target.as_bytes(), is_cut)[4..]).unwrap().into()
    }

    #[test]
    fn ids_go_and_words_stay() {
        let ids = "7 -1 1.5 2024-01-02 item-42 123e4567-e89b-12d3-a456-426614174000 deadbeefcafe a1b2c3 dQwXwgWgXcQ \
            bob@example.com bob%40example.com a%20b key=a.b abcdefghijklmnopqrstuvwxyz café";
        ids.split(' ')
            .for_each(|id| assert_eq!(path(&format!("/a/{id}/b"), false), "/a/{id}/b", "{id}"));
        let words = "/ /a//b/ /v1/oauth2/s3/v1beta1/v2.1 /.well-known/openid-configuration /index.html * \
            /shop.Cart/getUserAccountPreferences";
        words.split(' ').for_each(|words| assert_eq!(path(words, false), words));
    }

    #[test]
    fn only_whole_segments_of_the_path_are_shown() {
        for (target, is_cut, expected) in [
            ("/img/12345.jpg?size=2#top", false, "/img/{id}.jpg"),
            ("/cart;session=abc/items;a=b", false, "/cart/items"),
            ("https://bob:word@example.com:8443/a/1", false, "/a/{id}"),
            ("http://[::1]?a=/b", false, "/"),
            ("http://bob:some/pass/word@example.com/", false, "…"),
            ("http://bob", true, "…"),
            ("/orders/abc", true, "/orders/…"),
            ("/orders?a", true, "/orders"),
        ] {
            assert_eq!(path(target, is_cut), expected);
        }
    }
}
