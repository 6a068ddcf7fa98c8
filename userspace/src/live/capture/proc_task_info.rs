//! Reads tasks' names and mappings from /proc. Since /proc shows only the present, this module answers for a past
//! moment only if the probes say that the process has not begun another program since then.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use super::bpf_maps::BpfMaps;
use super::runtimes::RuntimeTables;
use super::sampling::UNWIND_STACK_BYTES;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{Comm, Span};
use crate::events::perfweave_events::ResourceName;
use crate::events::{MapListing, Mapping, Provenance, ResourceKind, Snapshot};
use crate::host::blocked_thread::{Reader, StackCopy, copy_stack};
use crate::host::lock_holders;
use crate::host::process::{Proc, WantedMaps};
use crate::host::sys::monotonic_ns;
use crate::programs::binaries::{Binaries, moved_text};
use crate::recording::pipeline::task_info::TaskInfoSource;
use crate::recording::pipeline::task_table::TaskTable;

pub struct ProcTaskInfo {
    tables: Arc<BpfMaps>,
    /// The binaries that processes map. This is `None` where nothing is sampled, since no mapping is needed then.
    binaries: Option<Arc<Binaries>>,
    wanted: WantedMaps,
    /// The time, pid and span of each mapping that the side-band has reported and the stream has yet to reach.
    upcoming: VecDeque<(u64, u32, Span)>,
    reader: Reader,
    /// The tables of `--runtimes`, if that is on.
    pub runtimes: Option<Arc<RuntimeTables>>,
}

impl ProcTaskInfo {
    pub fn new(tables: Arc<BpfMaps>, binaries: Option<Arc<Binaries>>, wanted: WantedMaps) -> Self {
        Self {
            tables,
            binaries,
            wanted,
            upcoming: VecDeque::new(),
            reader: Reader::default(),
            runtimes: None,
        }
    }

    pub fn note_mapping(&mut self, pid: u32, span: Span, time_ns: u64) {
        self.upcoming.push_back((time_ns, pid, span));
    }

    /// Has the probes read the process, if runtimes are read and the mapping, which existed at `time_ns`, is of one.
    pub fn find_runtime(&self, pid: u32, mapping: &Mapping, time_ns: u64) {
        self.runtimes.iter().for_each(|runtimes| runtimes.note_mapping(pid, mapping, time_ns));
    }

    pub fn forget_until(&mut self, time_ns: u64) {
        // Mappings are queued a CPU at a time and not in order of time, so a few old ones stay until those ahead of
        // them are removed.
        while self.upcoming.pop_front_if(|(made_ns, ..)| *made_ns <= time_ns).is_some() {}
    }

    fn list(&self, task: TaskId) -> Option<MapListing> {
        let (binaries, read_ns) = (self.binaries.as_ref()?, monotonic_ns());
        let (through, lines) = Proc::mounted().code(task, self.wanted)?;
        let mut mappings: Vec<_> = lines
            .iter()
            .filter_map(|line| binaries.identify(&line.to_record(through), None))
            .collect();
        moved_text::restore(&mut mappings, through, binaries);
        Some(MapListing { mappings, read_ns })
    }

    /// Drops from `listing` whatever was mapped after `time_ns`, since it may have taken another file's place.
    pub fn as_of(&self, listing: &mut MapListing, pid: u32, time_ns: u64) {
        let later: Vec<_> = self
            .upcoming
            .iter()
            .filter(|&&(made_ns, of, _)| of == pid && made_ns > time_ns)
            .collect();
        listing.mappings.retain(|mapping| {
            !later
                .iter()
                .any(|(.., span)| span.start <= mapping.span.start && mapping.span.end <= span.end)
        });
    }

    /// Reads the processes on a thread of its own, so that each is known even if it ends before one of its samples
    /// reaches the pipeline. The thread stops when the receiver is dropped.
    pub fn scan(&self, mut pids: Vec<u32>) -> std::io::Result<Receiver<Snapshot>> {
        // The highest pids are read first. The youngest processes are the likeliest to end soon, and a wide machine's
        // many kernel threads never end.
        pids.sort_unstable_by(|a, b| b.cmp(a));
        let (sender, receiver) = mpsc::channel();
        let reader = Self {
            runtimes: self.runtimes.clone(),
            ..Self::new(self.tables.clone(), self.binaries.clone(), self.wanted)
        };
        let scan = move || {
            pids.into_iter()
                .filter_map(|pid| reader.snapshot(pid))
                .try_for_each(|snapshot| sender.send(snapshot))
        };
        std::thread::Builder::new().name("perfweave-scan".into()).spawn(scan)?;
        Ok(receiver)
    }

    fn snapshot(&self, pid: u32) -> Option<Snapshot> {
        let (proc, read_ns) = (Proc::mounted(), monotonic_ns());
        let maps = self
            .list(TaskId::main_thread(pid))
            .unwrap_or(MapListing { mappings: Vec::new(), read_ns });
        maps.mappings.iter().for_each(|mapping| self.find_runtime(pid, mapping, read_ns));
        let threads = proc
            .tids(pid)
            .into_iter()
            .filter_map(|tid| Some((tid, proc.comm(TaskId { pid, tid })?)))
            .collect();
        (self.tables.program_start_ns(pid) == 0).then_some(Snapshot { pid, threads, maps })
    }
}

impl TaskInfoSource for ProcTaskInfo {
    const DESCRIBES_OLDER_TASKS: bool = true;
    const RETRY_NS: Option<u64> = Some(100_000_000);

    fn name(
        &mut self,
        task: TaskId,
        time_ns: u64,
        _: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        let proc = Proc::mounted();
        let task = proc.task(task.tid)?;
        let comm = proc.comm(task)?;
        (self.tables.program_start_ns(task.pid) <= time_ns).then_some((
            task,
            comm,
            Provenance::Observed,
        ))
    }

    fn mappings(
        &mut self,
        task: TaskId,
        time_ns: u64,
        _: &TaskTable,
    ) -> Option<(MapListing, Provenance)> {
        let mut listing = self.list(task)?;
        self.as_of(&mut listing, task.pid, time_ns);
        // The program's start is checked after the reading, since an exec may happen during the reading.
        (self.tables.program_start_ns(task.pid) <= time_ns)
            .then_some((listing, Provenance::Observed))
    }

    fn blocked_stack(&mut self, task: TaskId, stack_pointer: u64) -> StackCopy {
        let copy = move || copy_stack(task.tid, stack_pointer, UNWIND_STACK_BYTES as usize);
        self.reader.run(task, copy).unwrap_or(StackCopy::Unreadable)
    }

    fn holder(&mut self, waiter: TaskId, lock: &ResourceName) -> Option<(u32, Comm)> {
        let (proc, address) = (Proc::mounted(), lock.address);
        let tid = match lock.kind {
            ResourceKind::Futex => {
                self.reader.run(waiter, move || lock_holders::of_futex(waiter, address))??
            }
            ResourceKind::FileLock => lock_holders::of_file_lock(waiter.pid)?,
            _ => Some(lock.holder_tid).filter(|&tid| tid != 0)?,
        };
        Some((tid, proc.comm(proc.task(tid)?)?))
    }
}
