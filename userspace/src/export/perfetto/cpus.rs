//! Switches and wake-ups as ftrace's, from which Perfetto makes CPU tracks and thread states.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::Write;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::packets::Packets;
use super::proto::{FtraceEvent, SchedProcessFree, SchedSwitch, SchedWaking};
use crate::event::{Context, Enqueue, Switch, TaskName};
use crate::format::side_band::Comm;
use crate::sched::{Delay, Interval, Thread};
use crate::text::Printable;

/// States, as Linux has had them since 4.14.
const RUNNABLE: u64 = 0;
const ASLEEP: u64 = 1;
const PREEMPTED: u64 = 0x100;
const IN_HARD_IRQ: u32 = 0x08;
const IN_SOFT_IRQ: u32 = 0x10;

#[derive(Clone, Copy)]
struct Task {
    tid: u32,
    comm: Comm,
    prio: i16,
}

impl Task {
    fn idle() -> Self {
        Self { tid: 0, comm: Comm::new(b"swapper"), prio: 120 }
    }
}

struct Cpu {
    holder: Task,
    since_ns: u64,
    /// Set after a loss, which has been marked.
    is_lossy: bool,
}

#[derive(Default)]
pub struct Cpus {
    cpus: BTreeMap<u32, Cpu>,
    /// The names that the switches have, by [`TaskName::key`].
    pub comms: FxHashMap<u32, Comm>,
    /// For each thread that has been woken and has yet to run: on which CPU, by whom, and how.
    wakes: FxHashMap<u32, (u32, u32, Context)>,
}

fn name(comm: Comm) -> String {
    Printable(comm.bytes()).to_string()
}

fn put_switch(
    packets: &mut Packets<impl Write>,
    cpu: u32,
    time_ns: u64,
    (prev, prev_state): (Task, u64),
    next: Task,
) {
    let switch = SchedSwitch {
        prev_comm: name(prev.comm),
        prev_tid: prev.tid,
        prev_prio: prev.prio.into(),
        prev_state,
        next_comm: name(next.comm),
        next_tid: next.tid,
        next_prio: next.prio.into(),
    };
    packets.put_ftrace(
        cpu,
        FtraceEvent { time_ns, tid: prev.tid, switch: Some(switch), ..FtraceEvent::default() },
    );
}

fn put_gap(packets: &mut Packets<impl Write>, cpu: u32, why: &str, span: Range<u64>) {
    packets.put_slice(format!("CPU {cpu} gaps"), why.to_owned(), span);
}

impl Cpus {
    pub fn comm(&self, tid: u32, cpu: u32) -> Comm {
        self.comms.get(&TaskName::key(tid, cpu)).copied().unwrap_or_default()
    }

    pub fn switch(
        &mut self,
        switch: &Switch,
        cpu: u32,
        time_ns: u64,
        packets: &mut Packets<impl Write>,
    ) {
        let [prev_comm, next_comm] =
            [switch.prev.tid, switch.next_tid].map(|tid| self.comm(tid, cpu));
        let prev = Task { tid: switch.prev.tid, comm: prev_comm, prio: switch.prev_prio };
        let next = Task { tid: switch.next_tid, comm: next_comm, prio: switch.next_prio };
        let before =
            self.cpus.insert(cpu, Cpu { holder: next, since_ns: time_ns, is_lossy: false });
        // Perfetto would give the time to whoever came in last. It is left empty instead.
        if let Some(Cpu { holder, since_ns, is_lossy }) =
            before.filter(|before| before.holder.tid != prev.tid)
        {
            if holder.tid != 0 {
                put_switch(
                    packets,
                    cpu,
                    (since_ns + 1).min(time_ns),
                    (holder, ASLEEP),
                    Task::idle(),
                );
            }
            if prev.tid != 0 {
                put_switch(packets, cpu, time_ns, (Task::idle(), RUNNABLE), prev);
            }
            if !is_lossy {
                put_gap(packets, cpu, "switches not recorded", since_ns..time_ns);
            }
        }
        let state = if switch.is_preemption { PREEMPTED } else { switch.prev_state.0.into() };
        put_switch(packets, cpu, time_ns, (prev, state), next);
        if switch.prev_state.is_dead() {
            let free = Some(SchedProcessFree { tid: prev.tid });
            packets.put_ftrace(
                cpu,
                FtraceEvent { time_ns, tid: next.tid, free, ..FtraceEvent::default() },
            );
        }
    }

