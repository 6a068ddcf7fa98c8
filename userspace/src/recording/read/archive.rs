//! The archive of a recording: a tar file, compressed with zstd.
//!
//! ```text
//! perf.data         the recording, as it was
//! perf.data.json    an incident's report
//! debug/…           binaries and symbols, laid out as perf's build-id cache
//! ```
//!
//! An archive is untrusted input. No member's name is ever used as a path: each member is copied to a nameless
//! temporary file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{HumanBytes, ProgressBar};
use tar::{EntryType, Header};

use crate::programs::binaries::finder::StoredFiles;
use crate::text::{Printable, progress};

pub const MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const RECORDING: &str = "perf.data";
const REPORT: &str = "perf.data.json";
const STORED_FOLDER: &str = "debug/";
const COMPRESSION_LEVEL: i32 = 3;

const MEMBERS_LIMIT: usize = 16_384;
const BYTES_LIMIT: u64 = 16 << 30;
/// Contents up to this size are accepted however small the archive is. Larger contents may be at most
/// [`COMPRESSION_RATIO_LIMIT`] times the archive's size.
const UNCHECKED_BYTES: u64 = 256 << 20;
const COMPRESSION_RATIO_LIMIT: u64 = 1000;
const LEFT_FREE_BYTES: u64 = 64 << 20;

pub struct Archive {
    pub recording: File,
    pub report: Option<File>,
    pub stored: StoredFiles,
}

fn check_limits(members: usize, unpacked_bytes: u64, packed_bytes: u64) -> Result<()> {
    ensure!(members <= MEMBERS_LIMIT, "the archive has over {MEMBERS_LIMIT} members");
    let limit_bytes =
        packed_bytes.saturating_mul(COMPRESSION_RATIO_LIMIT).clamp(UNCHECKED_BYTES, BYTES_LIMIT);
    ensure!(
        unpacked_bytes <= limit_bytes,
        "the archive holds over {}, the most for one of its size",
        HumanBytes(limit_bytes)
    );
    Ok(())
}

impl Archive {
    /// Unpacks the archive into temporary files. Returns `None` if the compressed data is not a tar file.
    pub fn unpack(mut file: &File) -> Result<Option<Self>> {
        let packed_bytes = file.metadata()?.len();
        file.rewind()?;
        let progress = progress::bar("Unpacking", packed_bytes);
        let mut tar = tar::Archive::new(zstd::Decoder::new(progress.wrap_read(file))?);
        let (mut members, mut unpacked_bytes) = (StoredFiles::new(), 0_u64);
        let damaged = "the archive is damaged or cut short; copy it again";
        // The entries are read raw, because otherwise the headers for long names would be read into memory whatever
        // their size.
        for (index, member) in tar.entries()?.raw(true).enumerate() {
            let mut member = match member {
                Err(_) if index == 0 && !begins_with_tar(file) => return Ok(None),
                member => member.ok().context(damaged)?,
            };
            unpacked_bytes = unpacked_bytes.saturating_add(member.size());
            check_limits(index + 1, unpacked_bytes, packed_bytes)
                .map_err(|error| anyhow!("{error}; if you trust it, unpack it with tar"))?;
            let Some(name) = checked_name(member.header())? else { continue };
            let mut copy = room_for(member.size())?;
            let copied = io::copy(&mut member, &mut copy);
            ensure!(copied.is_ok_and(|bytes| bytes == member.size()), damaged);
            members.insert(name, copy);
        }
        // Read on to the end of the stream, because zstd's checksum is there.
        io::copy(&mut tar.into_inner().take(UNCHECKED_BYTES), &mut io::sink())
            .ok()
            .context(damaged)?;
        let recording = members.remove(RECORDING).with_context(|| {
            format!("the archive has no {RECORDING}; make one with `perfweave archive`")
        })?;
        let report = members.remove(REPORT);
        let stored = members
            .into_iter()
            .filter_map(|(name, file)| Some((name.strip_prefix(STORED_FOLDER)?.to_owned(), file)));
        Ok(Some(Self { recording, report, stored: stored.collect() }))
    }

    /// Writes the archive to `out`, and returns its size in bytes.
    pub fn pack(&self, out: impl Write) -> Result<u64> {
        let own = [(RECORDING, Some(&self.recording)), (REPORT, self.report.as_ref())];
        let own = own.into_iter().filter_map(|(name, file)| Some((name.to_owned(), file?)));
        let stored =
            self.stored.iter().map(|(name, file)| (format!("{STORED_FOLDER}{name}"), file));
        let members: Vec<_> = own.chain(stored).collect();
        let unpacked_bytes =
            members.iter().map(|(_, file)| Ok(file.metadata()?.len())).sum::<io::Result<u64>>()?;
        let check = |packed_bytes| {
            check_limits(members.len(), unpacked_bytes, packed_bytes)
                .map_err(|error| anyhow!("{error}; archive a shorter recording"))
        };
        check(u64::MAX)?;
        let progress = progress::bar("Packing", unpacked_bytes);

        let written = ProgressBar::hidden();
        let mut zstd = zstd::Encoder::new(written.wrap_write(out), COMPRESSION_LEVEL)?;
        zstd.include_checksum(true)?;
        let mut tar = tar::Builder::new(zstd);
        for (name, file) in &members {
            let (mut file, mut header) = (*file, Header::new_gnu());
            let metadata = file.metadata()?;
            header.set_size(metadata.len());
            header.set_mode(0o600);
            header.set_mtime(metadata.mtime().max(0) as u64);
            file.rewind()?;
            // A recording may still be growing, so copy only as many bytes as the header states.
            tar.append_data(&mut header, name, progress.wrap_read(file.take(metadata.len())))?;
        }
        tar.into_inner()?.finish()?.flush()?;
        check(written.position()).map(|()| written.position())
    }
}

