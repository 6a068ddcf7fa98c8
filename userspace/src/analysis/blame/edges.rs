//! Sums waits and blocks by victim, culprit and cause.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use crate::analysis::Filter;
use crate::analysis::groups::{Grouping, Groups};
use crate::events::Limit;
use crate::timeline::{
    Cause, CauseName, Interval, Kind, Observer, Segment, State, Thread, Verdict,
};

/// Threads can form as many pairs of victim and culprit as a recording has switches. Past this many totals, the smaller
/// half are merged.
const PAIRS_LIMIT: usize = 100_000;
/// A segment is a slight part of its wait if it is shorter than the wait divided by this number.
const SLIGHT_DIVISOR: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    Waits,
    WaitsAndStalls,
    WaitsAndBlocks,
}

/// How the culprit is related to the victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    Neighbour,
    /// The culprit is in the victim's own group, process or pod.
    Own,
    Quota,
}

impl Relation {
    pub fn as_str(self) -> &'static str {
        ["neighbour", "own", "quota"][self as usize]
    }

    /// Returns the relation for a segment, or `None` if the segment has neither a culprit nor a cgroup's quota as its
    /// cause. `is_in_group` says whether the culprit, if there is one, is in the victim's group.
    #[inline(always)]
    pub fn of(segment: &Segment, victim: &Thread, is_in_group: bool) -> Option<Self> {
        if let Cause::Throttled { limit: Limit::Cgroup, .. } = segment.cause {
            return Some(Self::Quota);
        }
        let culprit = segment.culprit()?;
        let cgroups = culprit.cgroup.as_ref().zip(victim.cgroup.as_ref());
        let is_own = is_in_group
            || (culprit.pid.is_some() && culprit.pid == victim.pid)
            || cgroups.is_some_and(|(a, b)| {
                !a.pod.is_empty() && a.pod == b.pod && a.namespace == b.namespace
            });
        Some(if is_own { Self::Own } else { Self::Neighbour })
    }
}

pub struct Victim {
    /// The thread that the victim's group is named after.
    pub thread: Arc<Thread>,
    pub ns: u64,
    /// The edges that make up `ns`, with the largest first.
    pub edges: Vec<Edge>,
}

pub struct Edge {
    /// The index of the culprit's group, and the thread that this group is named after.
    pub culprit: Option<(usize, Arc<Thread>)>,
    pub relation: Option<Relation>,
    /// Whether the culprit is in the victim's own group.
    pub is_loop: bool,
    /// Whether this edge is the sum of small edges, whose culprits and resources are no longer known.
    pub is_merged: bool,
    pub ns: u64,
    /// The longest segment of this edge.
    pub longest: Segment,
    /// The thread that `longest` belongs to.
    pub waiter: Arc<Thread>,
}

impl Edge {
    pub fn is_wait(&self) -> bool {
        self.longest.state == State::Waiting
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    victim: usize,
    culprit: Option<usize>,
    cause: CauseName,
    relation: Option<Relation>,
    is_wait: bool,
    /// The hash of the interrupt, the limit or the resource. It is `None` for a merged edge.
    detail_hash: Option<u64>,
}

/// Only one word is hashed, because a key is looked up for every waiting segment.
impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let pair = (self.victim as u64) << 32 | self.culprit.unwrap_or(self.cause as usize) as u64;
        state.write_u64(pair ^ self.detail_hash.unwrap_or(0));
    }
}

struct Total {
    ns: u64,
    longest_ns: u64,
    /// Whether `longest` was a slight part of its wait.
    is_slight: bool,
    longest: Segment,
    waiter: Arc<Thread>,
}

pub struct Blame {
    groups: Groups,
    pub filter: Filter,
    counted: Counted,
    /// A total is boxed because it is large, and the map has many empty slots.
    totals: FxHashMap<Key, Box<Total>>,
    /// How many totals there may be before the smaller ones are next merged.
    pub totals_limit: usize,
    /// Set where only the main culprits of each victim are shown. The minor sums of crowded waits are then merged at
    /// once.
    pub merges_minor_sums: bool,
    /// The largest total that has been merged so far.
    merged_up_to_ns: u64,
    blocked_ns: u64,
}

/// Returns a hash that tells apart the interrupts, limits or resources of segments that have the same cause.
#[inline(always)]
pub fn detail_hash(segment: &Segment) -> u64 {
    match (&segment.cause, &segment.resource) {
        (_, Some(resource)) if resource.details.is_none() => resource.kind as u64,
        (_, Some(resource)) => match resource.name_and_disk() {
            ([], disk) if disk.bytes().is_empty() => resource.kind as u64,
            names => FxBuildHasher.hash_one((resource.kind, names)),
        },
        (Cause::Interrupt { name, .. }, _) => FxBuildHasher.hash_one(name),
        (Cause::Throttled { limit, cgroup, .. }, _) => {
            FxBuildHasher.hash_one((*limit as u8, cgroup.as_ref().map(|cgroup| &cgroup.path)))
        }
        _ => 0,
    }
}

