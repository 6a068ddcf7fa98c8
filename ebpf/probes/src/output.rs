//! The ways out: this CPU's ring for slots, the requests ring for labels, and the lifecycle lane for the rest.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use perfweave_abi::lifecycle::{self, Header, Spill};
use perfweave_abi::ring;
use perfweave_abi::slot::{self, Slot};
use zerocopy::FromBytes;

use crate::kernel::{now_ns, setting, this_cpu};
use crate::maps::{CONTROLS, Control, LIFECYCLE, REQUESTS, RUNTIME_RECORDS, SLOTS, send_in_place};

/// The recorder is woken by the records that come within this many bytes after the requests ring is an eighth full.
const WAKING_BYTES: u64 = 2048;

#[derive(Clone, Copy)]
pub struct Cpu {
    pub number: u32,
    pub control: &'static Control,
}

impl Cpu {
    #[inline(always)]
    pub fn this() -> Option<Self> {
        Self::numbered(this_cpu())
    }

    /// Only this CPU may [`Self::submit`].
    #[inline(always)]
    pub fn numbered(number: u32) -> Option<Self> {
        Some(Self { number, control: CONTROLS.get(number)? })
    }

    #[inline(always)]
    pub fn header(self, kind: u32) -> Header {
        Header { kind, cpu: self.number, time_ns: now_ns() }
    }

    /// Appends to this CPU's ring. Callers run with preemption off, but a task that wakes itself
    /// can be interrupted, and then the inner probe must keep off the ring.
    #[inline(always)]
    pub fn submit(self, slot: Slot) {
        let control = self.control;
        if control.busy.get() != 0 {
            let time_ns = slot.get(slot::TIME_NS);
            let header = Header { kind: lifecycle::SPILL, cpu: self.number, time_ns };
            if !send_if_roomy(&Spill { header, slot }) {
                control.lost_slots.increment();
            }
            return;
        }
        control.busy.set(1);
        let slots_log2 = control.slots_log2.get() as u32 & 31;
        let mask = (1 << slots_log2) - 1;
        let head = control.head.get();
        let index = (control.first_slot.get() + (head & mask)) as u32;
        let unread = head.wrapping_sub(control.tail.get());
        match SLOTS.get(index) {
            Some(words) if unread <= mask => {
                let lap = ring::lap(head, slots_log2);
                words[0].set(slot.0[0] | lap);
                words[1].set(slot.0[1] | lap);
                words[2].set(slot.0[2] | lap);
                words[3].set(slot.0[3] | lap);
                control.head.set(head + 1);
            }
            _ => control.lost_slots.increment(),
        }
        control.busy.set(0);
        if unread == mask >> 2 {
            self.ring_doorbell();
        }
    }

    #[inline(always)]
    pub fn is_ring_full(self) -> bool {
        let unread = self.control.head.get().wrapping_sub(self.control.tail.get());
        unread >> (self.control.slots_log2.get() & 31) != 0
    }

    /// Wakes the recorder before its timer would.
    #[inline(always)]
    pub fn ring_doorbell(self) {
        let header = Header { kind: lifecycle::DOORBELL, cpu: self.number, time_ns: 0 };
        // A full lane has woken the recorder already.
        let _ = LIFECYCLE.output::<Header>(&header, BPF_RB_FORCE_WAKEUP.into());
    }

    /// Sends a record that nothing else would make up for.
    #[inline(always)]
    pub fn send<T>(self, record: &T) {
        if !send_within(record, setting!(lifecycle_bytes)) {
            self.control.lost_lifecycle.increment();
        }
    }
}

/// Sends a record that may not take the second half of the lane from forks, execs and exits.
#[inline(always)]
pub fn send_if_roomy<T>(record: &T) -> bool {
    send_within(record, setting!(lifecycle_bytes) / 2)
}

/// The same for a record that is too large for the stack. `fill` sets every field.
#[inline(always)]
pub fn send_in_place_if_roomy<T: FromBytes + 'static>(fill: impl FnOnce(&mut T)) {
    if LIFECYCLE.query(BPF_RB_AVAIL_DATA.into()) < (setting!(lifecycle_bytes) / 2).into() {
        send_in_place(&LIFECYCLE, BPF_RB_NO_WAKEUP, fill);
    }
}

/// Sends what `--off-cpu` adds, which leaves room for everything else. `fill` sets every field.
#[inline(always)]
pub fn send_off_cpu<T: FromBytes + 'static>(cpu: Cpu, fill: impl FnOnce(&mut T)) {
    if !has_room_for_off_cpu(cpu) || !send_in_place(&LIFECYCLE, BPF_RB_NO_WAKEUP, fill) {
        cpu.control.lost_stacks.increment();
    }
}

/// Whether so little is unread that several records of [`send_off_cpu`] are sure to fit.
#[inline(always)]
pub fn is_lane_roomy() -> bool {
    LIFECYCLE.query(BPF_RB_AVAIL_DATA.into()) < (setting!(lifecycle_bytes) / 4).into()
}

#[inline(always)]
fn has_room_for_off_cpu(cpu: Cpu) -> bool {
    let unread_bytes = LIFECYCLE.query(BPF_RB_AVAIL_DATA.into());
    let eighths = (8 * unread_bytes).checked_div(setting!(lifecycle_bytes).into()).unwrap_or(0);
    if eighths == 1 {
        cpu.ring_doorbell();
    }
    eighths < 3
}

#[inline(always)]
fn send_within<T>(record: &T, limit_bytes: u32) -> bool {
    let unread_bytes = LIFECYCLE.query(BPF_RB_AVAIL_DATA.into());
    let is_filling = unread_bytes > u64::from(setting!(lifecycle_bytes) / 8);
    let wakeup = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    unread_bytes < limit_bytes.into() && LIFECYCLE.output::<T>(record, wakeup.into()).is_ok()
}

/// Returns the flag for the next record of the runtimes' ring, which wakes the recorder while the ring is filling.
#[inline(always)]
pub fn runtimes_wakeup() -> u32 {
    let unread_bytes = RUNTIME_RECORDS.query(BPF_RB_AVAIL_DATA.into());
    let sixteenths = (16 * unread_bytes).checked_div(setting!(runtimes_bytes).into());
    if sixteenths == Some(4) { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }
}

/// Sends a record through the requests ring, or counts its loss. `fill` sets every field.
#[inline(always)]
pub fn send_request_record<T: FromBytes + 'static>(cpu: Cpu, fill: impl FnOnce(&mut T)) -> bool {
    let past_bytes = REQUESTS.query(BPF_RB_AVAIL_DATA.into());
    let past_bytes = past_bytes.wrapping_sub((setting!(requests_bytes) / 8).into());
    let wakeup = if past_bytes < WAKING_BYTES { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let is_sent = send_in_place(&REQUESTS, wakeup, fill);
    if !is_sent {
        if cpu.control.first_lost_hit_ns.get() == 0 {
            cpu.control.first_lost_hit_ns.set(now_ns());
        }
        cpu.control.lost_hits.increment();
    }
    is_sent
}
