//! The statements that begin and end a transaction, in PostgreSQL and in MySQL.

fn starts_with(statement: &[u8], words: &str) -> bool {
    let Some((start, rest)) = statement.trim_ascii_start().split_at_checked(words.len()) else {
        return false;
    };
    start.eq_ignore_ascii_case(words.as_bytes())
        && !rest.first().is_some_and(u8::is_ascii_alphanumeric)
}

/// A label may have several statements, of which the first counts here.
pub fn begins_transaction(label: &[u8]) -> bool {
    ["begin", "start transaction"].iter().any(|words| starts_with(label, words))
}

/// A label may have several statements, of which the last counts here.
pub fn ends_transaction(label: &[u8]) -> bool {
    let last = label
        .rsplit(|&byte| byte == b';')
        .find(|part| !part.trim_ascii().is_empty())
        .unwrap_or_default();
    ["commit", "rollback", "end", "abort"].iter().any(|word| starts_with(last, word))
        && !starts_with(last, "rollback to")
}
