//! A recording that has been opened and indexed.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::event_reader::{EventReader, Wanted};
use super::index::FileIndex;
use super::open::{open_input, unreadable};
use crate::format::read::Input;

/// A file this small is read too quickly for a progress bar.
const QUICK_BYTES: u64 = 32 << 20;

pub struct SavedFile {
    pub path: PathBuf,
    input: Input,
    pub index: FileIndex,
}

impl SavedFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(path, open_input(path).with_context(|| unreadable(path))?)
    }

    pub(super) fn new(path: &Path, input: Input) -> Result<Self> {
        let index = FileIndex::build(&input, &progress_bar("Scanning", &input))
            .with_context(|| unreadable(path))?;
        ensure!(
            !index.contents.events.is_empty(),
            "{}: it describes no event, so no record can be read (at offset 16); the recorder may have failed before it began",
            unreadable(path)
        );
        Ok(Self { path: path.to_owned(), input, index })
    }

    /// `activity` labels the progress bar. Without one there is none.
    pub(super) fn events(&self, activity: &str, wanted: Wanted) -> io::Result<EventReader<'_>> {
        EventReader::new(
            &self.input,
            Some(&self.index),
            wanted,
            progress_bar(activity, &self.input),
        )
    }

    #[cfg(test)]
    pub fn sorted_records(&self) -> Vec<(u64, Vec<u8>)> {
        let mut events = self.events("", Wanted::EVERY_RECORD).unwrap();
        let record =
            |event: crate::event::Event| Some((event.time_ns, event.record()?.bytes.to_vec()));
        std::iter::from_fn(|| events.next_event().unwrap()).filter_map(record).collect()
    }
}

pub(super) fn progress_bar(activity: &str, input: &Input) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:10} {wide_bar} {percent:>3}% of {total_bytes}");
    match style {
        Ok(style) if input.data_bytes() > QUICK_BYTES && !activity.is_empty() => {
            ProgressBar::new(input.data_bytes())
                .with_style(style)
                .with_message(activity.to_owned())
                .with_finish(ProgressFinish::AndClear)
        }
        _ => ProgressBar::hidden(),
    }
}
