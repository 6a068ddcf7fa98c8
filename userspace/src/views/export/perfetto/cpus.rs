//! Writes switches and wake-ups as ftrace events, from which Perfetto makes its CPU tracks and thread states.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::packets::Packets;
use super::proto::{FtraceEvent, SchedProcessFree, SchedSwitch, SchedWaking};
use crate::events::perf_data::side_band::Comm;
use crate::events::{Context, Enqueue, NORMAL_PRIO, Switch, TaskName};
use crate::text::Printable;
use crate::timeline::{Delay, Interval, Thread};

/// These three task states have the values that Linux has used since 4.14.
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
        Self { tid: 0, comm: Comm::new(b"swapper"), prio: NORMAL_PRIO }
    }
}

struct Cpu {
    holder: Task,
    since_ns: u64,
    /// The end of the holder's run, once the model has given it.
    until_ns: Option<u64>,
    /// Set after a loss of events. The loss has already been marked as a gap, so no second gap is drawn for it.
    is_lossy: bool,
}

impl Cpu {
    fn held_by(holder: Task, since_ns: u64) -> Self {
        Self { holder, since_ns, until_ns: None, is_lossy: false }
    }

    /// Ends the holder's slice at the last time that the holder is known to have run, and returns that time. Otherwise
    /// Perfetto would give the holder all the time until the next switch.
    fn end(&self, cpu: u32, by_ns: u64, state: u64, packets: &mut Packets<impl Write>) -> u64 {
        let left_ns = self.until_ns.unwrap_or(self.since_ns + 1).min(by_ns);
        if self.holder.tid != 0 {
            put_switch(packets, cpu, left_ns, (self.holder, state), Task::idle());
        }
        left_ns
    }

    fn end_unseen(&self, cpu: u32, time_ns: u64, packets: &mut Packets<impl Write>) {
        let left_ns = self.end(cpu, time_ns, ASLEEP, packets);
        if !self.is_lossy {
            put_gap(packets, cpu, "switches not recorded", left_ns..time_ns);
        }
    }
}

#[derive(Default)]
pub struct Cpus {
    cpus: BTreeMap<u32, Cpu>,
    /// The task names that are written in switches, keyed by [`TaskName::key`].
    pub comms: FxHashMap<u32, Comm>,
    /// The CPU, the waker's tid and the context of the wake-up, for each thread that is woken and has yet to run.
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
        let before = self.cpus.insert(cpu, Cpu::held_by(next, time_ns));
        let has_left = |before: &Cpu| {
            before.holder.tid != prev.tid || before.until_ns.is_some_and(|ns| ns < time_ns)
        };
        if let Some(before) = before.filter(has_left) {
            before.end_unseen(cpu, time_ns, packets);
            if prev.tid != 0 {
                put_switch(packets, cpu, time_ns, (Task::idle(), RUNNABLE), prev);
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

    /// Takes a run from the model, so that the track agrees with `latency` even where a switch is missing. Returns
    /// whether the trace lacked the run's switch-in.
    pub fn run(
        &mut self,
        thread: &Thread,
        cpu: u32,
        span: Range<u64>,
        packets: &mut Packets<impl Write>,
    ) -> bool {
        if let Some(last) = self.cpus.get_mut(&cpu) {
            let known_ns = last.until_ns.unwrap_or(last.since_ns);
            if last.holder.tid == thread.tid && span.start <= known_ns {
                last.until_ns = Some(span.end.max(known_ns));
                return false;
            }
            // The track has already been written past the start of this run, so the run cannot be added.
            if span.start < known_ns {
                return false;
            }
            last.end_unseen(cpu, span.start, packets);
        }
        let holder = Task { tid: thread.tid, comm: thread.comm, prio: thread.prio };
        self.cpus.insert(cpu, Cpu { until_ns: Some(span.end), ..Cpu::held_by(holder, span.start) });
        put_switch(packets, cpu, span.start, (Task::idle(), RUNNABLE), holder);
        true
    }

    /// Notes that the CPU went idle within `span`, by a switch that was not reported. No run of the model shows that.
    pub fn note_idle(&mut self, cpu: u32, span: Range<u64>, packets: &mut Packets<impl Write>) {
        let Some(last) = self.cpus.get_mut(&cpu) else { return };
        let since_ns = span.start.clamp(last.since_ns.min(span.end), span.end);
        if last.holder.tid == 0 {
            return put_gap(packets, cpu, "switches not recorded", since_ns..span.end);
        }
        last.until_ns = last.until_ns.max(Some(since_ns.max(last.since_ns + 1)));
        last.end_unseen(cpu, span.end, packets);
        *last = Cpu::held_by(Task::idle(), span.end);
    }

    pub fn lose(&mut self, cpu: u32, span: Range<u64>, packets: &mut Packets<impl Write>) {
        let lossy = Cpu { is_lossy: true, ..Cpu::held_by(Task::idle(), span.start) };
        if let Some(before) = self.cpus.insert(cpu, lossy) {
            before.end(cpu, span.start, ASLEEP, packets);
        }
        put_gap(packets, cpu, "events lost", span);
    }

    pub fn note_wake(&mut self, enqueue: &Enqueue, cpu: u32) {
        self.wakes.insert(enqueue.tid, (cpu, enqueue.current.tid, enqueue.context));
    }

    /// Writes the wake-up that began a delay. It is put where the thread was enqueued, so that Perfetto's runnable time
    /// matches the kernel's.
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
        // Events of two CPUs at the same instant have no order, so the wake-up is put 1 ns after the enqueue and at
        // least 1 ns before the switch-in.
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
        for (cpu, last) in self.cpus {
            last.end(cpu, time_ns, RUNNABLE, packets);
        }
    }
}