impl Blame {
    /// Creates an empty table. `grouping` must not be by CPU.
    pub fn new(grouping: Grouping, filter: Filter, counted: Counted) -> Self {
        let (groups, totals) = (Groups::new(grouping), FxHashMap::default());
        Self {
            groups,
            filter,
            counted,
            totals,
            totals_limit: PAIRS_LIMIT,
            merges_minor_sums: false,
            merged_up_to_ns: 0,
            blocked_ns: 0,
        }
    }

    /// Sums victims that were grouped by thread into the larger groups of `grouping`. `naming_thread` maps each thread
    /// to the thread that chooses and names its group.
    pub fn regroup(
        threads: &[Victim],
        grouping: Grouping,
        naming_thread: impl Fn(&Arc<Thread>) -> Arc<Thread>,
    ) -> Vec<Victim> {
        let mut blame = Self::new(grouping, Filter::default(), Counted::Waits);
        for Victim { thread, edges, .. } in threads {
            let Some(victim) = blame.groups.note(&naming_thread(thread), None) else { continue };
            for edge in edges {
                let culprit = edge
                    .culprit
                    .as_ref()
                    .and_then(|(_, of)| blame.groups.note(&naming_thread(of), None));
                let key = Key::new((victim, &edge.waiter), culprit, &edge.longest);
                let key = if edge.is_merged { key.merged() } else { key };
                add(&mut blame.totals, key, &edge.waiter, (&edge.longest, false), [edge.ns; 2]);
            }
        }
        blame.into_victims()
    }

    /// Creates a table that keeps each state of each thread apart, so that [`Self::move_into`] can regroup it in any
    /// way.
    pub(super) fn by_state(filter: Filter, counted: Counted) -> Self {
        Self { groups: Groups::by_state(), ..Self::new(Grouping::Thread, filter, counted) }
    }

    /// Returns the number of totals plus the number of groups.
    pub(super) fn size(&self) -> usize {
        self.totals.len() + self.groups.all.len()
    }

    /// Adds this table's totals to each table in `others`, under that table's own grouping, and then empties this one.
    pub(super) fn move_into(&mut self, others: &mut [Self]) {
        for other in others {
            let places = Vec::from_iter(self.groups.all.iter().map(|group| match group.is_noted {
                true => other.groups.note(&group.thread, None),
                false => other.groups.index_of(&group.thread, None),
            }));
            for (key, total) in &self.totals {
                let Some(victim) = places[key.victim] else { continue };
                let key = Key::new(
                    (victim, &total.waiter),
                    key.culprit.and_then(|at| places[at]),
                    &total.longest,
                );
                let key = key.unless_negligible(
                    &other.totals,
                    total.is_slight && total.ns <= other.merged_up_to_ns,
                );
                add(
                    &mut other.totals,
                    key,
                    &total.waiter,
                    (&total.longest, total.is_slight),
                    [total.ns, total.longest_ns],
                );
            }
            if other.totals.len() > other.totals_limit {
                other.merge_smaller_half();
            }
        }
        self.totals.clear();
        self.groups = Groups::by_state();
    }

    /// Returns the blocked time that no edge accounts for.
    pub fn idle_ns(&self) -> u64 {
        let blocks = self.totals.iter().filter(|(key, _)| !key.is_wait);
        blocks.fold(self.blocked_ns, |left_ns, (_, total)| left_ns.saturating_sub(total.ns))
    }

    /// Returns the victims, starting with the one that was held up longest.
    pub fn into_victims(self) -> Vec<Victim> {
        let groups = &self.groups.all;
        let mut totals = Vec::from_iter(self.totals);
        totals.sort_unstable_by_key(|&(key, ref total)| (key.victim, Reverse(total.ns), key));
        let mut victims: Vec<(usize, Victim)> = Vec::new();
        for (key, total) in totals {
            let Total { ns, longest, waiter, .. } = *total;
            let (is_merged, is_loop) = (key.detail_hash.is_none(), key.culprit == Some(key.victim));
            let relation = key.relation;
            let culprit = key.culprit.map(|index| (index, groups[index].thread.clone()));
            let edge = Edge { culprit, relation, is_loop, is_merged, ns, longest, waiter };
            match victims.last_mut().filter(|(index, _)| *index == key.victim) {
                Some((_, victim)) => {
                    victim.ns = victim.ns.saturating_add(ns);
                    victim.edges.push(edge);
                }
                None => {
                    let thread = groups[key.victim].thread.clone();
                    victims.push((key.victim, Victim { thread, ns, edges: vec![edge] }));
                }
            }
        }
        victims.sort_by_key(|&(index, ref victim)| (Reverse(victim.ns), groups[index].key));
        victims.into_iter().map(|(_, victim)| victim).collect()
    }

