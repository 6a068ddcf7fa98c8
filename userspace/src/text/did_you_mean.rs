//! Suggests the names that the user may have meant by a mistyped name.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::shell_word;

const NAMES_OFFERED: usize = 3;
const LEAST_SIMILARITY: f64 = 0.4;
/// Only this many bytes of a name are compared, because computing the edit distance takes quadratic time.
const COMPARED_BYTES: usize = 256;

/// Returns a question such as `did you mean nginx or nginx-cache?`, or `None` if no name resembles `typed`. A name with
/// slashes is scored by its best match, whether that is the whole name or one of its parts.
pub fn question(typed: &[u8], names: impl IntoIterator<Item = Vec<u8>>) -> Option<String> {
    let folded = |name: &[u8]| {
        String::from_utf8_lossy(&name[..name.len().min(COMPARED_BYTES)]).to_lowercase()
    };
    let typed = folded(typed);
    let similarity = |part: &str| {
        let contains = part.contains(&typed) || part.len() >= 3 && typed.contains(part);
        strsim::normalized_damerau_levenshtein(&typed, part) + if contains { 0.5 } else { 0.0 }
    };
    let rank = |name: Vec<u8>| {
        let whole = folded(&name);
        let best = whole.split('/').chain([&*whole]).map(similarity).fold(0.0, f64::max);
        (best >= LEAST_SIMILARITY).then_some((Reverse((best * 100.0) as u32), name.len(), name))
    };
    let ranked = BTreeSet::from_iter(names.into_iter().filter_map(rank));
    let word = |(.., name): &(_, _, Vec<u8>)| shell_word(name);
    let words = Vec::from_iter(ranked.iter().take(NAMES_OFFERED).map(word));
    (!words.is_empty()).then(|| format!("did you mean {}?", words.join(" or ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_parts_and_other_cases_find_the_name() {
        let names = ["nginx", "nginx", "redis-server", "sh", "shop/api-7d9/web", "odd\x1b name"];
        let asked = |typed: &str| question(typed.as_bytes(), names.map(Vec::from));
        for (typed, meant) in [
            ("ngnix", "nginx"),
            ("/usr/sbin/nginx", "nginx"),
            ("Redis", "redis-server"),
            ("api", "shop/api-7d9/web"),
            ("odd name", r"$'odd\033 name'"),
        ] {
            assert_eq!(asked(typed), Some(format!("did you mean {meant}?")));
        }
        assert_eq!(asked("java"), None);
    }
}
