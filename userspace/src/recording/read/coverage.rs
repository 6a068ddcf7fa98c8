//! What a recording is able to show, and what to record to see the rest.

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};

use crate::code::software::ServerSet;

const OUR_RECORDER: &str = "use perfweave record";
const NEWER_RECORDER: &str = "record with this perfweave";
const OFF_CPU: &str = "use perfweave record --off-cpu";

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
    /// Whether it has the long interrupts and the bursts, even if it does not have them all.
    pub has_long_interrupts: bool,
    /// Whether its CPU samples have any, by whatever method.
    pub has_call_chains: bool,
    pub has_block_stacks: bool,
    /// The kind of resource of every block, and time in direct reclaim.
    pub has_block_kinds: bool,
    pub has_block_names: bool,
    pub has_requests: bool,
    /// The known servers that it has threads of. Only a pass over the records finds these.
    pub servers: ServerSet,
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
        has_long_interrupts: true,
        has_call_chains: false,
        has_block_stacks: false,
        has_block_kinds: true,
        has_block_names: false,
        has_requests: false,
        servers: ServerSet::EMPTY,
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
    pub fn blind_spots_for(self, includes_blocks: bool) -> Vec<BlindSpot> {
        self.blind_spots()
            .into_iter()
            .chain(self.blind_spot_of_blocks().filter(|_| includes_blocks))
            .collect()
    }

    pub fn blind_spot_of_blocks(self) -> Option<BlindSpot> {
        let kinds = "what threads were blocked on, and which were only idle";
        let names = "the names of files, sockets and locks";
        BlindSpot::unless(self.has_block_kinds, kinds, NEWER_RECORDER).or(BlindSpot::unless(
            self.has_block_names,
            names,
            OFF_CPU,
        ))
    }

    pub fn blind_spot_of_weights(self) -> Option<BlindSpot> {
        let what = "CPU weights, and the names of pods and containers";
        BlindSpot::unless(self.has_weights || !self.has_facts, what, NEWER_RECORDER)
    }

    /// For an output that has stacks, and if it `includes_blocks`, those of blocks.
    pub fn blind_spots_of_stacks(self, includes_blocks: bool) -> impl Iterator<Item = BlindSpot> {
        let unwind = "use perfweave record --call-graph unwind";
        BlindSpot::unless(self.has_call_chains, "the callers of what ran", unwind)
            .into_iter()
            .chain(BlindSpot::unless(
                self.has_block_stacks || !includes_blocks,
                "where threads blocked",
                OFF_CPU,
            ))
    }

    /// The causes of a wait that it cannot show.
    pub fn blind_spots(self) -> Vec<BlindSpot> {
        let spots = [
            (self.has_cpus, "CPUs, and who had them", "use perf record -a"),
            (self.has_wakeups, "waits after a wake-up", "the file has no wake-up events"),
            (self.has_facts, "throttling, affinity, policy and cgroups", OUR_RECORDER),
            (self.has_facts, "whether a timer or a device woke a thread", OUR_RECORDER),
            (
                self.has_interrupts,
                if self.has_long_interrupts {
                    "the time of short interrupts"
                } else {
                    "interrupt time"
                },
                "use perfweave record --irq",
            ),
        ];
        let unshown = |(is_shown, what, hint)| BlindSpot::unless(is_shown, what, hint);
        spots.into_iter().filter_map(unshown).collect()
    }
}

/// Something that a recording cannot show. `record --full` leaves none.
#[derive(Clone, Copy)]
pub struct BlindSpot {
    pub what: &'static str,
    /// For JSON. Text has a whole command instead.
    hint: &'static str,
}

impl BlindSpot {
    fn unless(is_shown: bool, what: &'static str, hint: &'static str) -> Option<Self> {
        (!is_shown).then_some(Self { what, hint })
    }

    /// `None` if there are no `spots`.
    pub fn sentence(spots: &[Self]) -> Option<String> {
        let all = Vec::from_iter(spots.iter().map(|spot| spot.what));
        (!all.is_empty()).then(|| format!("Not shown: {}.", all.join("; ")))
    }
}

impl Serialize for BlindSpot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{} ({})", self.what, self.hint))
    }
}
