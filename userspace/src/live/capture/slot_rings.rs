//! The consuming end of the probes' per-CPU rings. [`perfweave_abi::ring`] has the protocol.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use perfweave_abi::ring::{self, Control};
use perfweave_abi::slot::{self, Slot};

use super::batch::Batch;
use crate::events::Lane;
use crate::host::sys::memory::SharedMemory;
use crate::host::sys::monotonic_ns;
use crate::recording::pipeline::cpu_merge::{CpuMerge, Timed};

impl Timed for Slot {
    #[inline(always)]
    fn time_ns(&self) -> u64 {
        self.get(slot::TIME_NS)
    }
}

pub struct SlotRings {
    slots: SharedMemory,
    controls: SharedMemory,
    /// Where each CPU's ring lies in `slots`, indexed by CPU.
    rings: Vec<Range<usize>>,
    seen: Vec<Seen>,
    /// The slots that are held back, since another CPU may still write an earlier one.
    held: CpuMerge<Slot>,
    last_drain_ns: u64,
}

/// One CPU's counters as last read.
#[derive(Clone, Copy, Default)]
struct Seen {
    lost_slots: u64,
    lost_lifecycle: u64,
    lost_stacks: u64,
    lost_hits: u64,
    hotplug_steps: u64,
}

/// Returns how far `counter` has moved since `seen`, and updates `seen`.
fn advance(seen: &mut u64, counter: &AtomicU64) -> u64 {
    let now = counter.load(Ordering::Relaxed);
    now - std::mem::replace(seen, now)
}

impl SlotRings {
    /// Lays out the rings in `slots`. `ring_bytes` has the size of each CPU's ring, which is a power of two. Call this
    /// before any probe is attached.
    pub fn new(slots: SharedMemory, controls: SharedMemory, ring_bytes: &[usize]) -> Self {
        let (mut rings, mut first) = (Vec::new(), 0);
        for (control, bytes) in controls.as_slice::<Control<AtomicU64>>().iter().zip(ring_bytes) {
            let capacity = bytes / size_of::<Slot>();
            control.first_slot.store(first as u64, Ordering::Relaxed);
            control.slots_log2.store(capacity.ilog2().into(), Ordering::Relaxed);
            rings.push(first..first + capacity);
            first += capacity;
        }
        let seen = vec![Seen::default(); rings.len()];
        Self {
            slots,
            controls,
            rings,
            seen,
            held: CpuMerge::default(),
            last_drain_ns: monotonic_ns(),
        }
    }

    /// Tells the probes to record switches only on the CPUs for which `is_selected` is true.
    pub fn select(&self, is_selected: impl Fn(u32) -> bool) {
        for (cpu, control) in (0..).zip(self.controls.as_slice::<Control<AtomicU64>>()) {
            control.deselected.store((!is_selected(cpu)).into(), Ordering::Relaxed);
        }
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        let start_ns = monotonic_ns();
        let slots = self.slots.as_slice::<[AtomicU64; 4]>();
        let rings = self.rings.iter().map(|ring| &slots[ring.clone()]);
        let controls = self.controls.as_slice::<Control<AtomicU64>>();
        for (((cpu, ring), control), seen) in (0..).zip(rings).zip(controls).zip(&mut self.seen) {
            let (capacity, slots_log2) = (ring.len(), ring.len().ilog2());
            let tail = control.tail.load(Ordering::Relaxed);
            let (mut position, mut last_ns) = (tail, 0);
            // The ring is read from the tail to its end, and then from its start, where the slots are of the next lap.
            let (wrapped, first) = ring.split_at(tail as usize & (capacity - 1));
            for part in [first, wrapped] {
                let (lap, end) = (ring::lap(position, slots_log2), position + part.len() as u64);
                let whole = part.iter().map_while(|[a, b, c, d]| {
                    ring::whole_slot([a, b, c, d].map(|word| word.load(Ordering::Relaxed)), lap)
                });
                self.held.extend(
                    cpu,
                    whole.inspect(|slot| (position, last_ns) = (position + 1, slot.time_ns())),
                );
                if position != end {
                    break;
                }
            }
            if position != tail {
                control.tail.store(position, Ordering::Release);
            }

            // A ring drops records only once it is full, so the lost records come after the last slot that it took.
            let full_since = (position - tail == capacity as u64).then_some(last_ns + 1);
            let lost = advance(&mut seen.lost_slots, &control.lost_slots);
            if lost > 0 {
                batch.note_gap(
                    Lane::Scheduler,
                    cpu,
                    lost,
                    full_since.unwrap_or(self.last_drain_ns),
                    monotonic_ns(),
                );
            }
            let lanes = [
                (Lane::Lifecycle, &mut seen.lost_lifecycle, &control.lost_lifecycle),
                (Lane::OffCpu, &mut seen.lost_stacks, &control.lost_stacks),
            ];
            for (lane, seen, counter) in lanes {
                if let lost @ 1.. = advance(seen, counter) {
                    batch.note_gap(lane, cpu, lost, self.last_drain_ns, monotonic_ns());
                }
            }
            if let lost @ 1.. = advance(&mut seen.lost_hits, &control.lost_hits) {
                let first_ns = control.first_lost_hit_ns.swap(0, Ordering::Relaxed);
                let from_ns = if first_ns == 0 { self.last_drain_ns } else { first_ns };
                batch.note_gap(Lane::Requests, cpu, lost, from_ns, monotonic_ns());
            }
        }
        self.last_drain_ns = start_ns;
    }

    /// Returns how often tasks outside the target have hit the request probes.
    pub fn bystander_hits(&self) -> u64 {
        let controls = self.controls.as_slice::<Control<AtomicU64>>();
        controls.iter().map(|control| control.bystander_hits.load(Ordering::Relaxed)).sum()
    }

    /// Returns whether soft interrupts have taken a large share of any CPU.
    pub fn has_seen_storm(&self) -> bool {
        let mut controls = self.controls.as_slice::<Control<AtomicU64>>().iter();
        controls.any(|control| control.sightings.load(Ordering::Relaxed) >= ring::STORM_SIGHTINGS)
    }

    pub fn shrink(&mut self) {
        self.held.shrink();
    }

    /// Moves the held slots into `batch`, up to its `complete_ns`.
    pub fn release(&mut self, batch: &mut Batch) {
        self.held.release(batch.complete_ns, &mut batch.slots);
    }

    /// Returns the CPUs that have gone offline or come online, or have begun to, since the last call.
    pub fn take_hotplugged(&mut self) -> Vec<u32> {
        let controls =
            (0..).zip(self.controls.as_slice::<Control<AtomicU64>>()).zip(&mut self.seen);
        let moved = |((cpu, control), seen): ((u32, &Control<AtomicU64>), &mut Seen)| {
            (advance(&mut seen.hotplug_steps, &control.hotplug_steps) > 0).then_some(cpu)
        };
        controls.filter_map(moved).collect()
    }
}
