//! Explains why a filter selects nothing in a recording, and suggests what the user may have meant.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Filter;
use crate::events::Sampled;
use crate::events::cgroup_pattern::spelling;
use crate::events::cpus::{CPU_LIMIT, CpuSet};
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::CgroupFacts;
use crate::recording::read::SavedFile;
use crate::text::{Printable, did_you_mean};
use crate::timeline::replay::Replay;
use crate::timeline::{Interval, Observer, Thread, describe};

/// Returns why the filter selects nothing, which takes a pass over the file. Returns `None` if the filter selects
/// something or leaves nothing out.
pub fn reason(file: &SavedFile, filter: &Filter) -> Result<Option<String>> {
    if filter.is_empty() {
        return Ok(None);
    }
    let (replay, inventory) = (Replay::new(file), Inventory::new(filter));
    filter.check_against(replay.coverage)?;
    let inventory = match replay.coverage.has_switches {
        true => replay.play("Searching", inventory)?,
        false => replay.play_every_sample("Searching", inventory)?,
    };
    Ok((!inventory.has_match).then(|| inventory.reason()))
}

/// The threads, cgroups, CPUs and times that the recording has. Gathering stops as soon as something matches.
struct Inventory<'a> {
    filter: &'a Filter,
    has_match: bool,
    /// The tid and the pid of each thread.
    tasks: FxHashSet<(u32, Option<u32>)>,
    comms: FxHashSet<Comm>,
    cgroups: FxHashMap<u64, Arc<CgroupFacts>>,
    cpus: BTreeSet<u32>,
    span: Option<Range<u64>>,
}

impl<'a> Inventory<'a> {
    fn new(filter: &'a Filter) -> Self {
        let (tasks, comms, cgroups, cpus) = Default::default();
        Self { filter, has_match: false, tasks, comms, cgroups, cpus, span: None }
    }

    fn add(&mut self, thread: &Thread, cpu: Option<u32>, span: Range<u64>) {
        self.has_match = self.has_match
            || self.filter.admits(thread)
                && cpu.map_or(self.filter.cpus.is_none(), |cpu| self.filter.admits_cpu(cpu))
                && self.filter.overlap(span.clone()).is_some();
        if self.has_match {
            return;
        }
        self.tasks.insert((thread.tid, thread.pid));
        self.comms.insert(thread.comm);
        if let Some(cgroup) = &thread.cgroup {
            self.cgroups.insert(cgroup.id, cgroup.clone());
        }
        self.cpus.extend(cpu);
        let all = self.span.get_or_insert(span.clone());
        *all = all.start.min(span.start)..all.end.max(span.end);
    }

    fn reason(&self) -> String {
        let checks = [Self::of_comms, Self::of_cgroups, Self::of_ids, Self::of_cpus, Self::of_time];
        let together = "no thread matches all of the filters at once; leave one out";
        checks.iter().find_map(|check| check(self)).unwrap_or(together.to_owned())
    }

    fn of_comms(&self) -> Option<String> {
        let (typed, names) =
            (&self.filter.comms.first()?.typed, self.comms.iter().map(Comm::bytes));
        let is_wanted = |name: &Comm| self.filter.comms.iter().any(|wanted| wanted.matches(name));
        (!self.comms.iter().any(is_wanted)).then(|| {
            let remedy = did_you_mean::question(typed, names.map(Vec::from))
                .unwrap_or("`perfweave latency --by comm --top 0` lists the names".to_owned());
            format!("no thread of the recording is named {}; {remedy}", Printable(typed))
        })
    }

    fn of_cgroups(&self) -> Option<String> {
        let (patterns, cgroups) = (&self.filter.cgroups, self.cgroups.values());
        let typed = &patterns.first()?.typed;
        let is_wanted = |cgroup: &Arc<CgroupFacts>| patterns.iter().any(|of| cgroup.matches(of));
        (!cgroups.clone().any(is_wanted)).then(|| {
            let names =
                cgroups.map(|of| spelling(&of.path, [&of.namespace, &of.pod, &of.container]));
            let remedy = did_you_mean::question(typed, names)
                .unwrap_or("`perfweave latency --by cgroup --top 0` lists the cgroups".to_owned());
            format!("no thread of the recording is in {}; {remedy}", Printable(typed))
        })
    }

    fn of_ids(&self) -> Option<String> {
        let Filter { pids, tids, .. } = self.filter;
        let has_pid = self.tasks.iter().any(|(_, pid)| pid.is_some_and(|pid| pids.contains(&pid)));
        let has_tid = self.tasks.iter().any(|(tid, _)| tids.contains(tid));
        let remedy = "`perfweave latency --top 0` lists the threads, with the ids of the recorder's pid namespace";
        match (pids.first().filter(|_| !has_pid), tids.first().filter(|_| !has_tid)) {
            (Some(id), _) if self.tasks.iter().any(|(tid, _)| tid == id) => Some(format!(
                "no process of the recording has the id {id}, but a thread has; use -t {id}"
            )),
            (Some(pid), _) => {
                Some(format!("no process of the recording has the id {pid}; {remedy}"))
            }
            (_, Some(tid)) => {
                Some(format!("no thread of the recording has the id {tid}; {remedy}"))
            }
            _ => None,
        }
    }

    fn of_cpus(&self) -> Option<String> {
        let wanted = self.filter.cpus.as_ref().filter(|wanted| wanted.0.is_disjoint(&self.cpus))?;
        Some(format!(
            "no thread ran on CPU {wanted}; the recording has {}",
            CpuSet(self.cpus.clone())
        ))
    }

    fn of_time(&self) -> Option<String> {
        let all = self.span.clone().filter(|all| self.filter.overlap(all.clone()).is_none())?;
        let [start, stop] = [all.start, all.end].map(describe::timestamp);
        Some(format!(
            "no part of the recording is in that span; it is all in --time {start},{stop}"
        ))
    }
}

impl Observer for Inventory<'_> {
    fn interval(&mut self, interval: &Interval) {
        self.add(interval.thread, interval.cpu(), interval.span.clone());
    }

    fn sample(&mut self, sampled: &Sampled) {
        let &Sampled { sample, time_ns, comm, .. } = sampled;
        let cpu = Some(sample.origin.cpu).filter(|&cpu| cpu < CPU_LIMIT);
        self.add(&Thread::of_sample(sample.origin.task, comm), cpu, time_ns..time_ns);
    }
}
