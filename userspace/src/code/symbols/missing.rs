//! The files whose code had no names, and how to get them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::events::perf_data::build_id::BuildId;
use crate::text::{Printable, file_name, for_json, usual_path};

/// How many files a note names.
const FILES_NAMED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The file is not at hand.
    NotFound,
    /// It has no full symbol table, and no debug file is at hand.
    Stripped,
    /// It is the list of a JIT's functions, and there is none or it lacks some.
    NoJitMap,
}

#[derive(Serialize)]
pub struct MissingFile {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_id: Option<String>,
    reason: Reason,
}

/// Each file has the number of its addresses that had no name.
#[derive(Default)]
pub struct Missing(BTreeMap<(Reason, Vec<u8>, Option<BuildId>), u64>);

impl Missing {
    pub(super) fn add(&mut self, reason: Reason, path: &[u8], id: Option<BuildId>) {
        *self.0.entry((reason, path.to_vec(), id)).or_default() += 1;
    }

    pub fn files(&self) -> Vec<MissingFile> {
        let describe = |(reason, path, id): &(Reason, Vec<u8>, Option<BuildId>)| MissingFile {
            file: for_json(path),
            build_id: id.map(|id| id.to_string()),
            reason: *reason,
        };
        self.0.keys().map(describe).collect()
    }

    /// A sentence or two for each reason.
    pub fn notes(&self) -> Vec<String> {
        let note = |reason| {
            let mut files: Vec<_> = self.0.iter().filter(|((of, ..), _)| *of == reason).collect();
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
                    "No symbols for generated code: nothing in {list}. Have the runtime write a perf map, as `node --perf-basic-prof` does."
                ),
            })
        };
        [Reason::NotFound, Reason::Stripped, Reason::NoJitMap]
            .into_iter()
            .filter_map(note)
            .collect()
    }
}
