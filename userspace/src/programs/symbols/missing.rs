//! Collects the files whose code had no names, and tells the user how to get the names.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::events::address_space::AddressSpace;
use crate::events::perf_data::build_id::BuildId;
use crate::programs::binaries::jit;
use crate::programs::known::usual_path;
use crate::programs::runtimes::runtime_of;
use crate::programs::runtimes::seam::Runtime;
use crate::text::{Printable, file_name, for_json};

/// How many files a note names when it has too many to list.
const FILES_NAMED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The file was not found.
    NotFound,
    /// The file has no full symbol table, and no debug file was found.
    Stripped,
    /// The file is a JIT's perf map, which does not exist or lacks some functions.
    NoJitMap,
}

#[derive(Serialize)]
pub struct MissingFile {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_id: Option<String>,
    reason: Reason,
}

#[derive(Default)]
pub struct Missing {
    /// For each file, the number of its addresses that had no name.
    files: BTreeMap<(Reason, Vec<u8>, Option<BuildId>), u64>,
    /// For each process whose generated code had no names, its runtime, if that is a known one.
    runtimes: BTreeMap<u32, Option<&'static Runtime>>,
}

impl Missing {
    pub(super) fn add(&mut self, reason: Reason, path: &[u8], id: Option<BuildId>) {
        *self.files.entry((reason, path.to_vec(), id)).or_default() += 1;
    }

    /// Notes that generated code of `pid` had no name. `maps` are the process's mappings, which show its runtime.
    pub(super) fn add_generated(&mut self, pid: u32, maps: Option<&AddressSpace>) {
        self.add(Reason::NoJitMap, jit::map_path(pid).as_bytes(), None);
        self.runtimes
            .entry(pid)
            .or_insert_with(|| maps?.iter().find_map(|mapping| runtime_of(&mapping.file.path)));
    }

    /// Says how to get a perf map from each runtime that lacked one.
    fn advice_on_perf_maps(&self) -> String {
        let advice = self.runtimes.values().flatten().filter_map(|of| of.advice_on_generated_code);
        let has_unknown = self
            .runtimes
            .values()
            .any(|of| of.is_none_or(|it| it.advice_on_generated_code.is_none()));
        let general = has_unknown.then_some("Have the runtime write a perf map.");
        Vec::from_iter(general.into_iter().chain(BTreeSet::from_iter(advice))).join(" ")
    }

    pub fn files(&self) -> Vec<MissingFile> {
        let describe = |(reason, path, id): &(Reason, Vec<u8>, Option<BuildId>)| MissingFile {
            file: for_json(path),
            build_id: id.map(|id| id.to_string()),
            reason: *reason,
        };
        self.files.keys().map(describe).collect()
    }

    /// Returns a note for the user for each reason that occurred. A note names the files and says what to do.
    pub fn notes(&self) -> Vec<String> {
        self.notes_where(|_, _| true)
    }

    /// Returns the notes for a text that has nameless frames only in `files`. A stripped file is named only if it is one of those.
    pub fn notes_on(&self, files: &BTreeSet<String>) -> Vec<String> {
        self.notes_where(|reason, path| match reason {
            Reason::Stripped => files.contains(&for_json(path)),
            Reason::NotFound | Reason::NoJitMap => !files.is_empty(),
        })
    }

    fn notes_where(&self, is_wanted: impl Fn(Reason, &[u8]) -> bool) -> Vec<String> {
        let note = |reason| {
            let mut files: Vec<_> = self
                .files
                .iter()
                .filter(|((of, path, _), _)| *of == reason && is_wanted(reason, path))
                .collect();
            files.sort_by_key(|&(_, addresses)| std::cmp::Reverse(addresses));
            let mut names: Vec<_> = files
                .iter()
                .map(|((_, path, _), _)| Printable(file_name(&usual_path(path))).to_string())
                .collect();
            if names.len() > FILES_NAMED + 1 {
                let others = names.drain(FILES_NAMED..).count();
                names.push(format!("{others} more"));
            }
            let (last, rest) = names.split_last()?;
            let list = if rest.is_empty() {
                last.clone()
            } else {
                format!("{} and {last}", rest.join(", "))
            };
            Some(match reason {
                Reason::NotFound => format!(
                    "No symbols for {list}: not found here. Run `perfweave archive` as root where it was recorded, or give --buildid-dir."
                ),
                Reason::Stripped => format!(
                    "No symbols for parts of {list}: stripped. Install the -dbgsym or -debuginfo packages, or set DEBUGINFOD_URLS."
                ),
                Reason::NoJitMap => format!(
                    "No symbols for generated code: nothing in {list}. {}",
                    self.advice_on_perf_maps()
                ),
            })
        };
        [Reason::NotFound, Reason::Stripped, Reason::NoJitMap]
            .into_iter()
            .filter_map(note)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mapping;

    #[test]
    fn a_text_gets_advice_only_on_the_stripped_files_that_it_shows() {
        let mut missing = Missing::default();
        missing.add(Reason::Stripped, b"/bin/shown", None);
        missing.add(Reason::Stripped, b"/bin/other", None);
        let notes = missing.notes_on(&["/bin/shown".to_owned()].into());
        assert!(notes.concat().starts_with("No symbols for parts of shown: "), "{notes:?}");
        missing.add(Reason::NotFound, b"/bin/gone", None);
        assert_eq!(missing.notes_on(&BTreeSet::new()), [""; 0]);
    }

    #[test]
    fn advice_on_perf_maps_is_for_the_runtime_that_lacks_one() {
        let advice = |path| {
            let (mut maps, mut missing) = (AddressSpace::default(), Missing::default());
            maps.insert(mapping(0, 4096, path));
            missing.add_generated(7, Some(&maps));
            ["Node.js", "JVM"].map(|runtime| missing.notes()[0].contains(runtime))
        };
        let paths = ["/usr/bin/node", "/usr/lib/jvm/21/lib/server/libjvm.so", "/usr/bin/luajit"];
        assert_eq!(paths.map(advice), [[true, false], [false, true], [false, false]]);
    }
}
