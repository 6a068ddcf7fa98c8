//! Keeps the probes of `--request` in their files, without keeping a file system busy.
//!
//! A uprobe holds the mount that its file was opened through. Where it can, the recorder therefore opens the file
//! through a detached mount, and keeps the probes for as long as the file is still at its path. Any other file, such as
//! a container's, keeps its probes only while a process maps it. The probes are put back when a process maps the file
//! again.
//!
//! The kernel also keeps a uprobe at its offset when the file is overwritten, and a breakpoint in other code kills the
//! program. So the recorder has a lease on the file, which makes a writer wait until the probes have been removed.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;

use super::request_probes::{Attached, RequestPrograms};
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{FileId, Mmap, Span};
use crate::events::perfweave_events::{Fact, Unprobed};
use crate::events::{Body, Event};
use crate::host::checks::has_capability;
use crate::host::process::{MapsLine, Proc, WantedMaps};
use crate::host::sys::lease::ReadLease;
use crate::host::sys::{descriptor_path, monotonic_ns};
use crate::host::{mounts, open_regular};
use crate::programs::binaries::locate::{FileLookup, reopen};
use crate::programs::uprobes::{FileKey, FileSites, Site, mapped_path};
use crate::text::{Printable, say};

/// How often the probe thread checks whether each file is still in use.
const CHECK_GAP: Duration = Duration::from_millis(500);

enum Message {
    Mapped { task: TaskId, line: MapsLine, may_be_target: bool },
    Stop,
}

/// The files that have probes. A thread of its own looks after them, since removing a probe takes the kernel some 50
/// ms. Dropping this value removes all the probes.
pub struct ProbedFiles {
    listener: MappingListener,
    thread: Option<JoinHandle<()>>,
}

/// Tells the probe thread about each new mapping that may be of a probed file.
#[derive(Clone)]
pub struct MappingListener {
    marks: Vec<Marks>,
    messages: Sender<Message>,
    unprobed: UnprobedProcesses,
}

/// The processes that were found to run without probes, as events that have yet to join the stream.
#[derive(Clone, Default)]
struct UnprobedProcesses(Arc<Mutex<Vec<Event>>>);

impl UnprobedProcesses {
    fn add(&self, pid: u32) {
        let body = Body::Fact(Fact::Unprobed(Unprobed { pid }));
        self.events().push(Event { time_ns: monotonic_ns(), cpu: 0, body });
    }

    fn events(&self) -> MutexGuard<'_, Vec<Event>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The inode number and the name by which a mapping of a probed file is recognized. Either one is enough, because a
/// rename changes the name, and overlayfs may show another inode number.
#[derive(Clone)]
struct Marks {
    inode: u64,
    name: OsString,
}

impl Marks {
    fn fit(&self, inode: u64, path: &[u8]) -> bool {
        inode == self.inode || mapped_path(path).file_name() == Some(&self.name)
    }
}

impl ProbedFiles {
    pub fn attach(programs: RequestPrograms, files: Vec<FileSites>) -> Result<Self> {
        let probe = |FileSites { file, path, sites }| {
            let key = FileKey::of(&file).context("cannot read a probed file's status")?;
            let real_path = descriptor_path(&file).read_link().unwrap_or_else(|_| path.clone());
            let name = mapped_path(real_path.as_os_str().as_encoded_bytes())
                .file_name()
                .unwrap_or_default()
                .into();
            let marks = Marks { inode: key.inode, name };
            let code = code_at(&file, &sites);
            let mut probed = ProbedFile {
                path,
                real_path,
                key,
                marks,
                sites,
                code,
                hold: None,
                awaits_writer: false,
            };
            probed.attach(&programs, file, None).map(|()| probed)
        };
        let files: Vec<_> = files.into_iter().map(probe).collect::<Result<_>>()?;
        let ((messages, incoming), unprobed) = (mpsc::channel(), UnprobedProcesses::default());
        let listener = MappingListener {
            marks: files.iter().map(|file| file.marks.clone()).collect(),
            messages,
            unprobed: unprobed.clone(),
        };
        let thread = thread::Builder::new().name("perfweave-probe".into());
        Ok(Self {
            listener,
            thread: Some(thread.spawn(move || look_after(files, &programs, &incoming, &unprobed))?),
        })
    }

