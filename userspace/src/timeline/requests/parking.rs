//! Defines the time in which a request's task, which its runtime schedules, was on no thread.

use std::sync::Arc;

use crate::events::TaskWaitKind;

/// The most kinds of other requests that one parking lists.
const OTHERS_LIMIT: usize = 8;

/// A request's waits in its runtime that have one reason.
#[derive(Clone)]
pub struct Parking {
    pub pid: u32,
    pub task_id: u64,
    pub kind: TaskWaitKind,
    /// The runtime's own words for the reason.
    pub reason: Arc<[u8]>,
    pub ns: u64,
    /// The part of `ns` that looks at the other requests stand for.
    pub looked_ns: u64,
    /// The process's other requests meanwhile. Those that did not wait for the same reason come first, the longest first.
    pub others: Vec<OtherRequests>,
}

/// Requests that have one label, and were doing one thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherRequests {
    pub label: Arc<[u8]>,
    pub doing: Doing,
    /// The most that there were at once.
    pub count: u32,
    /// For how much of [`Parking::looked_ns`] there was at least one.
    ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doing {
    /// The requests were not seen to wait.
    Working,
    Calling,
    Parked(TaskWaitKind, Arc<[u8]>),
}

impl Parking {
    pub fn doing(&self) -> Doing {
        Doing::Parked(self.kind, self.reason.clone())
    }

    /// Returns each kind of other request, with about how much of the parking it was there for.
    pub fn meanwhile(&self) -> impl Iterator<Item = (&OtherRequests, u64)> {
        let share = |ns| u128::from(ns) * u128::from(self.ns) / u128::from(self.looked_ns.max(1));
        self.others.iter().map(move |others| (others, share(others.ns) as u64))
    }

    /// Returns the requests that were there for most of the parking and did not wait for the same reason.
    pub fn main_others(&self) -> Option<(&OtherRequests, u64)> {
        self.meanwhile()
            .next()
            .filter(|(others, ns)| *ns > self.ns / 2 && others.doing != self.doing())
    }

    /// Notes the other requests that one look has found, which stands for `ns` of the parking.
    pub fn note_others(&mut self, found: impl Iterator<Item = (Arc<[u8]>, Doing)>, ns: u64) {
        self.looked_ns = self.looked_ns.saturating_add(ns);
        let mut counts = vec![0; self.others.len()];
        for (label, doing) in found {
            match self.others.iter().position(|known| known.label == label && known.doing == doing)
            {
                Some(place) => counts[place] += 1,
                None => {
                    self.others.push(OtherRequests { label, doing, count: 0, ns: 0 });
                    counts.push(1);
                }
            }
        }
        for (others, count) in self.others.iter_mut().zip(counts).filter(|&(_, count)| count > 0) {
            (others.count, others.ns) = (others.count.max(count), others.ns.saturating_add(ns));
        }
        let same = self.doing();
        self.others.sort_by_key(|others| (others.doing == same, std::cmp::Reverse(others.ns)));
        self.others.truncate(OTHERS_LIMIT);
    }
}
