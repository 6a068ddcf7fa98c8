//! The perf events of one CPU, and their rings.
//!
//! A ring's role says which event each of its records belongs to, so the id that the kernel wrote
//! is never read. Linux 6.3 wrote wrong ones when two events shared a tracepoint. Each hardware or
//! software event has a ring of its own. Tracepoints share one and are told apart by their
//! payload, and a second event on the same tracepoint goes to a second ring.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Result, anyhow};
use rustix::event::epoll;

use super::batch::{Batch, PerfRun, Role};
use super::stack_copies::StackBudget;
use crate::events::perf_data::attr::{Attr, flag, kind, software};
use crate::host::pmus::Pmus;
use crate::host::sys::monotonic_ns;
use crate::host::sys::perf_event::{Counter, Ring};
use crate::host::sysctl;

/// A doorbell with less room than this could not take the record of a mapping with a long path, and so would not wake
/// the recorder.
const DOORBELL_LEAST_BYTES: usize = 1024;

/// A ring to be opened on each CPU, with the events that write to it.
pub struct RingPlan {
    pub role: Role,
    pub events: Vec<(String, Attr)>,
    pub bytes: usize,
    /// The BPF program that limits a hardware or software event's samples to the target.
    pub filter: Option<OwnedFd>,
    /// The cgroup folder that limits tracepoints to the target.
    pub cgroup: Option<OwnedFd>,
    /// The perf event array through which the probes write to the ring.
    pub source_map: Option<OwnedFd>,
    /// Whether the recorder unwinds the stacks of the ring's samples.
    pub is_unwound: bool,
}

impl RingPlan {
    pub fn new(role: Role, events: Vec<(String, Attr)>, bytes: usize) -> Self {
        Self {
            role,
            events,
            bytes,
            filter: None,
            cgroup: None,
            source_map: None,
            is_unwound: false,
        }
    }

    pub fn side_band(bytes: usize, with_data: bool) -> Self {
        let flags =
            flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK | flag::KSYMBOL;
        Self::new(
            Role::SideBand,
            vec![dummy(if with_data { flags | flag::MMAP_DATA } else { flags })],
            bytes,
        )
    }

    /// Plans the ring that wakes the recorder when code is mapped, since a binary must be opened while its process
    /// lives. The side-band could wake the recorder too, but each wake-up is an interrupt on the traced CPU. The
    /// doorbell is emptied only when the side-band is quiet, so under many execs it fills and stops waking the
    /// recorder, which then polls instead.
    pub fn doorbell() -> Self {
        Self::new(Role::Doorbell, vec![dummy(flag::MMAP)], rustix::param::page_size())
    }

    pub fn deferred_chains(bytes: usize) -> Self {
        // The kernel delivers deferred call chains only to events that also take some other side-band record. BPF
        // events are chosen because they are rare.
        Self::new(Role::DeferredChains, vec![dummy(flag::DEFER_OUTPUT | flag::BPF_EVENT)], bytes)
    }

    /// Returns whether the ring is needed on every CPU, including those that are not selected.
    pub fn is_machine_wide(&self) -> bool {
        matches!(self.role, Role::SideBand | Role::Doorbell | Role::DeferredChains | Role::OffCpu)
    }
}

fn dummy(flags: u64) -> (String, Attr) {
    let attr = Attr::new(kind::SOFTWARE, software::DUMMY);
    ("dummy".to_owned(), Attr { flags: attr.flags | flags, ..attr })
}

pub struct PerfRing {
    pub role: Role,
    pub cpu: u32,
    ring: Ring,
    /// The events that write to the ring. The first of them owns it.
    counters: Vec<Counter>,
    /// If the ring has less room than this, a record may have been dropped.
    largest_record_bytes: usize,
    pub has_been_full: bool,
    /// The layout of the ring's samples, if the recorder unwinds their stacks.
    unwound_attr: Option<Attr>,
}

