//! Opens what a command is to read: a file, an archive, a folder that perf made, a FIFO, or `-` for standard input.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::archive::{self, Archive};
use crate::events::perf_data::parse;
use crate::events::perf_data::parse::Input;
use crate::host::limits;
use crate::recording::write::timestamped_name;
use crate::text::{Printable, path_word};

pub fn unreadable(path: &Path) -> String {
    if path == "-" {
        "cannot read standard input".to_owned()
    } else {
        format!("cannot read {}", Printable::path(path))
    }
}

/// A recording that has not been indexed. It can be read any number of times.
#[derive(Clone)]
pub struct Opened {
    pub path: PathBuf,
    pub input: Arc<Input>,
}

impl Opened {
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self::with_archive(path)?.0)
    }

    /// Opens a recording. If it is in an archive, also returns the archive, which has the files that came with it.
    pub(super) fn with_archive(path: &Path) -> Result<(Self, Option<Archive>)> {
        let (input, archive) = open_input(path).with_context(|| unreadable(path))?;
        Ok((Self { path: path.to_owned(), input: input.into() }, archive))
    }
}

fn open_input(path: &Path) -> Result<(Input, Option<Archive>)> {
    if path == "-" {
        ensure!(
            !io::stdin().is_terminal(),
            "it is a terminal; pipe a recording in, or give -i a file"
        );
        return unpack(spool(io::stdin().lock())?);
    }
    if path.is_dir() {
        let header = path.join("data");
        ensure!(
            header.is_file(),
            "it is a folder, and not one that perf made, which has a file named data; name a recording{}",
            timestamped_name::newest_in(path)
                .map_or(String::new(), |newest| format!(", such as {}", path_word(&newest)))
        );
        let mut input = Input::open(open_file(&header)?)?;
        // Look for the `data.N` files in any case, since the header of an unfinished recording does not say that they
        // exist.
        let number = |name: OsString| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok();
        let numbers: BTreeSet<_> =
            path.read_dir()?.flatten().filter_map(|entry| number(entry.file_name())).collect();
        for number in &numbers {
            input.add_sibling(open_file(&path.join(format!("data.{number}")))?)?;
        }
        let expected = numbers.last().map_or(0, |&last| u64::from(last) + 1);
        input.note_missing_siblings(expected - numbers.len() as u64);
        return Ok((input, None));
    }
    let file = open_file(path)?;
    let (input, archive) = unpack(if file.metadata()?.is_file() { file } else { spool(file)? })?;
    ensure!(
        !input.has_siblings(),
        "it is only the header of a recording in several files; give -i its folder"
    );
    Ok((input, archive))
}

fn unpack(file: File) -> Result<(Input, Option<Archive>)> {
    let mut magic = [0; archive::MAGIC.len()];
    if file.read_exact_at(&mut magic, 0).is_ok() && magic == archive::MAGIC {
        // Raise the limit on open files, because each member of the archive takes a descriptor.
        limits::raise();
        if let Some(archive) = Archive::unpack(&file)? {
            let input = Input::open(archive.recording.try_clone()?).context("its perf.data")?;
            return Ok((input, Some(archive)));
        }
    }
    let mut start = [0; 512];
    ensure!(
        !(file.read_exact_at(&mut start, 0).is_ok() && archive::is_tar_header(&start)),
        "it is a plain tar file, and an archive is compressed; run zstd on it"
    );
    Ok((Input::open(file)?, None))
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            anyhow!("there is no such file; name another, or make one with `perfweave record`")
        }
        io::ErrorKind::PermissionDenied => anyhow!(
            "permission denied; a recording belongs to whoever made it, so use sudo or chown it"
        ),
        _ => error.into(),
    })
}

/// Copies a stream that can be read only once to a nameless temporary file.
fn spool(mut stream: impl Read) -> Result<File> {
    let mut start = Vec::new();
    stream.by_ref().take(16).read_to_end(&mut start)?;
    if !start.starts_with(archive::MAGIC) {
        parse::check_start(&start)?;
    }
    let copied = tempfile::tempfile().and_then(|mut file| {
        file.write_all(&start)?;
        io::copy(&mut stream, &mut file).map(|_| file)
    });
    copied.context("cannot keep a temporary copy; point TMPDIR at a folder with room")
}
