//! Applies a filter to samples, which do not say what cgroup their thread is in.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Filter;
use crate::events::perf_data::record::NO_CPU;
use crate::events::perfweave_events::{CgroupFacts, Fact};
use crate::events::{Body, Cgroups, Change, Event, Sampled, Source};
use crate::timeline::Thread;

pub struct SampleFilter<'a> {
    pub filter: &'a Filter,
    cgroups: Cgroups,
    cgroups_by_tid: FxHashMap<u32, Arc<CgroupFacts>>,
}

impl<'a> SampleFilter<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, cgroups: Cgroups::default(), cgroups_by_tid: FxHashMap::default() }
    }

    #[inline]
    pub fn note_cgroups(&mut self, event: &Event) {
        match &event.body {
            Body::Fact(Fact::Cgroup(cgroup)) => {
                let is_changed = self.cgroups.insert(cgroup.clone());
                let known = self.cgroups_by_tid.values_mut().take_while(|_| is_changed);
                known.filter(|of| of.id == cgroup.id).for_each(|of| *of = cgroup.clone());
            }
            Body::Fact(Fact::Task(facts)) => {
                self.cgroups_by_tid
                    .extend(self.cgroups.get(facts.cgroup_id).map(|cgroup| (facts.tid, cgroup)));
            }
            Body::Change(Change::Exit { task, .. }) => _ = self.cgroups_by_tid.remove(&task.tid),
            _ => {}
        }
    }

    pub fn cgroup_of(&self, tid: u32) -> Option<&Arc<CgroupFacts>> {
        self.cgroups_by_tid.get(&tid)
    }

    /// Returns the sample's period. A block's sample counts only for as much of the block as lies in the window.
    pub fn weight(&self, &Sampled { source, sample, time_ns, .. }: &Sampled) -> u64 {
        if source != Source::Block {
            return sample.period;
        }
        let within = self.filter.clip(time_ns.saturating_sub(sample.period)..time_ns);
        within.end - within.start
    }

    pub fn admits(&self, sampled: &Sampled) -> bool {
        let origin = sampled.sample.origin;
        let cgroup = self.cgroup_of(origin.task.tid).cloned();
        let thread = Thread { cgroup, ..Thread::of_sample(origin.task, sampled.comm) };
        self.filter.admits(&thread)
            && match sampled.source {
                Source::Block => self.weight(sampled) > 0,
                _ => self.filter.window.contains(&sampled.time_ns),
            }
            && (origin.cpu == NO_CPU || self.filter.admits_cpu(origin.cpu))
    }
}