    #[cold]
    fn merge_smaller_half(&mut self) {
        let can_merge = |key: &Key| key.culprit.is_some() || !key.is_wait;
        let mergeable =
            self.totals.iter().filter(|(key, _)| can_merge(key) && key.detail_hash.is_some());
        let mut ranks: Vec<_> = mergeable.map(|(&key, total)| (total.ns, key)).collect();
        ranks.sort_unstable();
        for &(ns, key) in
            &ranks[..ranks.len().saturating_sub(self.totals_limit.min(PAIRS_LIMIT) / 2)]
        {
            self.merged_up_to_ns = self.merged_up_to_ns.max(ns);
            if let Some(total) = self.totals.remove(&key) {
                add(
                    &mut self.totals,
                    key.merged(),
                    &total.waiter,
                    (&total.longest, false),
                    [total.ns; 2],
                );
            }
        }
        // Merging leaves each victim a few totals, just as each keeps a row in `latency`. With very many victims, the
        // limit therefore has to grow.
        self.totals_limit = self.totals_limit.max(self.totals.len() * 3 / 2);
    }
}

impl Key {
    #[inline(always)]
    fn new((victim, waiter): (usize, &Thread), culprit: Option<usize>, segment: &Segment) -> Self {
        let (cause, is_wait) = (segment.cause.name(), segment.state == State::Waiting);
        let relation = Relation::of(segment, waiter, culprit == Some(victim));
        Self { victim, culprit, cause, relation, is_wait, detail_hash: Some(detail_hash(segment)) }
    }

    /// Returns the merged key if the time `is_small` and would begin a new total for a culprit. A crowded CPU makes
    /// millions of such totals, which would only fill the table until the next merge.
    #[inline(always)]
    fn unless_negligible(self, totals: &FxHashMap<Key, Box<Total>>, is_small: bool) -> Self {
        if is_small && self.culprit.is_some() && !totals.contains_key(&self) {
            self.merged()
        } else {
            self
        }
    }

    fn merged(self) -> Self {
        Self { culprit: None, relation: None, detail_hash: None, ..self }
    }
}

/// Adds `ns` to the total for `key`. `segment` is the longest part of that time, and lasted `longest_ns`.
#[inline(always)]
fn add(
    totals: &mut FxHashMap<Key, Box<Total>>,
    key: Key,
    waiter: &Arc<Thread>,
    (segment, is_slight): (&Segment, bool),
    [ns, longest_ns]: [u64; 2],
) {
    let first =
        || Total { ns, longest_ns, is_slight, longest: segment.clone(), waiter: waiter.clone() };
    match totals.get_mut(&key) {
        Some(total) if longest_ns > total.longest_ns => {
            **total = Total { ns: total.ns.saturating_add(ns), ..first() }
        }
        Some(total) => total.ns = total.ns.saturating_add(ns),
        None => _ = totals.insert(key, Box::new(first())),
    }
}

impl Observer for Blame {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        let Self {
            groups,
            filter,
            counted,
            totals,
            blocked_ns,
            merges_minor_sums,
            merged_up_to_ns,
            ..
        } = self;
        // Every thread is noted, whatever the filter says. The filter selects victims, but a culprit's group needs a
        // name too.
        let Some(victim) = groups.note(interval.thread, None) else { return };
        let mut blame = |segment: &Segment, ns, is_merged: bool| {
            let culprit = segment.culprit().and_then(|thread| groups.index_of(thread, None));
            let key = Key::new((victim, interval.thread), culprit, segment);
            let is_slight = segment.state == State::Waiting
                && ns < (interval.span.end - interval.span.start) / SLIGHT_DIVISOR;
            let key = if is_merged {
                Key { cause: CauseName::Task, ..key.merged() }
            } else {
                key.unless_negligible(totals, is_slight && ns <= *merged_up_to_ns)
            };
            add(totals, key, interval.thread, (segment, is_slight), [ns; 2]);
        };
        match (&interval.kind, interval.block(), *counted) {
            (Kind::Run { .. } | Kind::Unknown, ..) | (Kind::Block(_), _, Counted::Waits) => return,
            (_, Some((block, segment)), Counted::WaitsAndStalls)
                if block.verdict == Verdict::Stall && filter.admits(interval.thread) =>
            {
                if let ns @ 1.. = filter.judged_ns(block) {
                    blame(segment, ns, false);
                }
            }
            _ => {}
        }
        let Some(selection) = filter.select(interval) else { return };
        for (segment, ns) in selection.segments() {
            if segment.state == State::Waiting || *counted == Counted::WaitsAndBlocks {
                blame(segment, ns, *merges_minor_sums && selection.is_minor(segment));
            }
            if segment.state != State::Waiting && *counted != Counted::Waits {
                *blocked_ns = blocked_ns.saturating_add(ns);
            }
        }
        if self.totals.len() > self.totals_limit {
            self.merge_smaller_half();
        }
    }
}
