//! Checks and errors for the commands that make one file out of another.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::recording::write::destination::end_of_links;
use crate::text::Printable;

pub fn refuse_to_replace(output: &Path, input: &Path) -> Result<()> {
    ensure!(
        !would_replace(output, input),
        "writing {} would replace {}, and perfweave never alters its input; choose another path with -o",
        Printable::path(output),
        Printable::path(input)
    );
    Ok(())
}

/// Returns whether putting a file at `output`, and so perhaps moving one to `output.old`, would displace `source`.
fn would_replace(output: &Path, source: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|file| file.is_file() || file.is_dir())
            .map(|file| (file.dev(), file.ino()))
    };
    let source = identity(if source == "-" { "/dev/stdin".as_ref() } else { source });
    let is_stdout = output == "-";
    let output = &*end_of_links(if is_stdout { "/dev/stdout".as_ref() } else { output });
    let old = output.with_added_extension("old");
    let within = Path::new(".").join(output);
    let folder = within.parent().filter(|_| {
        output.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"data"))
    });
    let displaced = [Some(output), Some(&*old).filter(|_| output.is_file()), folder];
    source.is_some() && displaced.into_iter().flatten().any(|path| identity(path) == source)
}

pub fn explain_full_disk(error: anyhow::Error, output: &Path) -> anyhow::Error {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(full @ (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) => {
            anyhow!(
                "cannot write {}: {full}; free some space, or choose another path with -o",
                Printable::path(output)
            )
        }
        _ => error,
    }
}
