//! Counts how many of each interpreter's stacks are whole, and collects the runtimes that could not be read.

use std::collections::{BTreeMap, BTreeSet};

use crate::programs::runtimes::seam::{Runtime, Unsupported};
use crate::text::share_whole;

#[derive(Clone, Default)]
pub struct RuntimeCounts {
    /// The numbers of whole stacks and of all, keyed by the runtime's title.
    stacks: BTreeMap<&'static str, (u64, u64)>,
    notes: BTreeSet<String>,
    /// The notes that [`Self::take_notes`] has yet to give.
    new_notes: Vec<String>,
}

impl RuntimeCounts {
    pub(super) fn add(&mut self, runtime: &Runtime, is_whole: bool) {
        let (whole, all) = self.stacks.entry(runtime.title).or_default();
        (*whole, *all) = (*whole + u64::from(is_whole), *all + 1);
    }

    pub(super) fn note(&mut self, Unsupported(reason): &Unsupported) {
        if !self.notes.contains(reason) {
            self.notes.insert(reason.clone());
            self.new_notes.push(format!("{reason}, so only its native frames are recorded"));
        }
    }

    /// Returns a sentence for each runtime that has turned out to be unreadable since the last call.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_notes)
    }

    /// Returns a line such as `99.7% of 12,345 Python stacks are whole` for each interpreter.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.stacks
            .iter()
            .filter_map(|(title, &(whole, all))| share_whole(whole, all, &format!("{title} stack")))
    }
}