    pub fn listener(&self) -> MappingListener {
        self.listener.clone()
    }
}

impl Drop for ProbedFiles {
    fn drop(&mut self) {
        let _ = self.listener.messages.send(Message::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl MappingListener {
    pub fn note(&self, &Mmap { task, span, file, path, .. }: &Mmap, may_be_target: bool) {
        if let FileId::Inode(inode) = file
            && span.is_code()
            && self.marks.iter().any(|marks| marks.fit(inode.number, path))
        {
            let path = mapped_path(path).as_os_str().as_encoded_bytes().to_vec();
            let _ = self.messages.send(Message::Mapped {
                task,
                line: MapsLine { span, inode, path },
                may_be_target,
            });
        }
    }

    pub fn take_unprobed(&self) -> Vec<Event> {
        std::mem::take(&mut self.unprobed.events())
    }
}

fn look_after(
    mut files: Vec<ProbedFile>,
    programs: &RequestPrograms,
    incoming: &Receiver<Message>,
    unprobed: &UnprobedProcesses,
) {
    let (mut next_check, mut has_warned) = (Instant::now() + CHECK_GAP, false);
    loop {
        match incoming.recv_timeout(next_check.saturating_duration_since(Instant::now())) {
            Ok(Message::Mapped { task, line, may_be_target }) => {
                if let Err(problem) = probe_mapping(&mut files, programs, task, &line)
                    && may_be_target
                {
                    unprobed.add(task.pid);
                    if !std::mem::replace(&mut has_warned, true) {
                        say!("perfweave: {problem:#}");
                    }
                }
            }
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if Instant::now() >= next_check {
            for file in &mut files {
                file.make_way_for_writer(programs, unprobed);
                file.let_go_if_unused();
            }
            next_check = Instant::now() + CHECK_GAP;
        }
    }
}

/// Puts the probes back if a new mapping is of a known file that has lost them. Fails if the mapping is of a file that
/// should have probes and is left without them.
fn probe_mapping(
    files: &mut [ProbedFile],
    programs: &RequestPrograms,
    task: TaskId,
    line: &MapsLine,
) -> Result<()> {
    let Ok((file, _)) = FileLookup::of_line(task, line).open(None) else { return Ok(()) };
    if let Some(known) = files.iter_mut().find(|known| known.is_unchanged(&file)) {
        return match known.hold {
            Some(_) => Ok(()),
            None => known.attach(programs, file, Some((task, line.span))),
        };
    }
    let path = mapped_path(&line.path);
    ensure!(
        files.iter().all(|known| known.path != path && known.real_path != path),
        "process {} runs another build of {}, whose requests are not seen; start again to probe that",
        task.pid,
        Printable::path(path)
    );
    Ok(())
}

struct ProbedFile {
    /// The path as the user knows it.
    path: PathBuf,
    /// The absolute path, with links resolved.
    real_path: PathBuf,
    key: FileKey,
    marks: Marks,
    sites: Vec<Site>,
    /// The bytes around each site, as they were when the sites were chosen.
    code: Vec<[u8; 32]>,
    /// The attached probes, or `None` while the file has none.
    hold: Option<Hold>,
    /// Whether the probes were removed because somebody opened the file for writing.
    awaits_writer: bool,
}

struct Hold {
    _probes: Attached,
    /// The lease on the file, which must be dropped after the probes. Some file systems give no leases.
    lease: Option<ReadLease>,
    /// Whether the probes keep a mount from being unmounted.
    pins_mount: bool,
    /// A task that mapped the file at the last check, and the span of its mapping.
    user: Option<(TaskId, Span)>,
}

impl ProbedFile {
    fn attach(
        &mut self,
        programs: &RequestPrograms,
        file: File,
        user: Option<(TaskId, Span)>,
    ) -> Result<()> {
        let harmless = if mounts::is_on_root_mount(&file) {
            file.try_clone().ok()
        } else {
            mounts::detached(&file)
        };
        let pins_mount = harmless.is_none();
        let file = harmless.unwrap_or(file);
        let lease = reopen(&file).and_then(ReadLease::take).ok();
        ensure!(
            lease.is_some() || !self.awaits_writer,
            "{} is being written",
            Printable::path(&self.path)
        );
        let probes = programs.attach(&file, &self.sites);
        let probes =
            probes.with_context(|| format!("cannot probe {}", Printable::path(&self.path)))?;
        self.hold = Some(Hold { _probes: probes, lease, pins_mount, user });
        self.awaits_writer = false;
        Ok(())
    }

    fn is_unchanged(&self, file: &File) -> bool {
        self.key.is_of(file) && code_at(file, &self.sites) == self.code
    }

    /// Removes the probes when a writer waits for the file, and puts them back if the writer has closed the file
    /// without changing it.
    fn make_way_for_writer(&mut self, programs: &RequestPrograms, unprobed: &UnprobedProcesses) {
        if self
            .hold
            .take_if(|hold| hold.lease.as_ref().is_some_and(ReadLease::has_writer_waiting))
            .is_some()
        {
            self.awaits_writer = true;
            find_user(self.key, &self.marks).inspect(|(task, _)| unprobed.add(task.pid));
        } else if self.awaits_writer
            && let Some(file) = open_regular(&self.real_path).filter(|file| self.is_unchanged(file))
        {
            let _ = self.attach(programs, file, None);
        }
    }

    fn let_go_if_unused(&mut self) {
        let Some(hold) = &mut self.hold else { return };
        // Without CAP_SYS_PTRACE, the processes of other users could map the file without the recorder seeing it.
        let may_stay = !hold.pins_mount || !has_capability(CapabilitySet::SYS_PTRACE);
        if (may_stay && is_at(self.key, &self.real_path))
            || hold.user.is_some_and(|(task, span)| Proc::mounted().has_file_at(task.tid, span))
        {
            return;
        }
        hold.user = find_user(self.key, &self.marks);
        if hold.user.is_none() {
            log::debug!(
                "no process maps {}, so its probes are removed",
                Printable::path(&self.path)
            );
            self.hold = None;
        }
    }
}

fn code_at(file: &File, sites: &[Site]) -> Vec<[u8; 32]> {
    let read = |site: &Site| {
        let mut code = [0; 32];
        let _ = file.read_at(&mut code, site.file_offset.saturating_sub(16));
        code
    };
    sites.iter().map(read).collect()
}

fn is_at(key: FileKey, path: &Path) -> bool {
    open_regular(path).is_some_and(|file| key.is_of(&file))
}

/// Returns any task that maps the file, and the span of its mapping.
fn find_user(key: FileKey, marks: &Marks) -> Option<(TaskId, Span)> {
    let proc = Proc::mounted();
    proc.pids().into_iter().find_map(|pid| {
        let (task, lines) = proc.code(TaskId::main_thread(pid), WantedMaps::CODE)?;
        let mut candidates = lines.iter().filter(|line| marks.fit(line.inode.number, &line.path));
        let is_file = |line: &&MapsLine| {
            FileLookup::of_line(task, line).open(None).is_ok_and(|(file, _)| key.is_of(&file))
        };
        candidates.find(is_file).map(|line| (task, line.span))
    })
}
