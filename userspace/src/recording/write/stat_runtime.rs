//! Derives `sched_stat_runtime` from switches, which saves a probe on the busiest tracepoint.
//!
//! A task's time on a CPU is added up until it is worth a sample, or until the task or the recording ends. A time slice
//! whose start was not seen is left out.

use crate::events::{Switch, TidMap};

const WORTH_A_SAMPLE_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingRuntime {
    pub tid: u32,
    pub cpu: u32,
    pub runtime_ns: u64,
}

#[derive(Clone, Copy)]
enum OnCpu {
    /// The CPU has had no switch yet, so the first task to leave it has been there since the recording began.
    SinceStart,
    Task {
        tid: u32,
        since_ns: u64,
    },
    Unknown,
}

pub struct Runtimes {
    start_ns: u64,
    on_cpu: Vec<OnCpu>,
    pending: TidMap<PendingRuntime>,
}

impl Runtimes {
    pub fn new(start_ns: u64) -> Self {
        Self { start_ns, on_cpu: Vec::new(), pending: TidMap::default() }
    }

    #[inline(always)]
    fn on_cpu(&mut self, cpu: u32) -> &mut OnCpu {
        if self.on_cpu.len() <= cpu as usize {
            self.on_cpu.resize(cpu as usize + 1, OnCpu::SinceStart);
        }
        &mut self.on_cpu[cpu as usize]
    }

    /// Follows a switch. Returns the outgoing task's run time if it is due to be written before the switch.
    #[inline(always)]
    pub fn switch(&mut self, switch: &Switch, cpu: u32, time_ns: u64) -> Option<PendingRuntime> {
        let next = match switch.next_is_bystander {
            true => OnCpu::Unknown,
            false => OnCpu::Task { tid: switch.next_tid, since_ns: time_ns },
        };
        let tid = switch.prev.tid;
        let since_ns = match std::mem::replace(self.on_cpu(cpu), next) {
            _ if tid == 0 || switch.prev_is_bystander => return None,
            OnCpu::SinceStart => self.start_ns,
            OnCpu::Task { tid: running, since_ns } if running == tid => since_ns,
            _ => time_ns,
        };
        let pending = self.add(tid, cpu, time_ns.saturating_sub(since_ns));
        if pending >= WORTH_A_SAMPLE_NS || switch.prev_state.is_dead() {
            self.take(tid)
        } else {
            None
        }
    }

    #[inline(always)]
    fn add(&mut self, tid: u32, cpu: u32, runtime_ns: u64) -> u64 {
        let pending = self.pending.get_or_insert_with(tid, move || PendingRuntime {
            tid,
            cpu,
            runtime_ns: 0,
        });
        (pending.cpu, pending.runtime_ns) = (cpu, pending.runtime_ns + runtime_ns);
        pending.runtime_ns
    }

    /// Notes that the task has had the CPU since the recording began, unless a switch has already said otherwise.
    pub fn note_holder(&mut self, tid: u32, cpu: u32) {
        let since_ns = self.start_ns;
        if let on_cpu @ OnCpu::SinceStart = self.on_cpu(cpu) {
            *on_cpu = OnCpu::Task { tid, since_ns };
        }
    }

    /// Notes that the task has the CPU although no switch brought it in. Its run time counts from `since_ns`.
    pub fn hand_to(&mut self, tid: u32, cpu: u32, since_ns: u64) {
        *self.on_cpu(cpu) = OnCpu::Task { tid, since_ns };
    }

    pub fn lose_track(&mut self, cpu: u32) {
        *self.on_cpu(cpu) = OnCpu::Unknown;
    }

    pub fn take(&mut self, tid: u32) -> Option<PendingRuntime> {
        self.pending.remove(tid).filter(|pending| pending.runtime_ns > 0)
    }

    /// Removes and returns all the run time that is not yet written, including the slices that are still open at
    /// `end_ns`.
    pub fn take_all(&mut self, end_ns: u64) -> Vec<PendingRuntime> {
        for (cpu, on_cpu) in (0..).zip(std::mem::take(&mut self.on_cpu)) {
            if let OnCpu::Task { tid: tid @ 1.., since_ns } = on_cpu {
                self.add(tid, cpu, end_ns.saturating_sub(since_ns));
            }
        }
        let mut all: Vec<_> = std::mem::take(&mut self.pending).values().copied().collect();
        all.sort_by_key(|pending| pending.tid);
        all
    }
}
