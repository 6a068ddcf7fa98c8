//! Opens and drains all the rings of a recording, across CPUs that may go offline and come online.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use perfweave_abi::lifecycle::Header;
use rustix::event::epoll;

use super::batch::{Batch, Role};
use super::perf_rings::{PerfRing, RingPlan};
use super::probes::Probes;
use super::stack_copies::StackBudget;
use crate::events::cpus::CpuSet;
use crate::events::perf_data::cursor::Cursor;
use crate::events::{Body, Gap, Lane};
use crate::host::sys::monotonic_ns;
use crate::programs::uprobes::Uprobes;
use crate::recording::pipeline::cpu_merge::Timed;
use crate::text::say;

/// How long an event is held back so that the rings can be merged by time. The delay covers a CPU that stalls between
/// reading the clock and writing a record. A longer delay would give processes more time to end before /proc is read.
const HOLD_BACK_NS: u64 = 40_000_000;
/// The least time between two releases of held events. Each release sorts all that is held, so passes in quick
/// succession share one release.
const RELEASE_STEP_NS: u64 = 10_000_000;
/// The most that one pass takes from a BPF ring buffer, which refills while it is read.
const RING_BUFFER_BYTES_PER_PASS: usize = 32 << 20;
/// How often sockets are described again. A connection that the recorder has forgotten is followed again after this time.
const REDESCRIBE_GAP_NS: u64 = 2_000_000_000;
/// The most looks at the end of a recording. Each has room for a thousand threads or more.
const LAST_LOOKS_LIMIT: usize = 32;

/// The perf events, on every CPU that is online.
pub struct PerfRings {
    plans: Vec<RingPlan>,
    rings: Vec<PerfRing>,
    /// The selected CPUs, or `None` if all are selected.
    selected: Option<CpuSet>,
    wakeups: OwnedFd,
    stacks: StackBudget,
}

impl PerfRings {
    /// Creates an empty set of rings. At most `stacks_bytes` of user stacks may wait to be put in order.
    pub fn new(selected: Option<CpuSet>, stacks_bytes: usize) -> Result<Self> {
        Ok(Self {
            plans: Vec::new(),
            rings: Vec::new(),
            selected,
            stacks: StackBudget::new(stacks_bytes),
            wakeups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        })
    }

    /// Opens the planned ring on each online CPU that needs it. A machine-wide ring is enabled at once, and the others
    /// are enabled by [`Rings::start`].
    pub fn add(&mut self, plan: RingPlan) -> Result<()> {
        for cpu in CpuSet::online()?.0 {
            let ring = self.open(&plan, cpu)?;
            if plan.is_machine_wide() {
                ring.iter().try_for_each(|ring| ring.set_enabled(true))?;
            }
            self.rings.extend(ring);
        }
        self.plans.push(plan);
        Ok(())
    }

    fn is_selected(&self, cpu: u32) -> bool {
        self.selected.as_ref().is_none_or(|selected| selected.0.contains(&cpu))
    }

