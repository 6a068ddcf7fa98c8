//! Finds and reads perf maps, the lists of generated functions that a JIT writes to `/tmp/perf-PID.map`.
//!
//! A map lies in the process's own /tmp, which may belong to a container or a service and vanish when that ends. The
//! folder is held open from the first mapping of generated code, since the map may be written later.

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

/// Only this many bytes of a perf map are read, and the rest is ignored.
const MAP_BYTES_LIMIT: u64 = 256 << 20;
/// Only this many bytes of a line are read, and the rest of the line is ignored.
const LINE_BYTES_LIMIT: u64 = 4096;

/// The /tmp of a process that has generated code, and of the children that inherit the code.
pub struct JitFolder {
    pub(super) tmp: Hold,
    /// The id of the perf map's copy in the cache, if a copy was made when the folder was closed.
    pub(super) copy: OnceLock<BuildId>,
    /// The process that mapped the code.
    pid: u32,
    writer: Writer,
}

/// A process that may have written a perf map.
#[derive(Clone, Copy)]
pub struct Writer {
    /// The pid that the process has in its own pid namespace.
    own_pid: u32,
    uid: u32,
}

impl Writer {
    fn find(tid: u32) -> Option<Self> {
        Proc::mounted().own_pid_and_uid(tid).map(|(own_pid, uid)| Self { own_pid, uid })
    }
}

impl JitFolder {
    /// Opens the task's /tmp. The reference count of `held_count` counts the open descriptors.
    pub fn find(task: TaskId, held_count: Arc<()>) -> Option<Self> {
        // If the task's /tmp is a link, following it would lead into our own files. openat2 could follow it safely, but
        // systemd denies that call to our unit.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let tmp = open(format!("/proc/{}/root/tmp", task.tid), flags, Mode::empty()).ok()?;
        let tmp = Hold::new(tmp.into(), Some(held_count));
        Some(Self { tmp, copy: OnceLock::new(), pid: task.pid, writer: Writer::find(task.tid)? })
    }

    /// Identifies `pid`, which is the process that mapped the code or a child of it. Returns `None` for a
    /// child that has ended.
    pub fn writer(&self, pid: u32) -> Option<Writer> {
        if pid == self.pid { Some(self.writer) } else { Writer::find(pid) }
    }

    /// Opens the perf map of `writer`, or failing that the map of the process that mapped the code.
    pub fn open_map(&self, writer: Option<Writer>) -> Option<File> {
        let tmp = self.tmp.file()?;
        writer.into_iter().chain([self.writer]).find_map(|Writer { own_pid, uid }| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let found = File::from(
                openat(&*tmp, format!("perf-{own_pid}.map"), flags, Mode::empty()).ok()?,
            );
            // Anyone can write to /tmp, so the map must be a regular file that belongs to root or to the writer's user.
            let metadata = found.metadata().ok()?;
            (metadata.is_file() && [0, uid].contains(&metadata.uid()))
                .then(|| reopen(&found).ok())?
        })
    }
}

/// Returns the path at which perf looks for the process's perf map. A recording's header lists the map's copy
/// under this path too.
pub fn map_path(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// One line of a perf map, which describes one function.
pub struct Line<'a> {
    pub start: u64,
    pub bytes: u64,
    pub name: &'a [u8],
    /// The offset of the name, in bytes from where the reading of the map began.
    pub name_offset: u64,
    pub is_first: bool,
}

/// Calls `visit` for each line that has a start and a length in hex, and then a name.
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

/// Copies the lines that describe functions, and nothing else that the file may hold.
pub fn copy_map(map: impl Read, copy: &mut File) -> io::Result<()> {
    let mut copy = io::BufWriter::new(copy);
    for_each_line(map, |Line { start, bytes, name, .. }| {
        write!(copy, "{start:x} {bytes:x} ")?;
        copy.write_all(name)?;
        writeln!(copy)
    })?;
    copy.flush()
}
