//! Integrates over time how many CPUs the command had work for, and how many of those that it may use were idle.
//!
//! The two differ on a busy machine. Only the first says whether the command is serial.

use std::sync::Arc;

use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::TaskFacts;
use crate::timeline::Thread;

/// The integrals from the start of the recording until `time_ns`.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub time_ns: u64,
    pub wanted_cpu_ns: u64,
    pub idle_cpu_ns: u64,
}

#[derive(Default)]
pub struct CpuUse {
    latest: Reading,
    /// How many CPUs have had an event.
    pub machine_cpus: u32,
    runnable_threads: u32,
    is_idle: Vec<Option<bool>>,
    /// The facts of the command's thread that was described last. Only the CPUs that they allow count as idle.
    facts: Option<Arc<TaskFacts>>,
    idle_cpus: u32,
}

impl CpuUse {
    #[inline]
    fn advance(&mut self, time_ns: u64) {
        let Reading { time_ns: latest_ns, wanted_cpu_ns, idle_cpu_ns } = &mut self.latest;
        let elapsed_ns = time_ns.saturating_sub(*latest_ns);
        let add = |sum: u64, cpus: u32| sum.saturating_add(elapsed_ns.saturating_mul(cpus.into()));
        *wanted_cpu_ns = add(*wanted_cpu_ns, self.runnable_threads.min(self.machine_cpus));
        *idle_cpu_ns = add(*idle_cpu_ns, self.idle_cpus);
        *latest_ns += elapsed_ns;
    }

    /// Starts the integrals at zero.
    pub fn start(&mut self, time_ns: u64) -> Reading {
        self.latest = Reading { time_ns, ..Reading::default() };
        self.latest
    }

    /// Returns the reading at `time_ns`, which must not be before `earlier`. The model dates a few changes in the past,
    /// and their readings are interpolated.
    #[inline]
    pub fn read(&mut self, earlier: Reading, time_ns: u64) -> Reading {
        self.advance(time_ns);
        if self.latest.time_ns == time_ns {
            return self.latest;
        }
        let (part_ns, whole_ns) =
            (time_ns - earlier.time_ns, self.latest.time_ns - earlier.time_ns);
        let between = |from: u64, to: u64| from + share(to - from, part_ns, whole_ns);
        Reading {
            time_ns,
            wanted_cpu_ns: between(earlier.wanted_cpu_ns, self.latest.wanted_cpu_ns),
            idle_cpu_ns: between(earlier.idle_cpu_ns, self.latest.idle_cpu_ns),
        }
    }

    /// Sets one thread's flag, and keeps the count of such flags.
    #[inline]
    pub fn set_runnable(&mut self, time_ns: u64, flag: &mut bool, is_runnable: bool) {
        if std::mem::replace(flag, is_runnable) != is_runnable {
            self.advance(time_ns);
            self.runnable_threads =
                self.runnable_threads + u32::from(is_runnable) - u32::from(!is_runnable);
        }
    }

    #[inline]
    pub fn set_idle(&mut self, time_ns: u64, cpu: u32, is_idle: bool) {
        if cpu >= CPU_LIMIT {
            return;
        }
        if self.is_idle.len() <= cpu as usize {
            self.is_idle.resize(cpu as usize + 1, None);
        }
        let former = self.is_idle[cpu as usize].replace(is_idle);
        self.machine_cpus += u32::from(former.is_none());
        let was_idle = former == Some(true);
        if was_idle != is_idle && self.allows(cpu) {
            self.advance(time_ns);
            self.idle_cpus = self.idle_cpus + u32::from(is_idle) - u32::from(was_idle);
        }
    }

    fn allows(&self, cpu: u32) -> bool {
        self.facts.as_ref().is_none_or(|facts| facts.allows(cpu))
    }

    /// Takes the thread's affinity as the command's. Returns how many CPUs that affinity and the thread's quota allow.
    pub fn adopt_limits(&mut self, thread: &Thread) -> u32 {
        let affinity = thread.facts.as_ref().and_then(|facts| facts.affinity.as_ref());
        if thread.facts.is_some()
            && affinity != self.facts.as_ref().and_then(|facts| facts.affinity.as_ref())
        {
            self.facts = thread.facts.clone();
            let idle = (0..)
                .zip(&self.is_idle)
                .filter(|&(cpu, &is_idle)| is_idle == Some(true) && self.allows(cpu));
            self.idle_cpus = idle.count() as u32;
        }
        let quota = thread.cgroup.as_ref().and_then(|cgroup| cgroup.quota());
        let by_quota = quota.map_or(u64::MAX, |quota| quota.quota_ns / quota.period_ns);
        let by_affinity = affinity.map_or(u64::MAX, |allowed| allowed.0.len() as u64);
        by_quota.min(by_affinity).clamp(1, CPU_LIMIT.into()) as u32
    }
}

/// Returns `amount * part / whole`, where `part` is at most `whole`.
#[inline]
pub fn share(amount: u64, part: u64, whole: u64) -> u64 {
    if part == whole {
        return amount;
    }
    (u128::from(amount) * u128::from(part) / u128::from(whole)) as u64
}
