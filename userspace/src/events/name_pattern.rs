//! Matches names against the patterns of `-G` and `--comm`. A `*` stands for any bytes, and a backslash takes the special
//! meaning from a `*` or a comma after it. Any other backslash is itself, because systemd puts backslashes in units' names.

use super::perf_data::side_band::Comm;

const SPECIAL: &[u8] = b"*,";

#[derive(Clone, Debug)]
pub struct NamePattern {
    /// The bytes before the first `*`, or the whole name if there is no `*`.
    start: Vec<u8>,
    /// The bytes that follow each `*`.
    after_stars: Vec<Vec<u8>>,
}

impl NamePattern {
    pub fn new(typed: &[u8]) -> Self {
        let mut pieces = split_unescaped(typed, b'*').map(|piece| {
            let kept = (0..piece.len()).filter(|&at| !is_escape(piece, at));
            kept.map(|at| piece[at]).collect()
        });
        Self { start: pieces.next().unwrap_or_default(), after_stars: pieces.collect() }
    }

    pub fn has_wildcard(&self) -> bool {
        !self.after_stars.is_empty()
    }

    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        let Some((end, middle)) = self.after_stars.split_last() else { return name == self.start };
        let between = name.strip_prefix(&*self.start).and_then(|rest| rest.strip_suffix(&**end));
        between.and_then(|rest| middle.iter().try_fold(rest, |rest, it| after(rest, it))).is_some()
    }

    /// Adapts the pattern to threads' names, of which the kernel keeps only the first 15 bytes.
    fn cut_like_a_comm(self) -> Self {
        let kept = Comm::new(&self.start).bytes().to_vec();
        if kept.len() < self.start.len() {
            Self { start: kept, after_stars: Vec::new() }
        } else {
            self
        }
    }
}

/// One argument of `--comm`: patterns for threads' names, with commas between them.
#[derive(Clone, Debug)]
pub struct CommPattern {
    alternatives: Vec<NamePattern>,
    pub typed: Vec<u8>,
}

impl CommPattern {
    pub fn new(typed: &[u8]) -> Self {
        // A name may itself hold a comma, or begin or end with a space.
        let items = split_unescaped(typed, b',').chain([typed]);
        let mut items = Vec::from_iter(items.flat_map(|item| [item.trim_ascii(), item]));
        items.dedup();
        let alternatives = items.into_iter().map(|item| NamePattern::new(item).cut_like_a_comm());
        Self { alternatives: alternatives.collect(), typed: typed.into() }
    }

    /// Returns the pattern that selects this name, even if the name has a `*` or a comma.
    pub fn literal(name: &[u8]) -> Self {
        let escaped =
            |&byte: &u8| SPECIAL.contains(&byte).then_some(b'\\').into_iter().chain([byte]);
        Self::new(&Vec::from_iter(name.iter().flat_map(escaped)))
    }

    #[inline]
    pub fn matches(&self, comm: &Comm) -> bool {
        let name = comm.bytes();
        self.alternatives.iter().any(|pattern| pattern.matches(name))
    }
}

fn is_escape(text: &[u8], at: usize) -> bool {
    text[at] == b'\\' && text.get(at + 1).is_some_and(|next| SPECIAL.contains(next))
}

fn split_unescaped(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut previous = 0;
    text.split(move |&byte| std::mem::replace(&mut previous, byte) != b'\\' && byte == separator)
}

/// Returns what follows the first occurrence of `piece` in `text`.
fn after<'a>(text: &'a [u8], piece: &[u8]) -> Option<&'a [u8]> {
    (0..=text.len()).find_map(|at| text[at..].strip_prefix(piece))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 11] = [
        "api",
        "api-1",
        "api*",
        "api,db",
        r"api\*",
        "ap?",
        "[api]",
        "db",
        "db-worker-2",
        "a-service-with-",
        "a-service",
    ];

    fn selected(pattern: &CommPattern) -> String {
        let is_selected = |name: &&str| pattern.matches(&Comm::new(name.as_bytes()));
        Vec::from_iter(NAMES.into_iter().filter(is_selected)).join(" ")
    }

    #[test]
    fn a_star_stands_for_any_bytes_of_a_threads_name() {
        for (typed, names) in [
            ("api", "api"),
            ("api-*", "api-1"),
            ("*worker*", "db-worker-2"),
            ("d*-*-2, *-1", "api-1 db-worker-2"),
            ("db*b", ""),
            ("api,db", "api api,db db"),
            ("a-service*", "a-service-with- a-service"),
            ("a-service-with-*", "a-service-with-"),
            ("a-service-with-a-long-*", "a-service-with-"),
            ("a-service-with-a-long-name", "a-service-with-"),
        ] {
            assert_eq!(selected(&CommPattern::new(typed.as_bytes())), names, "{typed}");
        }
    }

    #[test]
    fn a_suggested_name_selects_only_itself_when_it_is_typed() {
        for name in NAMES {
            let typed = CommPattern::literal(name.as_bytes()).typed;
            assert_eq!(selected(&CommPattern::new(&typed)), name);
        }
    }
}
