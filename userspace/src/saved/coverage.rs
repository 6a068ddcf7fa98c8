//! What a recording is able to show, and what to record to see the rest.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub has_switches: bool,
    /// False if it has switches, and they do not say on which CPU.
    pub has_cpus: bool,
    /// Whether it says which switches the kernel did not report.
    pub counts_switches: bool,
    /// Policy, affinity, cgroups, throttling and the kernel's own count.
    pub has_facts: bool,
    pub has_wakeups: bool,
    pub has_interrupts: bool,
    pub has_block_stacks: bool,
}

impl Coverage {
    pub fn require_cgroups(self) -> Result<()> {
        ensure!(
            self.has_facts,
            "this file does not show cgroups; record with `perfweave record`, without --no-sched"
        );
        Ok(())
    }

    pub fn require_cpus(self) -> Result<()> {
        ensure!(self.has_cpus, "this file does not show CPUs; record with -a or --sample-cpu");
        Ok(())
    }

    /// The causes that it cannot show, each with how to record it.
    pub fn blind_spots(self) -> Vec<&'static str> {
        let spots = [
            (self.has_cpus, "CPUs, and who had them (use perf record -a)"),
            (self.has_wakeups, "waits after a wake-up (the file has no wake-up events)"),
            (self.has_facts, "throttling, affinity, policy and cgroups (use perfweave record)"),
            (self.has_facts, "whether a timer or a device woke a thread (use perfweave record)"),
            (self.has_interrupts, "interrupt time (use perfweave record --irq)"),
        ];
        spots.into_iter().filter(|(is_shown, _)| !is_shown).map(|(_, spot)| spot).collect()
    }
}