/// Returns whether the compressed data begins with a tar header. Also returns true if the data is too damaged to tell.
fn begins_with_tar(mut file: &File) -> bool {
    let mut start = Vec::new();
    let read =
        file.rewind().and_then(|()| zstd::Decoder::new(file)?.take(512).read_to_end(&mut start));
    read.is_err() || is_tar_header(&start)
}

pub fn is_tar_header(bytes: &[u8]) -> bool {
    !bytes.starts_with(b"PERFILE2") && bytes.get(257..262) == Some(b"ustar")
}

/// Returns the member's name, or `None` for a member that has no contents to keep. Fails for a name that leads outside
/// the archive, and for a link or other special member.
fn checked_name(header: &Header) -> Result<Option<String>> {
    let name = header.path_bytes();
    let refusal = |what| {
        format!(
            "the archive's member {} {what}; make one with `perfweave archive`",
            Printable(&name)
        )
    };
    let mut parts = Vec::new();
    for part in Path::new(&*String::from_utf8_lossy(&name)).components() {
        match part {
            Component::Normal(part) => parts.push(part.to_string_lossy().into_owned()),
            Component::CurDir => {}
            _ => bail!(refusal("lies outside it")),
        }
    }
    match header.entry_type() {
        EntryType::Regular => Ok(Some(parts.join("/"))),
        EntryType::Directory | EntryType::XHeader | EntryType::XGlobalHeader => Ok(None),
        _ => bail!(refusal("is not a plain file")),
    }
}

fn room_for(bytes: u64) -> Result<File> {
    let remedy = "point TMPDIR at a folder with room";
    let file =
        tempfile::tempfile().with_context(|| format!("cannot unpack the archive; {remedy}"))?;
    let space = rustix::fs::fstatvfs(&file)?;
    ensure!(
        space.f_blocks == 0
            || space.f_bavail.saturating_mul(space.f_frsize) >= bytes + LEFT_FREE_BYTES,
        "there is no room to unpack {} of the archive; {remedy}",
        HumanBytes(bytes)
    );
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzing::{in_memory, open};
    use crate::testing::recording_of;

    /// Returns an archive that ends after one header, without the contents that the header announces.
    fn ending_with(name: &str, kind: EntryType, bytes: u64) -> Vec<u8> {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(bytes);
        header.set_cksum();
        zstd::encode_all(&header.as_bytes()[..], 1).unwrap()
    }

    fn refusal(bytes: &[u8]) -> String {
        format!("{:#}", open(&in_memory(bytes)).err().unwrap())
    }

    #[test]
    fn a_hostile_archive_is_refused_before_its_contents_are_read() {
        let cases = [
            ("../../etc/passwd", EntryType::Regular, 0, "lies outside it"),
            ("/etc/passwd", EntryType::Regular, 0, "lies outside it"),
            ("debug/x", EntryType::Symlink, 0, "is not a plain file"),
            ("debug/x", EntryType::Link, 0, "is not a plain file"),
            ("debug/x", EntryType::GNULongName, 1 << 20, "is not a plain file"),
            (RECORDING, EntryType::Regular, 1 << 40, "holds over 256.00 MiB"),
            ("pax", EntryType::XHeader, 1 << 40, "holds over 256.00 MiB"),
            (RECORDING, EntryType::Regular, 1 << 20, "cut short"),
            ("other", EntryType::Regular, 0, "has no perf.data"),
        ];
        for (name, kind, bytes, wanted) in cases {
            let refusal = refusal(&ending_with(name, kind, bytes));
            assert!(refusal.contains(wanted), "{name}: {refusal}");
        }
        let folder = zstd::decode_all(&ending_with("d/", EntryType::Directory, 0)[..]).unwrap();
        assert!(refusal(&folder).contains("run zstd on it"));
        let many = zstd::encode_all(&folder.repeat(MEMBERS_LIMIT + 1)[..], 1).unwrap();
        assert!(refusal(&many).contains("over 16384 members"));
        assert!(refusal(&zstd::encode_all(&[7; 2000][..], 1).unwrap()).contains("unzstd"));
    }

    #[test]
    fn what_is_packed_comes_back_and_any_damage_is_noticed() {
        let stored = [("a/b".to_owned(), in_memory(b"code"))].into();
        let archive =
            Archive { recording: recording_of(&[], 1), report: Some(in_memory(b"{}")), stored };
        let mut packed = Vec::new();
        assert_eq!(archive.pack(&mut packed).unwrap(), packed.len() as u64);
        let unpacked = Archive::unpack(&in_memory(&packed)).unwrap().unwrap();
        let text =
            |file: &File| std::fs::read_to_string(crate::host::sys::descriptor_path(file)).unwrap();
        assert_eq!([&unpacked.stored["a/b"], &unpacked.report.unwrap()].map(text), ["code", "{}"]);
        for length in (8..packed.len()).step_by(97).chain([packed.len() - 1]) {
            assert!(refusal(&packed[..length]).contains("damaged or cut short"), "{length}");
        }
    }
}
