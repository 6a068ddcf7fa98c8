//! What a recording is able to show, and what to record to see the rest.

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};

use crate::programs::known::ServerSet;

const OUR_RECORDER: &str = "use perfweave record";
const NEWER_RECORDER: &str = "record with this perfweave";
const OFF_CPU: &str = "use perfweave record --off-cpu";

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub has_switches: bool,
    /// This is false if the recording has switches that do not say on which CPU they happened.
    pub has_cpus: bool,
    /// Whether the recording says which switches the kernel did not report.
    pub counts_switches: bool,
    /// Whether the recording has policies, affinities, cgroups, throttling and the kernel's own count of each wait.
    pub has_facts: bool,
    /// Whether the recording has the CPU weights of cgroups, and the names of pods and containers.
    pub has_weights: bool,
    pub has_wakeups: bool,
    pub has_interrupts: bool,
    /// Whether the recording has long interrupts and bursts of interrupts, even if it does not have every interrupt.
    pub has_long_interrupts: bool,
    /// Whether the recording's CPU samples have call chains, by whatever method they were taken.
    pub has_call_chains: bool,
    pub has_block_stacks: bool,
    /// Whether the recording has the kind of resource of every block, and the time spent in direct reclaim.
    pub has_block_kinds: bool,
    pub has_block_names: bool,
    /// Whether the recording has the requests that `--request` marks, and whether it has those on sockets.
    pub has_requests: bool,
    pub has_sockets: bool,
    /// The known servers that have threads in the recording. Only a pass over the records can fill this in.
    pub servers: ServerSet,
}

impl Coverage {
    /// The coverage that perfweave's probes give when no option is set.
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
        has_sockets: false,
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

    /// Returns the coverage to report below a table. A recording that lacks only interrupt time counts as having it,
    /// because that alone is not worth a line below every table.
    pub fn for_tables(self) -> Self {
        Self { has_interrupts: self.has_interrupts || self.has_facts, ..self }
    }

    /// Returns [`Self::blind_spots`]. If the report `includes_blocks`, adds what the recording cannot show about
    /// blocks.
    pub fn blind_spots_for(self, includes_blocks: bool) -> Vec<BlindSpot> {
        let stalls = "whether a wait for input or a sleep held a request up";
        let of_stalls = BlindSpot::unless(
            !self.cannot_tell_stalls(),
            stalls,
            "use perfweave record --sockets, on a kernel that can follow them",
        );
        let of_blocks = self.blind_spot_of_blocks().into_iter().chain(of_stalls);
        self.blind_spots().into_iter().chain(of_blocks.filter(|_| includes_blocks)).collect()
    }

    /// Returns the blind spots of a report on requests, in which every block is known to hold a request up.
    pub fn blind_spots_of_requests(self) -> Vec<BlindSpot> {
        self.blind_spots().into_iter().chain(self.blind_spot_of_blocks()).collect()
    }

    /// Returns whether the recording has the kinds of blocks, but not the sockets that show which waits for events are stalls.
    pub fn cannot_tell_stalls(self) -> bool {
        self.has_block_kinds && !self.has_sockets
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

    /// Returns the blind spots of an output that shows stacks. The stacks of blocks count only if the output
    /// `includes_blocks`.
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

    /// Returns what the recording cannot show about the causes of a wait.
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

/// Something that a recording cannot show. A recording made with `record --full` has no blind spots.
#[derive(Clone, Copy)]
pub struct BlindSpot {
    pub what: &'static str,
    /// The remedy or reason that JSON output gives. Text output prints a whole command instead.
    hint: &'static str,
}

impl BlindSpot {
    fn unless(is_shown: bool, what: &'static str, hint: &'static str) -> Option<Self> {
        (!is_shown).then_some(Self { what, hint })
    }

    /// Returns a sentence that lists the `spots`, or `None` if there are none.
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
