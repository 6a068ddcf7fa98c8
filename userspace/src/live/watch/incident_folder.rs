//! Manages the folder of incidents. It never touches a file that `watch` did not write.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use serde::Deserialize;
use tempfile::NamedTempFile;

use super::incident_report::RECORDER;
use crate::host::entries_of;
use crate::recording::write::timestamped_name::Timestamps;
use crate::text::Printable;

/// The start of the name of a file that is still being written. Such a file is locked while its writer lives.
const DRAFT_PREFIX: &str = ".perfweave-incident-";

pub struct IncidentFolder {
    folder: PathBuf,
    pub limit_bytes: u64,
    names: Timestamps,
}

struct Stored {
    written: SystemTime,
    path: PathBuf,
    bytes: u64,
}

/// The part of an incident's report that says who wrote it.
#[derive(Deserialize)]
struct Signed {
    incident: Signature,
}

#[derive(Deserialize)]
struct Signature {
    recorder: String,
}

fn report_path(path: &Path) -> PathBuf {
    path.with_added_extension("json")
}

impl IncidentFolder {
    pub fn open(folder: &Path, limit_bytes: u64) -> Result<Self> {
        let access = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .and_then(|()| Ok(accessat(CWD, folder, access, AtFlags::EACCESS)?))
            .map_err(|error| {
                let problem = match error.kind() {
                    io::ErrorKind::AlreadyExists => "it is not a folder".to_owned(),
                    kind => kind.to_string(),
                };
                anyhow!(
                    "cannot keep incidents in {}: {problem}; give --dir another",
                    Printable::path(folder)
                )
            })?;
        let store = Self {
            folder: folder.to_owned(),
            limit_bytes,
            names: Timestamps::after(&folder.join("perf.data")),
        };
        // Remove the drafts that a killed watcher left behind. A live watcher's drafts are locked.
        let is_draft = |path: &PathBuf| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
        };
        for draft in store.regular_files().filter(is_draft) {
            if File::open(&draft).is_ok_and(|file| file.try_lock().is_ok()) {
                let _ = fs::remove_file(draft);
            }
        }
        Ok(store)
    }

    fn regular_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        entries_of(&self.folder)
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
            .map(|entry| entry.path())
    }

    /// Returns the incident that `report` belongs to, or `None` if the file is not a report that `watch` wrote.
    fn incident_of(&self, report: &Path) -> Option<Stored> {
        let path = report.with_extension("");

        (report_path(&path) == report && self.names.could_give(&path)).then_some(())?;
        // perf's rotated files have the same names as ours, so the report must say who wrote it.
        let signed: Signed =
            serde_json::from_reader(BufReader::new(File::open(report).ok()?)).ok()?;
        (signed.incident.recorder == RECORDER).then_some(())?;
        let (report, data) = (report.metadata().ok()?, path.symlink_metadata());
        Some(Stored {
            written: report.modified().ok()?,
            bytes: report.len() + data.map_or(0, |data| data.len()),
            path,
        })
    }

    /// Deletes the oldest incidents until the rest fit in `limit_bytes`, but never deletes `newest`.
    pub fn trim(&self, newest: &Path) -> io::Result<()> {
        let mut stored: Vec<_> =
            self.regular_files().filter_map(|file| self.incident_of(&file)).collect();
        stored.sort_by(|a, b| (a.written, &a.path).cmp(&(b.written, &b.path)));
        let mut total_bytes = stored.iter().map(|stored| stored.bytes).sum::<u64>();
        for Stored { path, bytes, .. } in stored.into_iter().filter(|stored| stored.path != newest)
        {
            if total_bytes <= self.limit_bytes {
                break;
            }
            for file in [path.clone(), report_path(&path)] {
                fs::remove_file(file).or_else(|error| {
                    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
                })?;
            }
            total_bytes -= bytes;
        }
        Ok(())
    }

    pub fn draft(&self) -> io::Result<NamedTempFile> {
        // Somebody may have deleted the folder since it was opened.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.folder)?;
        let _ = draft.as_file().try_lock();
        Ok(draft)
    }

    /// Gives the recording and its report their final names, and returns the recording's path. The recording is named
    /// last, so whoever sees it finds both files complete.
    pub fn publish(
        &mut self,
        data: NamedTempFile,
        report: NamedTempFile,
        wall_ns: u64,
    ) -> io::Result<PathBuf> {
        data.as_file().sync_all()?;
        report.as_file().sync_all()?;
        let path = self.names.next(wall_ns);
        report.persist_noclobber(report_path(&path))?;
        data.persist_noclobber(&path).inspect_err(|_| _ = fs::remove_file(report_path(&path)))?;
        Ok(path)
    }
}