    /// Opens the planned ring on `cpu`. Returns `None` if the ring is not wanted there, or if the CPU has gone offline.
    fn open(&self, plan: &RingPlan, cpu: u32) -> Result<Option<PerfRing>> {
        if !plan.is_machine_wide() && !self.is_selected(cpu) {
            return Ok(None);
        }
        match PerfRing::open(plan, cpu, self.wakeups.as_fd()) {
            Err(_) if !CpuSet::online()?.0.contains(&cpu) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Drains the CPU's rings and opens them again, because a CPU's perf events do not survive its going offline.
    fn reopen(&mut self, cpu: u32, batch: &mut Batch) -> Result<()> {
        for mut ring in self.rings.extract_if(.., |ring| ring.cpu == cpu) {
            let _ = ring.set_enabled(false);
            ring.drain(batch, &mut self.stacks);
        }
        for plan in &self.plans {
            if let Some(ring) = self.open(plan, cpu)? {
                ring.set_enabled(true)?;
                self.rings.push(ring);
            }
        }
        Ok(())
    }
}

pub struct Rings {
    pub probes: Probes,
    perf: PerfRings,
    /// Online CPUs whose events could not be opened again yet.
    unopened: Vec<u32>,
    /// The time by which every scheduler probe was attached and every perf ring was enabled.
    pub start_ns: u64,
    /// When capture ended, or `u64::MAX` until then. Uprobes take long to remove and fire until they are gone, so hits
    /// after this time are dropped.
    end_ns: u64,
    last_pass_ns: u64,
    /// When the probes are next to forget which sockets they have described.
    redescribe_ns: u64,
    complete_ns: u64,
}

impl Rings {
    /// Attaches the scheduler's probes and the uprobes, and enables the perf rings that are not yet running.
    pub fn start(mut probes: Probes, perf: PerfRings, uprobes: Option<&Uprobes>) -> Result<Self> {
        for ring in [&probes.lifecycle, &probes.requests, &probes.runtime_records] {
            epoll::add(&perf.wakeups, ring, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        probes.slots.select(|cpu| perf.is_selected(cpu));
        probes.attach_scheduler()?;
        perf.rings.iter().try_for_each(|ring| ring.set_enabled(true))?;
        let start_ns = monotonic_ns();
        for cpu in CpuSet::online()?.0.into_iter().filter(|&cpu| perf.is_selected(cpu)) {
            // The CPU may have gone offline. If it comes back, its first switch names its task.
            if let Err(error) = probes.report_current_task(cpu) {
                log::debug!("CPU {cpu} did not run the current-task probe: {error:#}");
            }
        }
        probes.report_waiting_tasks().context("cannot list the tasks that are waiting")?;
        probes.look_at_blocks(Duration::MAX);
        uprobes.map(|uprobes| probes.attach_uprobes(uprobes)).transpose()?;
        Ok(Self {
            probes,
            perf,
            unopened: Vec::new(),
            start_ns,
            end_ns: u64::MAX,
            last_pass_ns: start_ns,
            redescribe_ns: start_ns + REDESCRIBE_GAP_NS,
            complete_ns: 0,
        })
    }

    /// Returns a descriptor that becomes readable whenever a ring needs draining before the next tick.
    pub fn wakeups(&self) -> BorrowedFd<'_> {
        self.perf.wakeups.as_fd()
    }

    /// Returns whether a doorbell ring is so full that a new mapping could fail to wake the recorder.
    pub fn has_silent_doorbell(&self) -> bool {
        self.perf.rings.iter().any(PerfRing::is_silent_doorbell)
    }

    /// Makes one pass over the rings, and moves their records into `batch`. If `takes_data` is false, only the rings
    /// that keep names and mappings right are drained, and the others are left to fill and count their losses. The
    /// batch gets at most `stacks_bytes` of user stacks to unwind.
    pub fn drain(&mut self, batch: &mut Batch, takes_data: bool, stacks_bytes: usize) {
        let start_ns = monotonic_ns();
        let released_ns = self.complete_ns.saturating_sub(HOLD_BACK_NS);
        self.perf.stacks.begin_pass(start_ns, released_ns, stacks_bytes);
        if !self.perf.rings.iter().any(PerfRing::has_side_band) {
            self.perf.rings.iter_mut().for_each(PerfRing::rearm_doorbell);
        }
        if takes_data {
            self.probes.slots.drain(batch);
            if start_ns - self.complete_ns >= RELEASE_STEP_NS {
                self.complete_ns = start_ns;
            }
        }
        let rings = self.perf.rings.iter_mut();
        rings
            .filter(|ring| takes_data || matches!(ring.role, Role::SideBand))
            .for_each(|ring| ring.drain(batch, &mut self.perf.stacks));
        take_records(&mut self.probes.lifecycle, u64::MAX, &mut batch.lifecycle);
        if takes_data {
            take_records(&mut self.probes.requests, self.end_ns, &mut batch.lifecycle);
            // This ring is drained after the samples, so that no sample comes before its walk.
            take_records(&mut self.probes.runtime_records, u64::MAX, &mut batch.runtimes);
        }
        self.follow_hotplug(batch);
        self.probes.time_soft_interrupts_in_storm();
        if start_ns >= self.redescribe_ns {
            self.redescribe_ns = start_ns + REDESCRIBE_GAP_NS;
            self.probes.forget_sockets();
        }
        self.probes.flush_log();
        batch.complete_ns = self.complete_ns.saturating_sub(HOLD_BACK_NS);
        self.probes.slots.release(batch);
        self.last_pass_ns = start_ns;
    }

    /// Gives back the spare memory that a burst of events has left.
    pub fn shrink(&mut self) {
        self.probes.slots.shrink();
    }

    fn follow_hotplug(&mut self, batch: &mut Batch) {
        let mut cpus = self.probes.slots.take_hotplugged();
        cpus.append(&mut self.unopened);
        cpus.sort_unstable();
        cpus.dedup();
        for cpu in cpus {
            if let Err(error) = self.perf.reopen(cpu, batch) {
                log::debug!("CPU {cpu} is not ready for events: {error:#}");
                self.unopened.push(cpu);
            }
            batch.note_gap(Lane::SideBand, cpu, 0, self.last_pass_ns, monotonic_ns());
        }
    }

    /// Has the probes report every block that outlasts the recording, in as many looks as the ring needs.
    fn look_at_last_blocks(&mut self, batch: &mut Batch) {
        let Some(least) = self.probes.naming_min else { return };
        self.probes.tables.looks.ask_for_round();
        for _ in 0..LAST_LOOKS_LIMIT {
            if self.probes.tables.looks.is_due() {
                take_records(&mut self.probes.lifecycle, u64::MAX, &mut batch.lifecycle);
                self.probes.look_at_blocks(least);
            }
        }
    }

    /// Ends capture, and moves all the remaining records into `batch`. Returns the time at which capture ended.
    pub fn stop(&mut self, batch: &mut Batch) -> u64 {
        self.follow_hotplug(batch);
        self.perf.plans.clear();
        for cpu in CpuSet::online().unwrap_or_default().0 {
            // The error is ignored, because a CPU that has gone offline has no waits left to blame.
            let _ = self.probes.report_last_switches(cpu);
        }
        self.look_at_last_blocks(batch);
        self.probes.report_throttled_tasks();
        let end_ns = monotonic_ns();
        self.end_ns = end_ns;
        // Every CPU is deselected first. Otherwise, once the switch probe is detached, the timer probe would report the
        // further switches as ones that the kernel left unreported.
        self.probes.slots.select(|_| false);
        for ring in &self.perf.rings {
            let _ = ring.set_enabled(false);
        }
        self.probes.detach();
        self.drain(batch, true, usize::MAX);
        for ring in self.perf.rings.iter().filter(|ring| ring.has_been_full) {
            if let Err(error) = ring.flush_lost_counts() {
                say!(
                    "perfweave: CPU {} may have lost more at the end than is counted ({})",
                    ring.cpu,
                    error.kind()
                );
            }
        }
        self.drain(batch, true, usize::MAX);
        for (lane, skipped) in self.probes.skipped_runs().into_iter().filter(|&(_, runs)| runs > 0)
        {
            batch.note_gap(lane, 0, skipped, end_ns, end_ns);
        }
        batch.complete_ns = u64::MAX;
        self.probes.slots.release(batch);
        batch.notes.retain(|note| {
            note.time_ns <= end_ns
                || !matches!(note.body, Body::Gap(Gap { lane: Lane::Requests, .. }))
        });
        // The probes are detached one at a time, and a wake-up without its switch would look like a wait. So the slots
        // after the end are dropped.
        batch.slots.retain(|(slot, _)| slot.time_ns() <= end_ns);
        end_ns
    }
}

/// Appends the ring's records to `out`, each preceded by its length. Records later than `end_ns` are dropped.
fn take_records(ring: &mut RingBuf<MapData>, end_ns: u64, out: &mut Vec<u8>) {
    let limit_bytes = out.len() + RING_BUFFER_BYTES_PER_PASS;
    while out.len() < limit_bytes
        && let Some(record) = ring.next()
    {
        if Cursor::new(&record).read::<Header>().is_some_and(|header| header.time_ns <= end_ns) {
            out.extend((record.len() as u32).to_le_bytes());
            out.extend_from_slice(&record);
        }
    }
}