impl PerfRing {
    /// Opens the plan's events on `cpu`, all disabled. `wakeups` becomes readable when the ring needs draining.
    pub fn open(plan: &RingPlan, cpu: u32, wakeups: BorrowedFd) -> Result<Self> {
        let mut counters: Vec<Counter> = Vec::new();
        let mut ring = None;
        for (name, attr) in &plan.events {
            let wakeup_watermark = match plan.role {
                Role::Doorbell => 1,
                Role::Trigger => plan.bytes as u32,
                _ => plan.bytes as u32 / 8,
            };
            let attr = Attr { flags: attr.flags | flag::WATERMARK, wakeup_watermark, ..*attr };
            let attr = Pmus::of_this_machine().attr_for(attr, cpu);
            let refused = |error| explain_refusal(&error, name);
            let counter =
                Counter::open(attr, cpu, plan.cgroup.as_ref().map(AsFd::as_fd)).map_err(refused)?;
            if let Some(filter) = &plan.filter {
                counter.filter_by(filter.as_fd()).map_err(refused)?;
            }
            match counters.first() {
                Some(owner) => counter.redirect_to(owner).map_err(refused)?,
                None => ring = Some(Ring::map(&counter, plan.bytes).map_err(explain_unmappable)?),
            }
            if let Some(map) = &plan.source_map {
                counter.receive_from(map.as_fd(), cpu).map_err(refused)?;
            }
            counters.push(counter);
        }
        let ring = ring.ok_or_else(|| anyhow!("a ring was planned without events"))?;
        epoll::add(wakeups, &counters[0], epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let stack_bytes =
            plan.events.iter().map(|(_, attr)| attr.sample_stack_user).max().unwrap_or(0);
        // The largest side-band record holds a path. The largest sample holds a tracepoint's payload, a call chain and
        // the copy of the stack.
        let largest_record_bytes = if matches!(plan.role, Role::SideBand) {
            4400
        } else {
            (12 << 10) + stack_bytes as usize
        };
        Ok(Self {
            role: plan.role.clone(),
            cpu,
            ring,
            counters,
            largest_record_bytes,
            has_been_full: false,
            unwound_attr: plan.is_unwound.then(|| plan.events[0].1),
        })
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        self.counters.iter().try_for_each(|counter| counter.set_enabled(is_enabled))
    }

    pub fn has_side_band(&self) -> bool {
        matches!(self.role, Role::SideBand) && self.ring.unread_bytes() > 0
    }

    pub fn is_silent_doorbell(&self) -> bool {
        matches!(self.role, Role::Doorbell) && self.ring.room_bytes() < DOORBELL_LEAST_BYTES
    }

    pub fn rearm_doorbell(&mut self) {
        if matches!(self.role, Role::Doorbell) {
            self.ring.discard();
        }
    }

    pub fn drain(&mut self, batch: &mut Batch, stacks: &mut StackBudget) {
        if matches!(self.role, Role::Doorbell) {
            return;
        }
        let before = batch.perf_records.len();
        let room_bytes = match &self.unwound_attr {
            Some(attr) => self.ring.drain_each(&mut batch.perf_records, |record, out| {
                stacks.take(record.bytes(), |range, out| record.copy_out(range, out), attr, out);
            }),
            None => self.ring.drain_into(&mut batch.perf_records),
        };
        let was_full = room_bytes < self.largest_record_bytes;
        self.has_been_full |= was_full && !matches!(self.role, Role::Trigger);
        let bytes = batch.perf_records.len() - before;
        if bytes > 0 {
            let full_until_ns = was_full.then(monotonic_ns);
            batch.perf_runs.push(PerfRun {
                role: self.role.clone(),
                cpu: self.cpu,
                bytes,
                full_until_ns,
            });
        }
    }

    /// Makes the kernel report the ring's losses, which it does only before the next record that fits. This is for when
    /// no more records will come: a thread on the ring's CPU causes one by taking the name that it already has.
    pub fn flush_lost_counts(&self) -> io::Result<()> {
        let listener = Counter::open(dummy(flag::COMM).1, self.cpu, None)?;
        listener.redirect_to(&self.counters[0])?;
        listener.set_enabled(true)?;
        let rename_there = || {
            let mut there = rustix::thread::CpuSet::new();
            if (self.cpu as usize) < rustix::thread::CpuSet::MAX_CPU {
                there.set(self.cpu as usize);
            }
            rustix::thread::sched_setaffinity(None, &there)?;
            Ok(rustix::thread::set_name(&rustix::thread::name()?)?)
        };
        std::thread::scope(|scope| scope.spawn(rename_there).join())
            .unwrap_or(Err(io::ErrorKind::Other.into()))
    }
}

pub fn explain_refusal(error: &io::Error, name: &str) -> anyhow::Error {
    match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => {
            let level = sysctl::<i32>("kernel.perf_event_paranoid").unwrap_or(0);
            let remedy = if level > 2 {
                "run as root, or: sysctl kernel.perf_event_paranoid=2"
            } else {
                "run as root, outside any seccomp filter"
            };
            anyhow!("the kernel does not permit event {name}; {remedy}")
        }
        libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL => {
            let remedy = match Pmus::of_this_machine() {
                pmus if pmus.is_hybrid() => {
                    "its kinds of core have different events, so choose one kind with -C"
                }
                pmus if pmus.exist => "`perf list` shows what its processor has",
                _ => {
                    "it has no hardware counters, as is usual for a virtual one, so try -e cpu-clock"
                }
            };
            anyhow!("this machine cannot sample {name} as asked; {remedy}")
        }
        libc::EMFILE => anyhow!(
            "there are too many events for the limit on open files; name fewer, or raise `ulimit -n`"
        ),
        _ => anyhow!("cannot open event {name}: {error}"),
    }
}

fn explain_unmappable(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EPERM) => anyhow!(
            "the rings exceed the limit on locked memory; give -m less, raise `ulimit -l`, or add CAP_IPC_LOCK"
        ),
        _ => anyhow!("cannot map a ring ({}); give -m less", error.kind()),
    }
}
