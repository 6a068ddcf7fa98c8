//! Groups requests by their server and their label, and finds the causes that many of them share.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::summary::{Summary, Sums};
use crate::events::Address;
use crate::timeline::{Request, RequestTime, Server};

/// The most pairs of a server and a label that are kept apart. Past it, a server's further labels are one group.
const LABELS_LIMIT: usize = 1000;
/// Past this many pairs in all, further servers are one group too.
const GROUPS_LIMIT: usize = 1200;
/// The most shared causes that are summed for one group.
const CAUSES_LIMIT: usize = 16;
/// A group ranks its requests in steps of about a tenth of their duration.
const IGNORED_BITS: u32 = 3;
/// A cause is reported if it cost more than its server's time divided by this number.
const LEAST_SHARE_DIVISOR: u64 = 20;

/// The requests of one server.
pub struct ServerGroup {
    /// `None` stands for the servers that were too many to keep apart.
    pub server: Option<Server>,
    pub summary: Summary,
    /// The slowest label comes first.
    pub labels: Vec<LabelGroup>,
}

pub struct LabelGroup {
    /// `None` stands for the labels that were too many to keep apart. An empty label is that of requests without one.
    pub label: Option<Arc<[u8]>>,
    pub summary: Summary,
}

/// Something that cost several requests of one server much of their time.
pub struct SharedCause {
    pub server: Server,
    pub cause: Shared,
    pub cost: Cost,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shared {
    /// Each request spent most of its time queued behind one other request, which had this label.
    QueuedBehind(Arc<[u8]>),
    /// The requests with the label `caller` awaited calls to `peer` with the label `label`.
    Calls { caller: Arc<[u8]>, peer: Address, label: Arc<[u8]> },
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub requests: u64,
    pub lost_ns: u64,
    /// The sum of those requests' durations.
    pub total_ns: u64,
    pub calls: u64,
    /// The longest that one call took, or that one request had the thread.
    pub longest_ns: u64,
}

#[derive(Default)]
struct Group {
    sums: Sums,
    causes: Vec<(Shared, Cost)>,
}

type Key = (Option<Server>, Option<Arc<[u8]>>);

#[derive(Default)]
pub struct Groups {
    places: FxHashMap<Key, usize>,
    all: Vec<(Key, Group)>,
    /// The place of the last request's group, which is often the next one's too.
    last: usize,
}

impl LabelGroup {
    /// Returns whether the group is that of the requests without a label.
    pub fn is_unlabelled(&self) -> bool {
        self.label.as_deref().is_some_and(<[u8]>::is_empty)
    }
}

impl Cost {
    fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.lost_ns = self.lost_ns.saturating_add(more.lost_ns);
        self.total_ns = self.total_ns.saturating_add(more.total_ns);
        self.calls += more.calls;
        self.longest_ns = self.longest_ns.max(more.longest_ns);
    }
}

impl Group {
    /// Adds to a cause. Once there are too many, a new cause takes the place of the cheapest if it costs more.
    fn add_cause(&mut self, cause: Shared, cost: Cost) {
        if let Some((_, known)) = self.causes.iter_mut().find(|(known, _)| *known == cause) {
            known.add(cost);
        } else if self.causes.len() < CAUSES_LIMIT {
            self.causes.push((cause, cost));
        } else if let Some(cheapest) = self.causes.iter_mut().min_by_key(|(_, known)| known.lost_ns)
            && cheapest.1.lost_ns < cost.lost_ns
        {
            *cheapest = (cause, cost);
        }
    }
}

impl Groups {
    fn group_of(&mut self, request: &Request) -> &mut Group {
        let is_own = |((server, label), _): &(Key, Group)| {
            server.as_ref() == Some(&request.server) && label.as_ref() == Some(&request.label)
        };
        if !self.all.get(self.last).is_some_and(is_own) {
            let mut key = (Some(request.server.clone()), Some(request.label.clone()));
            if self.all.len() >= LABELS_LIMIT && !self.places.contains_key(&key) {
                key.1 = None;
                if self.all.len() >= GROUPS_LIMIT && !self.places.contains_key(&key) {
                    key.0 = None;
                }
            }
            self.last = *self.places.entry(key).or_insert_with_key(|key| {
                self.all.push((key.clone(), Group::default()));
                self.all.len() - 1
            });
        }
        &mut self.all[self.last].1
    }

    pub fn add(&mut self, request: &Request, time: &RequestTime) {
        let group = self.group_of(request);
        group.sums.add(request, time, IGNORED_BITS);
        let Some(socket) = request.socket.as_ref().filter(|_| request.ending.has_duration()) else {
            return;
        };
        let one = Cost { requests: 1, total_ns: request.duration_ns(), ..Cost::default() };
        if let Some(behind) = socket.behind.as_ref().filter(|behind| behind.ns > one.total_ns / 2) {
            let cost = Cost { lost_ns: behind.ns, longest_ns: behind.held_ns, ..one };
            group.add_cause(Shared::QueuedBehind(behind.label.clone()), cost);
        }
        for calls in socket.calls.iter().filter(|calls| calls.count > 0) {
            let (caller, peer, label) =
                (request.label.clone(), calls.peer.clone(), calls.label.clone());
            let longest_ns = calls.longest_ns();
            let cost = Cost {
                lost_ns: calls.total_ns.min(one.total_ns),
                calls: calls.count,
                longest_ns,
                ..one
            };
            group.add_cause(Shared::Calls { caller, peer, label }, cost);
        }
    }

    /// Returns the servers with the slowest first, and the shared causes with the costliest first.
    pub fn finish(self) -> (Vec<ServerGroup>, Vec<SharedCause>) {
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        self.all.into_iter().for_each(|((server, label), group)| {
            by_server.entry(server).or_default().push((label, group))
        });
        let (mut servers, mut shared) = (Vec::new(), Vec::new());
        for (server, groups) in by_server {
            let (mut sums, mut causes, mut labels) =
                (Sums::default(), BTreeMap::<_, Cost>::new(), Vec::new());
            for (label, group) in groups {
                sums.merge(&group.sums);
                group
                    .causes
                    .into_iter()
                    .for_each(|(cause, cost)| causes.entry(cause).or_default().add(cost));
                labels.push(LabelGroup { label, summary: group.sums.finish() });
            }
            labels.sort_by_cached_key(|group| (slowness(&group.summary), group.label.clone()));
            let summary = sums.finish();
            let is_notable = |(cause, cost): &(Shared, Cost)| {
                let is_much =
                    matches!(cause, Shared::QueuedBehind(_)) || cost.lost_ns > cost.total_ns / 3;
                is_much
                    && cost.requests > 1
                    && cost.lost_ns > summary.all.total_ns() / LEAST_SHARE_DIVISOR
            };
            let notable = causes.into_iter().filter(is_notable);
            shared.extend(notable.filter_map(|(cause, cost)| {
                Some(SharedCause { server: server.clone()?, cause, cost })
            }));
            servers.push(ServerGroup { server, summary, labels });
        }
        servers.sort_by_cached_key(|group| slowness(&group.summary));
        shared.sort_by_key(|shared| Reverse(shared.cost.lost_ns));
        (servers, shared)
    }
}

/// Returns a key that sorts the group with the slowest requests first.
fn slowness(summary: &Summary) -> Reverse<u64> {
    Reverse(summary.durations.max_ns)
}
