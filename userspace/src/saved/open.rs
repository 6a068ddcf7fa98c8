//! Opens what `-i` names: a file, an archive, a folder that perf made, a FIFO, or `-` for standard input.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::archive::{self, Archive};
use crate::format::read;
use crate::format::read::Input;
use crate::host::limits;
use crate::text::{Printable, say};

pub fn unreadable(path: &Path) -> String {
    if path == "-" {
        "cannot read standard input".to_owned()
    } else {
        format!("cannot read {}", Printable::path(path))
    }
}

pub struct Opened {
    pub input: Input,
    /// What came with it, if it was in an archive.
    pub archive: Option<Archive>,
}

pub fn open_input(path: &Path) -> Result<Opened> {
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
            "it is a folder, and not one that perf made, which has a file named data; give -i a recording"
        );
        let mut input = Input::open(open_file(&header)?)?;
        // The header of an unfinished recording does not say that there are more.
        let number =
            |name: std::ffi::OsString| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok();
        let numbers: BTreeSet<_> =
            path.read_dir()?.flatten().filter_map(|entry| number(entry.file_name())).collect();
        for number in &numbers {
            input.add_sibling(open_file(&path.join(format!("data.{number}")))?)?;
        }
        if let Some((missing, _)) = (0..).zip(numbers).find(|(expected, found)| expected != found) {
            say!(
                "perfweave: {} has no data.{missing}, so part of the recording is missing",
                Printable::path(path)
            );
        }
        return Ok(Opened { input, archive: None });
    }
    let file = open_file(path)?;
    let opened = unpack(if file.metadata()?.is_file() { file } else { spool(file)? })?;
    ensure!(
        !opened.input.has_siblings(),
        "it is only the header of a recording in several files; give -i its folder"
    );
    Ok(opened)
}

fn unpack(file: File) -> Result<Opened> {
    let mut magic = [0; archive::MAGIC.len()];
    if file.read_exact_at(&mut magic, 0).is_ok() && magic == archive::MAGIC {
        // Each member takes a descriptor.
        limits::raise();
        if let Some(archive) = Archive::unpack(&file)? {
            let input = Input::open(archive.recording.try_clone()?).context("its perf.data")?;
            return Ok(Opened { input, archive: Some(archive) });
        }
    }
    let mut start = [0; 512];
    ensure!(
        !(file.read_exact_at(&mut start, 0).is_ok() && archive::is_tar_header(&start)),
        "it is a plain tar file, and an archive is compressed; run zstd on it"
    );
    Ok(Opened { input: Input::open(file)?, archive: None })
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            anyhow!("there is no such file; name one with -i, or make one with `perfweave record`")
        }
        io::ErrorKind::PermissionDenied => anyhow!(
            "permission denied; a recording belongs to whoever made it, so use sudo or chown it"
        ),
        _ => error.into(),
    })
}

/// Copies what can be read only once to a nameless temporary file.
fn spool(mut stream: impl Read) -> Result<File> {
    let mut start = Vec::new();
    stream.by_ref().take(16).read_to_end(&mut start)?;
    if !start.starts_with(archive::MAGIC) {
        read::check_start(&start)?;
    }
    let copied = tempfile::tempfile().and_then(|mut file| {
        file.write_all(&start)?;
        io::copy(&mut stream, &mut file).map(|_| file)
    });
    copied.context("cannot keep a temporary copy; point TMPDIR at a folder with room")
}
