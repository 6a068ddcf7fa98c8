//! Reads processes and threads from /proc. A task may vanish at any read, so a missing task is not an error.
//!
//! Names and paths are arbitrary bytes, which is why the procfs crate, whose parsers want UTF-8,
//! is not used.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::entries_of;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{ANONYMOUS, Comm, FileId, Inode, Mmap, PROT_EXEC, Span};

pub struct Proc {
    root: PathBuf,
}

/// A line of `/proc/PID/maps`.
#[derive(Debug, PartialEq, Eq)]
pub struct MapsLine {
    pub span: Span,
    pub inode: Inode,
    pub path: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct WantedMaps {
    /// Whether a file's other mappings are listed beside its code.
    pub with_data: bool,
    /// The most mappings to list. If a process has more, those at the lowest and the highest addresses are listed,
    /// because the program and the libraries that it began with lie there.
    pub count_limit: usize,
}

impl WantedMaps {
    pub const CODE: Self = Self { with_data: false, count_limit: usize::MAX };
}

impl Proc {
    pub fn mounted() -> Self {
        Self { root: "/proc".into() }
    }

    fn numbers_in(&self, folder: &str) -> Vec<u32> {
        let entries = entries_of(&self.root.join(folder));
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.numbers_in("")
    }

    pub fn tids(&self, pid: u32) -> Vec<u32> {
        self.numbers_in(&format!("{pid}/task"))
    }

    fn status(&self, tid: u32) -> Option<String> {
        super::read_text(self.root.join(format!("{tid}/status")))
    }

    pub fn task(&self, tid: u32) -> Option<TaskId> {
        Some(TaskId { pid: super::labelled(&self.status(tid)?, "Tgid")?.parse().ok()?, tid })
    }

    /// Returns the pid that the thread's process has in its own pid namespace, and the uid with which the thread
    /// creates files.
    pub fn own_pid_and_uid(&self, tid: u32) -> Option<(u32, u32)> {
        let status = self.status(tid)?;
        let last =
            |label| super::labelled(&status, label)?.split_whitespace().next_back()?.parse().ok();
        Some((last("NStgid").or_else(|| last("Tgid"))?, last("Uid")?))
    }

    /// Returns the tid that the thread has in its own pid namespace.
    pub fn own_tid(&self, tid: u32) -> Option<u32> {
        let status = self.status(tid)?;
        super::labelled(&status, "NSpid")
            .map_or(Some(tid), |tids| tids.split_whitespace().next_back()?.parse().ok())
    }

    /// Returns `pids` and all their descendants. perfweave's own process is not counted as a descendant.
    pub fn with_descendants(&self, pids: &[u32]) -> Vec<u32> {
        let parent_of = |pid| super::labelled(&self.status(pid)?, "PPid")?.parse::<u32>().ok();
        let mut children = FxHashMap::<_, Vec<_>>::default();
        for pid in
            self.pids().into_iter().filter(|pid| !pids.contains(pid) && *pid != std::process::id())
        {
            children.entry(parent_of(pid)).or_default().push(pid);
        }
        let (mut family, mut done) = (pids.to_vec(), 0);
        while let Some(&pid) = family.get(done) {
            family.extend(children.remove(&Some(pid)).unwrap_or_default());
            done += 1;
        }
        family
    }

    /// Returns the thread's state, as the letter that ps shows.
    pub fn state(&self, tid: u32) -> Option<char> {
        super::labelled(&self.status(tid)?, "State")?.chars().next()
    }

