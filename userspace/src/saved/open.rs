//! Opens what `-i` names: a file, a folder that perf made, a FIFO, or `-` for standard input.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::format::read;
use crate::format::read::Input;
use crate::text::{Printable, say};

pub fn unreadable(path: &Path) -> String {
    if path == "-" {
        "cannot read standard input".to_owned()
    } else {
        format!("cannot read {}", Printable::path(path))
    }
}

pub fn open_input(path: &Path) -> Result<Input> {
    if path == "-" {
        ensure!(
            !io::stdin().is_terminal(),
            "it is a terminal; pipe a recording in, or give -i a file"
        );
        return Ok(Input::open(spool(io::stdin().lock())?)?);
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
        return Ok(input);
    }
    let file = open_file(path)?;
    let input = Input::open(if file.metadata()?.is_file() { file } else { spool(file)? })?;
    ensure!(
        !input.has_siblings(),
        "it is only the header of a recording in several files; give -i its folder"
    );
    Ok(input)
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
    read::check_start(&start)?;
    let copied = tempfile::tempfile().and_then(|mut file| {
        file.write_all(&start)?;
        io::copy(&mut stream, &mut file).map(|_| file)
    });
    copied.context("cannot keep a temporary copy; point TMPDIR at a folder with room")
}
