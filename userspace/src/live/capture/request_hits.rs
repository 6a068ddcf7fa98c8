//! Decodes the hits of `--request`'s probes, and warns if they cost the program much.

use std::collections::BTreeSet;

use indicatif::HumanCount;
use perfweave_abi::request::{Hit, LEFT, PROGRAMS};

use crate::events::perf_data::cursor::{Cursor, until_nul};
use crate::events::{HitKind, RequestHit};
use crate::programs::uprobes::{Handler, Uprobes};
use crate::text::say;

/// The span over which hits are counted. The warning is given once the hits in one span have cost a tenth of it.
const RATE_SPAN_NS: u64 = 100_000_000;
/// The highest cost of a hit that `cargo xtask bench requests` has measured.
const HIT_NS: u64 = 1_200;
/// The highest measured cost of a hit that a hypervisor single-steps.
const STEPPED_HIT_NS: u64 = 16_000;

#[derive(Default)]
pub struct HitDecoder {
    handlers: Vec<Handler>,
    probed_returns: BTreeSet<u64>,
    /// The running estimate of the probes' cost. It becomes `None` once the warning has been given.
    cost: Option<CostEstimate>,
}

impl HitDecoder {
    pub fn new(Uprobes { handlers, probed_returns, .. }: &Uprobes) -> Self {
        let cost = CostEstimate::new(handlers.iter().map(|handler| handler.may_be_stepped));
        Self {
            handlers: handlers.clone(),
            probed_returns: probed_returns.clone(),
            cost: Some(cost),
        }
    }

    pub fn decode(&mut self, mut record: Cursor) -> Option<RequestHit> {
        let hit: Hit = record.read()?;
        if hit.program == LEFT {
            return Some(Handler::new(HitKind::Left).hit(&hit, &[]));
        }
        let handler = self.handlers.get(hit.program as usize)?;
        if let Some(cost) = &mut self.cost
            && let Some((per_second, percent)) =
                cost.add(hit.program as usize, hit.ids.tid, hit.header.time_ns)
        {
            say!(
                "perfweave: warning: the probes of --request are hit {} times a second, which costs the program about {percent}% of a CPU; \
                choose a function that is called less often",
                HumanCount(per_second / 1000 * 1000)
            );
            self.cost = None;
        }
        let will_return_to_probe = handler.kind == HitKind::JumpAway
            && self.probed_returns.contains(&hit.return_address.wrapping_sub(hit.value));
        let hit = handler.hit(&hit, until_nul(record.rest()));
        Some(if will_return_to_probe {
            RequestHit { kind: HitKind::JumpFollowed, ..hit }
        } else {
            hit
        })
    }
}

#[derive(Default)]
struct CostEstimate {
    /// The estimated cost of a hit, by program. An estimate is lowered when a thread's next hit comes sooner than that,
    /// because a hit cannot have cost more than the time until the next.
    hit_ns: [u64; PROGRAMS],
    /// The program, the tid and the time of the last hit.
    last: Option<(usize, u32, u64)>,
    /// The number of hits since `since_ns`, by program.
    hits: [u64; PROGRAMS],
    since_ns: u64,
}

impl CostEstimate {
    fn new(may_be_stepped: impl Iterator<Item = bool>) -> Self {
        let mut estimate = Self::default();
        for (ns, may_be_stepped) in estimate.hit_ns.iter_mut().zip(may_be_stepped) {
            *ns = if may_be_stepped { STEPPED_HIT_NS } else { HIT_NS };
        }
        estimate
    }

    /// Counts a hit. Once the cost is worth a warning, returns the hits a second and the percentage of a CPU that they
    /// cost.
    fn add(&mut self, program: usize, tid: u32, time_ns: u64) -> Option<(u64, u64)> {
        if let Some((last, _, last_ns)) =
            self.last.replace((program, tid, time_ns)).filter(|last| last.1 == tid)
        {
            self.hit_ns[last] = self.hit_ns[last].min(time_ns.saturating_sub(last_ns));
        }
        let span_ns = time_ns.saturating_sub(self.since_ns).max(1);
        if span_ns > RATE_SPAN_NS {
            (self.hits, self.since_ns) = (Default::default(), time_ns);
            return None;
        }
        self.hits[program] += 1;
        let cost_ns: u64 = self.hits.iter().zip(self.hit_ns).map(|(hits, ns)| hits * ns).sum();
        (cost_ns >= RATE_SPAN_NS / 10).then(|| {
            (self.hits.iter().sum::<u64>() * 1_000_000_000 / span_ns, 100 * cost_ns / span_ns)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_of_a_cpu_is_worth_a_warning() {
        let warning = |may_be_stepped, gap_ns: u64| {
            let mut cost = CostEstimate::new([may_be_stepped].into_iter());
            (0..100_000).find_map(|turn| cost.add(0, 7, 1_000_000_000 + turn * gap_ns))
        };
        assert_eq!([warning(false, 20_000), warning(false, 4_000)], [None, Some((250_000, 30))]);
        assert_eq!(warning(true, 20_000), Some((50_000, 80)));
        assert_eq!(warning(true, 2_000), Some((500_000, 100)), "one thread has only one CPU");
    }
}
