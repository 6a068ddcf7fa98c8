//! The lists of generated functions that a JIT writes to `/tmp/perf-PID.map`.
//!
//! That is the process's own /tmp, which may be a container's or a service's and go when it ends. The
//! folder is held open from the first mapping of generated code, since the list may be made later.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use rustix::fs::{Mode, OFlags, open, openat};

use super::hold::Hold;
use super::locate::reopen;
use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::record::TaskId;
use crate::host::process::Proc;

/// What follows this much of a list is ignored.
const MAP_BYTES_LIMIT: u64 = 256 << 20;
/// The same for a line.
const LINE_BYTES_LIMIT: u64 = 4096;

/// The /tmp of a process that has generated code, and of the children that inherit the code.
pub struct JitFolder {
    pub(super) tmp: Hold,
    /// The id of the list's copy in the cache, if one was made when the folder was closed.
    pub(super) copy: OnceLock<BuildId>,
    /// The process that mapped the code.
    pid: u32,
    writer: Writer,
}

/// A process, as the writer of a list.
#[derive(Clone, Copy)]
pub struct Writer {
    /// In its own pid namespace.
    own_pid: u32,
    uid: u32,
}

impl Writer {
    fn find(tid: u32) -> Option<Self> {
        Proc::mounted().own_pid_and_uid(tid).map(|(own_pid, uid)| Self { own_pid, uid })
    }
}

impl JitFolder {
    /// `held_count` counts the open descriptors.
    pub fn find(task: TaskId, held_count: Arc<()>) -> Option<Self> {
        // If its /tmp is a link, that would lead into our own files. openat2 could follow it safely,
        // but systemd denies that call to our unit.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let tmp = open(format!("/proc/{}/root/tmp", task.tid), flags, Mode::empty()).ok()?;
        let tmp = Hold::new(tmp.into(), Some(held_count));
        Some(Self { tmp, copy: OnceLock::new(), pid: task.pid, writer: Writer::find(task.tid)? })
    }

    /// `None` for a child that has ended.
    pub fn writer(&self, pid: u32) -> Option<Writer> {
        if pid == self.pid { Some(self.writer) } else { Writer::find(pid) }
    }

    /// The writer's list, or failing that the one of the process that mapped the code.
    pub fn open_map(&self, writer: Option<Writer>) -> Option<File> {
        let tmp = self.tmp.file()?;
        writer.into_iter().chain([self.writer]).find_map(|Writer { own_pid, uid }| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let found = File::from(
                openat(&*tmp, format!("perf-{own_pid}.map"), flags, Mode::empty()).ok()?,
            );
            // Anyone can write to /tmp.
            let metadata = found.metadata().ok()?;
            (metadata.is_file() && [0, uid].contains(&metadata.uid()))
                .then(|| reopen(&found).ok())?
        })
    }
}

/// Where perf looks, and the name of the copy's entry in a recording's header.
pub fn map_path(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// A function of a list.
pub struct Line<'a> {
    pub start: u64,
    pub bytes: u64,
    pub name: &'a [u8],
    /// Where the name lies in the list.
    pub name_offset: u64,
    pub is_first: bool,
}

/// Visits the lines that have a start and a length in hex, and then a name.
pub fn for_each_line(
    map: impl Read,
    mut visit: impl FnMut(Line) -> io::Result<()>,
) -> io::Result<()> {
    fn split_hex(text: &[u8]) -> Option<(u64, &[u8])> {
        let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
        let digits =
            str::from_utf8(word).ok()?.trim_start_matches('\u{feff}').trim_start_matches("0x");
        Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii_start()))
    }
    let (mut map, mut line, mut end) = (BufReader::new(map.take(MAP_BYTES_LIMIT)), Vec::new(), 0);
    while let read @ 1.. = map.by_ref().take(LINE_BYTES_LIMIT).read_until(b'\n', &mut line)? {
        let is_first = end == 0;
        end += read as u64;
        if let Some((start, rest)) = split_hex(line.trim_ascii_start())
            && let Some((bytes, rest @ [_, ..])) = split_hex(rest)
        {
            let (name, name_offset) = (rest.trim_ascii_end(), end - rest.len() as u64);
            visit(Line { start, bytes, name, name_offset, is_first })?;
        }
        if !line.ends_with(b"\n") {
            end += map.skip_until(b'\n')? as u64;
        }
        line.clear();
    }
    Ok(())
}

/// Copies the functions, and nothing else that the file may hold.
pub fn copy_map(map: impl Read, copy: &mut File) -> io::Result<()> {
    let mut copy = io::BufWriter::new(copy);
    for_each_line(map, |Line { start, bytes, name, .. }| {
        write!(copy, "{start:x} {bytes:x} ")?;
        copy.write_all(name)?;
        writeln!(copy)
    })?;
    copy.flush()
}
