//! Matches cgroups against the argument of `-G`, by path or by the name of a namespace, pod, container or unit.

use super::name_pattern::NamePattern;

/// The shortest text that is taken for an id. Reports shorten a pod's uid to this length, and show more of a
/// container's id.
const LEAST_ID_CHARACTERS: usize = 8;

#[derive(Clone, Debug)]
pub struct CgroupPattern {
    /// Cgroup paths that match. The descendants of each path match too.
    paths: Vec<Vec<u8>>,
    /// The typed text, split at its slashes. The list is empty if the text is an absolute path.
    words: Vec<NamePattern>,
    is_id: bool,
    pub typed: Vec<u8>,
}

impl CgroupPattern {
    /// Builds the pattern for `typed`. `paths` are the cgroup paths that `typed` may stand for.
    pub fn new(typed: &[u8], paths: Vec<Vec<u8>>) -> Self {
        let words = typed.split(|&byte| byte == b'/').filter(|word| !word.is_empty());
        let words = words.filter(|_| !typed.starts_with(b"/")).map(NamePattern::new).collect();
        let is_id = typed.len() >= LEAST_ID_CHARACTERS
            && typed.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
        Self { paths, words, is_id, typed: typed.into() }
    }

    /// Returns whether a word has a `*`. Such a pattern is also meant for pods that have not started yet.
    pub fn has_wildcard(&self) -> bool {
        self.words.iter().any(NamePattern::has_wildcard)
    }

    /// Returns whether the pattern selects the cgroup at `path`. `names` holds the names of the cgroup's namespace, pod
    /// and container, each of which is empty if the cgroup has none.
    #[inline]
    pub fn matches(&self, path: &[u8], names: [&[u8]; 3]) -> bool {
        let are_named =
            |names: &[&[u8]]| names.iter().zip(&self.words).all(|(n, w)| is_named(n, w));
        self.paths.iter().any(|ancestor| is_within(path, ancestor))
            || match &self.words[..] {
                [] => false,
                [_] if self.is_id && has_id(path, &self.typed) => true,
                words => names.windows(words.len()).any(are_named) || self.names_unit(path),
            }
    }

    /// Returns whether the pattern's first word names a systemd unit in `path`. As in systemctl, `.service` may be left
    /// out. Any further words must name the cgroups below the unit's cgroup.
    fn names_unit(&self, path: &[u8]) -> bool {
        let mut folders = path.split(|&byte| byte == b'/');
        let is_meant = |folder: &[u8]| {
            (is_unit(folder) || folder.ends_with(b".slice")) && is_named(folder, &self.words[0])
                || folder
                    .strip_suffix(b".service")
                    .is_some_and(|name| is_named(name, &self.words[0]))
        };
        folders.any(is_meant)
            && self.words[1..].iter().all(|word| folders.next().is_some_and(|f| is_named(f, word)))
    }
}

/// Returns what a user would type to select a cgroup: its names if it has any, or else its path.
pub fn spelling(path: &[u8], names: [&[u8]; 3]) -> Vec<u8> {
    let names = Vec::from_iter(names.into_iter().filter(|name| !name.is_empty()));
    if names.is_empty() { path.into() } else { names.join(&b'/') }
}

/// Returns whether a cgroup with this folder name is a kind of systemd unit that has processes.
pub fn is_unit(folder: &[u8]) -> bool {
    [&b".service"[..], b".scope", b".socket", b".mount", b".swap"]
        .iter()
        .any(|ending| folder.ends_with(ending))
}

fn is_named(name: &[u8], word: &NamePattern) -> bool {
    !name.is_empty() && word.matches(name)
}

fn is_within(path: &[u8], ancestor: &[u8]) -> bool {
    let rest = path.strip_prefix(ancestor);
    rest.is_some_and(|rest| ancestor == b"/" || rest.first().is_none_or(|&byte| byte == b'/'))
}

/// Returns whether `path` contains `id`. An underscore matches a dash, because systemd writes a uid's dashes as
/// underscores.
fn has_id(path: &[u8], id: &[u8]) -> bool {
    let is_same = |(&found, &wanted): (&u8, &u8)| found == wanted || [found, wanted] == *b"_-";
    path.windows(id.len()).any(|part| part.iter().zip(id).all(is_same))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_that_a_report_prints_selects_its_cgroup() {
        let selects = |typed: &str, path: &str, names: [&str; 3]| {
            let as_path = format!("/{}", typed.trim_start_matches('/'));
            CgroupPattern::new(typed.as_bytes(), vec![as_path.into()])
                .matches(path.as_bytes(), names.map(str::as_bytes))
        };
        let pod = "/kubepods.slice/kubepods-pod6f3c2a10_7b1e.slice/crio-0123456789abcdef.scope";
        let unit = "/system.slice/nginx.service/workers";
        for (path, names, accepted, refused) in [
            (
                pod,
                ["shop", "api-7d9", "web"],
                "shop api-7d9 web shop/api-7d9 api-7d9/web shop/api-7d9/web shop/ shop/* api-* \
                 */*/web *-7d9 6f3c2a10 6f3c2a10-7b1e 0123456789ab kubepods.slice /kubepods.slice /",
                "/shop api shop/web batch/* shop/api-7d9/web/x 0123 0123456789ac /kubepods",
            ),
            (
                unit,
                [""; 3],
                "nginx nginx.service nginx* *inx nginx.service/workers system.slice",
                "ngin workers /nginx.service nginx.service/other */*/*/* system",
            ),
        ] {
            accepted.split(' ').for_each(|typed| assert!(selects(typed, path, names), "{typed}"));
            refused.split(' ').for_each(|typed| assert!(!selects(typed, path, names), "{typed}"));
        }
    }
}