    pub fn is_thread_alive(&self, tid: u32) -> bool {
        self.state(tid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
    }

    pub fn is_process_alive(&self, pid: u32) -> bool {
        self.is_thread_alive(pid) || self.tids(pid).into_iter().any(|tid| self.is_thread_alive(tid))
    }

    /// Returns the thread's start time since boot, precise to a clock tick.
    pub fn start_ns(&self, tid: u32) -> Option<u64> {
        let stat = super::read_text(self.root.join(format!("{tid}/stat")))?;
        // The thread's name may contain anything, even parentheses, so fields are counted from the last `)`.
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        Some(ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
    }

    pub fn comm(&self, task: TaskId) -> Option<Comm> {
        let line = fs::read(self.root.join(format!("{}/task/{}/comm", task.pid, task.tid))).ok()?;
        let name = line.strip_suffix(b"\n")?;
        // /proc appends a kernel worker's current workqueue to its name.
        let is_worker = name.strip_prefix(b"kworker/").is_some_and(|rest| !rest.starts_with(b"R-"));
        name.split(|byte| is_worker && b"+-".contains(byte)).next().map(Comm::new)
    }

    /// Returns the process's executable mappings, and the thread through which they were read. A main thread that has
    /// exited shows no mappings, so the process's other threads are tried too. A kernel thread has no mappings at all.
    pub fn code(&self, task: TaskId, wanted: WantedMaps) -> Option<(TaskId, Vec<MapsLine>)> {
        let through = |tid| {
            let mut all = self
                .maps(&format!("{}/task/{tid}", task.pid))
                .filter(|line| line.span.is_code() || (wanted.with_data && line.inode.number != 0));
            let mut lines: Vec<_> = all.by_ref().take(wanted.count_limit / 2).collect();
            let mut highest = VecDeque::new();
            for line in all {
                highest.push_back(line);
                highest.drain(..highest.len().saturating_sub(wanted.count_limit / 2));
            }
            lines.extend(highest);
            (!lines.is_empty()).then_some((TaskId { pid: task.pid, tid }, lines))
        };
        through(task.tid).or_else(|| self.tids(task.pid).into_iter().find_map(through))
    }

    /// Returns all of the task's mappings of files, both code and data, in order of address.
    pub fn file_mappings(&self, task: TaskId) -> Vec<MapsLine> {
        let all = self.maps(&format!("{}/task/{}", task.pid, task.tid));
        all.filter(|line| line.inode.number != 0).collect()
    }

    /// Returns whether the task still has a file mapped at exactly the span's addresses. This is far cheaper than
    /// reading the task's maps.
    pub fn has_file_at(&self, tid: u32, Span { start, end, .. }: Span) -> bool {
        self.root.join(format!("{tid}/map_files/{start:x}-{end:x}")).is_symlink()
    }

    /// Returns this process's own mapping that holds `address`.
    pub fn own_mapping_at(&self, address: u64) -> Option<MapsLine> {
        self.maps("self").find(|line| (line.span.start..line.span.end).contains(&address))
    }

    fn maps(&self, task: &str) -> impl Iterator<Item = MapsLine> + use<> {
        let file = fs::File::open(self.root.join(task).join("maps"));
        let lines =
            |file| BufReader::with_capacity(64 << 10, file).split(b'\n').map_while(Result::ok);
        file.into_iter().flat_map(lines).filter_map(|line| MapsLine::parse(&line))
    }
}

impl MapsLine {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = column()?.split_once('-')?;
        let (access, file_offset) = (column()?, hex(column()?)?);
        let (major, minor) = column()?.split_once(':')?;
        let number = column()?.parse().ok()?;
        let bit = |letter, bit| if access.contains(letter) { bit } else { 0 };
        let span = Span {
            start: hex(start)?,
            end: hex(end)?,
            file_offset,
            protection: bit('r', 1) | bit('w', 2) | bit('x', PROT_EXEC),
            flags: bit('s', 1) | bit('p', 2),
        };
        let inode =
            Inode { major: hex(major)? as u32, minor: hex(minor)? as u32, number, generation: 0 };
        let path = match columns.next().unwrap_or_default().trim_ascii_start() {
            path if path.is_empty() || path.starts_with(b"[anon:") => ANONYMOUS.to_vec(),
            path => restore_newlines(path),
        };
        Some(Self { span, inode, path })
    }

    pub fn to_record(&self, task: TaskId) -> Mmap<'_> {
        Mmap {
            task,
            is_user: true,
            span: self.span,
            file: FileId::Inode(self.inode),
            path: &self.path,
        }
    }
}

/// Undoes the escaping of a path in `/proc/PID/maps`, where the kernel writes a newline as `\012` and escapes nothing
/// else.
fn restore_newlines(mut path: &[u8]) -> Vec<u8> {
    let mut restored = Vec::with_capacity(path.len());
    while let [first, rest @ ..] = path {
        let escaped = path.strip_prefix(br"\012");
        restored.push(if escaped.is_some() { b'\n' } else { *first });
        path = escaped.unwrap_or(rest);
    }
    restored
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_come_through_a_sibling_and_keep_their_bytes() {
        let root = tempfile::tempdir().unwrap();
        let maps: &[u8] = b"1000-2000 r--p 00000000 fe:01 7   /data\n\
            2000-3000 r-xp 00001000 fe:01 7                /a b\\012\xff (deleted)\n\
            4000-5000 rwxp 00000000 00:00 0 \n\
            5000-60";
        for (tid, maps) in [(5, &b""[..]), (6, maps)] {
            let folder = root.path().join(format!("5/task/{tid}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("maps"), maps).unwrap();
            fs::write(folder.join("comm"), b"a\n\xfe)\n").unwrap();
        }
        let proc = Proc { root: root.path().into() };

        let (through, lines) = proc.code(TaskId::main_thread(5), WantedMaps::CODE).unwrap();
        assert_eq!(through.tid, 6);
        let found: Vec<_> = lines.iter().map(|line| (line.span.start, &line.path[..])).collect();
        assert_eq!(found, [(0x2000, &b"/a b\n\xff (deleted)"[..]), (0x4000, ANONYMOUS)]);
        assert_eq!(proc.comm(through).unwrap().bytes(), b"a\n\xfe)");
        assert!(proc.code(TaskId::main_thread(9), WantedMaps::CODE).is_none());
    }
}
