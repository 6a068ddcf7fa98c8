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
    /// Those of cgroups, and the names of pods and containers.
    pub has_weights: bool,
    pub has_wakeups: bool,
    pub has_interrupts: bool,
    pub has_block_stacks: bool,
    /// The kind of resource of every block, and time in direct reclaim.
    pub has_block_kinds: bool,
    pub has_block_names: bool,
    pub has_requests: bool,
}

impl Coverage {
    /// What the probes give with no option.
    pub const OF_PROBES: Self = Self {
        has_switches: true,
        has_cpus: true,
        counts_switches: true,
        has_facts: true,
        has_weights: true,
        has_wakeups: true,
        has_interrupts: false,
        has_block_stacks: false,
        has_block_kinds: true,
        has_block_names: false,
        has_requests: false,
    };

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

    /// Interrupts alone are not worth a line below every table.
    pub fn for_tables(self) -> Self {
        Self { has_interrupts: self.has_interrupts || self.has_facts, ..self }
    }

    /// [`Self::blind_spots`], and for a report that `includes_blocks`, what it cannot show of those.
    pub fn blind_spots_for(self, includes_blocks: bool) -> Vec<&'static str> {
        self.blind_spots()
            .into_iter()
            .chain(self.blind_spot_of_blocks().filter(|_| includes_blocks))
            .collect()
    }

    pub fn blind_spot_of_blocks(self) -> Option<&'static str> {
        match (self.has_block_kinds, self.has_block_names) {
            (false, _) => Some(
                "what threads were blocked on, and which were only idle (record with this perfweave)",
            ),
            (_, false) => {
                Some("the names of files, sockets and locks (use perfweave record --off-cpu)")
            }
            _ => None,
        }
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
