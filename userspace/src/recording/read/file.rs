//! A recording that has been opened and indexed.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::archive::Archive;
use super::event_reader::{EventReader, Wanted};
use super::index::{FileIndex, is_timed};
use super::open::{Opened, unreadable};
use super::switch_records::asks_for_switches;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::features;
use crate::events::perf_data::parse::Input;
use crate::programs::binaries::finder::{Finder, Search};
use crate::programs::unwind::{Processor, Unwinder};
use crate::text::{Printable, progress};

const UNWIND_TABLES_BYTES: u64 = 1 << 30;

pub struct SavedFile {
    pub path: PathBuf,
    input: Arc<Input>,
    pub index: FileIndex,
    pub finder: Arc<Finder>,
    /// The incident's report, if the recording came from an archive that has one.
    archived_report: Option<File>,
}

impl SavedFile {
    /// Opens and indexes a recording, for a command that needs no binaries.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, Search::default())
    }

    pub fn open_with(path: &Path, search: Search) -> Result<Self> {
        let (opened, archive) = Opened::with_archive(path)?;
        Self::new(opened, archive, search)
    }

    /// Indexes a recording that is already open, for a command that needs no binaries. The path is not opened again,
    /// because some inputs, such as standard input, can be read only once.
    pub fn without_binaries(opened: &Opened) -> Result<Self> {
        Self::new(opened.clone(), None, Search::default())
    }

    fn new(
        Opened { path, input }: Opened,
        archive: Option<Archive>,
        search: Search,
    ) -> Result<Self> {
        let index = FileIndex::build(&input, &progress::bar("Scanning", input.data_bytes()))
            .with_context(|| unreadable(&path))?;
        ensure!(
            !index.contents.events.is_empty(),
            "{}: it describes no event, so no record can be read (at offset 16); the recorder may have failed before it began",
            unreadable(&path)
        );
        let (stored, report) = archive.map(|archive| (archive.stored, archive.report)).unzip();
        let finder = Arc::new(Finder::new(search, &index.contents.features, stored));
        Ok(Self { path, input, index, finder, archived_report: report.flatten() })
    }

    /// Returns a handle to the perf.data file itself. Fails if the recording is in several files.
    pub fn recording(&self) -> Result<File> {
        let file = self.input.only_file().with_context(|| {
            format!(
                "{} is in several files; join them with `perfweave repair` first",
                Printable::path(&self.path)
            )
        })?;
        Ok(file.try_clone()?)
    }

    /// Returns the JSON report that `watch` wrote beside the recording, if there is one.
    pub fn incident_report(&self) -> Option<File> {
        match &self.archived_report {
            Some(report) => report.try_clone().ok(),
            // Accept only a regular file of the recording's owner. A link, or another user's file, could expose
            // anything that we are allowed to read.
            None => {
                let path = self.path.with_added_extension("json");
                let report = File::options()
                    .read(true)
                    .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                    .open(path)
                    .ok()?;
                let (found, recording) = (report.metadata().ok()?, self.path.metadata().ok()?);
                (found.is_file() && found.uid() == recording.uid()).then_some(report)
            }
        }
    }

    /// Returns an unwinder for the file. Returns `None` unless some samples carry a user stack, from a processor whose
    /// stacks can be unwound.
    pub fn unwinder(&self) -> Option<Unwinder> {
        let attrs =
            Some(self.index.attrs()).filter(|attrs| attrs.iter().any(Attr::carries_user_stack))?;
        // A recorder that was killed did not write the architecture's name, so this machine's is assumed.
        let name = features::string(&self.index.contents.features, features::id::ARCH);
        let processor = name.map_or(Processor::THIS, Processor::named)?;
        Some(Unwinder::new(processor, attrs, self.finder.clone(), UNWIND_TABLES_BYTES))
    }

    #[cfg(any(test, fuzzing))]
    pub fn opened(&self) -> Opened {
        Opened { path: self.path.clone(), input: self.input.clone() }
    }

    pub fn data_bytes(&self) -> u64 {
        self.input.data_bytes()
    }

    /// Returns whether the timeline's events from some time on are the same wherever reading starts. They are not if
    /// the file has SWITCH records, which are paired with earlier ones, or if it has no times to sort by.
    pub fn can_be_read_in_parts(&self) -> bool {
        is_timed(&self.index.contents) && !self.index.attrs().iter().any(asks_for_switches)
    }

    /// Returns a reader of the `wanted` events. `activity` labels the progress bar.
    pub fn events(&self, activity: &str, wanted: Wanted) -> io::Result<EventReader<'_>> {
        let progress = progress::bar(activity, self.input.data_bytes());
        EventReader::new(&self.input, Some(&self.index), wanted, progress)
    }

    #[cfg(test)]
    pub fn sorted_records(&self) -> Vec<(u64, Vec<u8>)> {
        let mut events = self.events("", Wanted::EVERY_RECORD).unwrap();
        let record =
            |event: crate::events::Event| Some((event.time_ns, event.record()?.bytes.to_vec()));
        std::iter::from_fn(|| events.next_event().unwrap()).filter_map(record).collect()
    }
}
