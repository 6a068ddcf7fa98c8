//! Takes names and mappings from /proc, but only for a process that is provably the one that was recorded:
//!
//! - the recording was made since this machine last booted;
//! - the process began before its first sample, and the file shows no later exec or exit;
//! - every address at which the process was sampled is code in the process now. Addresses are randomised at each
//!   exec, so another program would not match. Where the addresses are fixed, the process's name must match too.

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::time::{ClockId, clock_gettime};

use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::features;
use crate::events::perf_data::features::id;
use crate::events::perf_data::record::{TaskId, kind};
use crate::events::perf_data::sample::{Mode, Sample};
use crate::events::perf_data::side_band::{Comm, SideBand};
use crate::events::{Body, Mapping, Provenance};
use crate::host::description::hostname;
use crate::host::kernel::Kallsyms;
use crate::host::process::{Proc, WantedMaps};
use crate::host::sys;
use crate::programs::binaries::Binaries;
use crate::recording::read::event_reader::Wanted;
use crate::recording::read::file::SavedFile;
use crate::recording::read::index::FileIndex;

const PAGES_LIMIT: usize = 256;
const PAGE_BYTES: u64 = 4096;
/// A program that is not position-independent lies below this address.
const FIXED_ADDRESSES_END: u64 = 1 << 32;
/// The most by which the wall clock is assumed to have been adjusted since the recording.
const DRIFT_NS: u64 = 60_000_000_000;

/// What the file shows of a process's last program.
#[derive(Default)]
struct ProcessInFile {
    first_sample_ns: Option<u64>,
    pages: FxHashSet<u64>,
    comm: Option<Comm>,
}

pub struct ProvenProcesses<'a> {
    index: &'a FileIndex,
    observed: FxHashMap<u32, ProcessInFile>,
    proven: FxHashMap<u32, Option<Vec<Mapping>>>,
    binaries: Binaries,
}

/// Fails with the reason if the file cannot have been recorded on this machine since its last boot.
pub fn check_same_boot(file: &SavedFile) -> Result<(), &'static str> {
    let (index, features) = (&file.index, &file.index.contents.features);
    let uname = rustix::system::uname();
    let differs =
        |id, ours: &[u8]| features::string(features, id).is_some_and(|theirs| theirs != ours);
    if differs(id::HOSTNAME, &hostname()) || differs(id::OS_RELEASE, uname.release().to_bytes()) {
        return Err("it was recorded on another machine or kernel");
    }
    let uptime_ns = sys::nanoseconds(clock_gettime(ClockId::Boottime));
    let boot_wall_ns = sys::wall_ns().saturating_sub(uptime_ns);
    let written = file.path.metadata().and_then(|metadata| metadata.modified()).ok();
    let written_ns = written
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
        .map(|since| since.as_nanos() as u64);
    let begun_ns = features
        .get(&id::CLOCK_DATA)
        .and_then(|body| Cursor::new(body).read::<[u64; 2]>())
        .map(|[_, wall_ns]| wall_ns);
    let kallsyms = Kallsyms::read();
    let kernel_start = kallsyms
        .functions()
        .filter(|symbol| matches!(symbol.name, "_text" | "_stext"))
        .map(|symbol| symbol.address)
        .take(2)
        .collect::<Vec<_>>();
    if [written_ns, begun_ns]
        .into_iter()
        .flatten()
        .any(|wall_ns| wall_ns.saturating_add(DRIFT_NS) < boot_wall_ns)
        || index.last_ns > uptime_ns + DRIFT_NS
        || index
            .kernel
            .start
            .is_some_and(|start| !kernel_start.is_empty() && !kernel_start.contains(&start))
    {
        return Err("it was recorded before the last boot");
    }
    Ok(())
}

impl<'a> ProvenProcesses<'a> {
    pub fn new(file: &'a SavedFile) -> Result<Self> {
        if let Err(reason) = check_same_boot(file) {
            bail!("/proc cannot speak for this file, since {reason}; leave out --live");
        }
        let (attrs, mut events) =
            (file.index.attrs(), file.events("Matching", Wanted::EVERY_RECORD)?);
        let mut observed: FxHashMap<u32, ProcessInFile> = FxHashMap::default();
        while let Some(event) = events.next_event()? {
            let Body::Record(record) = &event.body else { continue };
            let attr = &attrs[record.event as usize];
            if let Some(SideBand::Comm { task, comm, .. }) = SideBand::parse(&record.bytes, attr)
                .filter(|found| found.task().pid == found.task().tid)
            {
                observed.entry(task.pid).or_default().comm = Some(comm);
            }
            if let Some(sample) =
                Sample::parse(&record.bytes, attr).filter(|_| record.kind() == kind::SAMPLE)
                && file.index.is_unchanged_since(sample.origin.task.pid, event.time_ns)
            {
                let observed = observed.entry(sample.origin.task.pid).or_default();
                observed.first_sample_ns.get_or_insert(event.time_ns);
                let ip = sample
                    .ip
                    .filter(|_| sample.mode == Mode::User && observed.pages.len() < PAGES_LIMIT);
                observed.pages.extend(ip.map(|ip| ip / PAGE_BYTES));
            }
        }
        Ok(Self {
            index: &file.index,
            observed,
            proven: FxHashMap::default(),
            binaries: Binaries::new(0),
        })
    }

    fn prove(&self, pid: u32) -> Option<Vec<Mapping>> {
        let (proc, observed, main) =
            (Proc::mounted(), self.observed.get(&pid)?, TaskId::main_thread(pid));
        let (through, lines) = proc.code(main, WantedMaps::CODE)?;
        let is_code = |page: &u64| {
            lines.iter().any(|line| (line.span.start..line.span.end).contains(&(page * PAGE_BYTES)))
        };
        let has_random_address =
            observed.pages.iter().any(|page| page * PAGE_BYTES >= FIXED_ADDRESSES_END);
        let is_same = proc.start_ns(pid)? <= observed.first_sample_ns?
            && observed.pages.iter().all(is_code)
            && (has_random_address
                || (observed.comm.is_some() && observed.comm == proc.comm(main)));
        is_same.then(|| {
            lines
                .iter()
                .filter_map(|line| self.binaries.identify(&line.to_record(through), None))
                .collect()
        })
    }

    pub fn mappings(&mut self, task: TaskId, time_ns: u64) -> Option<(Vec<Mapping>, Provenance)> {
        if !self.proven.contains_key(&task.pid) {
            self.proven.insert(task.pid, self.prove(task.pid));
        }
        let mappings = self.proven[&task.pid]
            .as_ref()
            .filter(|_| self.index.is_unchanged_since(task.pid, time_ns))?;
        Some((mappings.clone(), Provenance::Observed))
    }

    /// Returns the thread's name from /proc. The name counts as inferred, because the thread may have been renamed
    /// since.
    pub fn name(&mut self, task: TaskId, time_ns: u64) -> Option<(Comm, Provenance)> {
        self.mappings(task, time_ns)?;
        let proc = Proc::mounted();
        Some((
            proc.comm(task).filter(|_| proc.start_ns(task.tid) <= Some(time_ns))?,
            Provenance::Inferred,
        ))
    }
}