    /// Opens the CPU's track with a run whose switch-in the trace lacks. Returns whether it did.
    pub fn begin_with(
        &mut self,
        thread: &Thread,
        cpu: u32,
        since_ns: u64,
        packets: &mut Packets<impl Write>,
    ) -> bool {
        let Entry::Vacant(track) = self.cpus.entry(cpu) else { return false };
        let holder = Task { tid: thread.tid, comm: thread.comm, prio: thread.prio };
        track.insert(Cpu { holder, since_ns, is_lossy: false });
        put_switch(packets, cpu, since_ns, (Task::idle(), RUNNABLE), holder);
        true
    }

    /// Where the task that left has come back, the next switch will not show that it was away.
    pub fn note_unreported(
        &mut self,
        cpu: u32,
        span: Range<u64>,
        tid: u32,
        packets: &mut Packets<impl Write>,
    ) {
        if let Some(last) = self.cpus.get(&cpu).filter(|last| last.holder.tid == tid) {
            let since_ns = span.start.clamp(last.since_ns.min(span.end), span.end);
            put_gap(packets, cpu, "switches not recorded", since_ns..span.end);
        }
    }

    pub fn lose(&mut self, cpu: u32, span: Range<u64>, packets: &mut Packets<impl Write>) {
        let lossy = Cpu { holder: Task::idle(), since_ns: span.start, is_lossy: true };
        if let Some(Cpu { holder, .. }) =
            self.cpus.insert(cpu, lossy).filter(|before| before.holder.tid != 0)
        {
            put_switch(packets, cpu, span.start, (holder, ASLEEP), Task::idle());
        }
        put_gap(packets, cpu, "events lost", span);
    }

    pub fn note_wake(&mut self, enqueue: &Enqueue, cpu: u32) {
        self.wakes.insert(enqueue.tid, (cpu, enqueue.current.tid, enqueue.context));
    }

    /// The wake-up is put where the thread was enqueued, so that runnable time is the kernel's.
    pub fn delay(&mut self, interval: &Interval, delay: &Delay, packets: &mut Packets<impl Write>) {
        let thread = interval.thread;
        let wake = self.wakes.remove(&thread.tid);
        if !delay.is_woken {
            return;
        }
        let (cpu, waker_tid, context) = wake.unwrap_or((delay.cpu, 0, Context::Task));
        let flags = match context {
            Context::Task => 0,
            Context::SoftIrq => IN_SOFT_IRQ,
            _ => IN_HARD_IRQ,
        };
        let waking = SchedWaking {
            comm: name(thread.comm),
            tid: thread.tid,
            prio: thread.prio.into(),
            target_cpu: delay.cpu,
        };
        // Events of two CPUs at one instant have no order.
        let time_ns = (delay.queued_ns + 1).min(interval.span.end.saturating_sub(1));
        let event = FtraceEvent {
            time_ns,
            tid: waker_tid,
            flags: Some(flags),
            waking: Some(waking),
            ..FtraceEvent::default()
        };
        packets.put_ftrace(cpu, event);
    }

    /// Ends the slices that are open.
    pub fn finish(self, time_ns: u64, packets: &mut Packets<impl Write>) {
        for (cpu, Cpu { holder, .. }) in
            self.cpus.into_iter().filter(|(_, last)| last.holder.tid != 0)
        {
            put_switch(packets, cpu, time_ns, (holder, RUNNABLE), Task::idle());
        }
    }
}
