//! Divides a CPU's time among a bounded number of causes.
//!
//! No time is ever dropped. While there are few causes, each cause keeps its exact share. When there are too many, the
//! tasks with small shares are summed with the tasks most like them, so that a report can still name the process, the
//! program or the cgroup.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::segments::Cause;
use super::thread::Thread;
use crate::events::perf_data::side_band::Comm;
use crate::events::{FIRST_FAIR_PRIO, NORMAL_PRIO};

/// Up to this many causes are kept apart.
pub const SHARES_LIMIT: usize = 32;
/// A task keeps its own share if the share is at least the total time divided by this number.
const LARGE_SHARE_DIVISOR: u64 = 16;
/// This bit is set in the serial of a `Thread` that stands for several tasks. No real thread has such a serial.
const SERIAL_OF_SEVERAL: u64 = 1 << 62;

#[derive(Clone)]
pub struct Share {
    pub cause: Cause,
    pub ns: u64,
}

/// The keys that tasks with small shares must have in common to be summed. The keys are tried in order until there are
/// few enough shares.
const LIKENESSES: [fn(&Thread) -> u64; 4] = [
    |task| hash((task.pid, task.digest)),
    |task| hash((task.pid, cgroup_id(task), task.prio)),
    |task| task.digest,
    |task| hash((cgroup_id(task), task.prio)),
];

fn hash(value: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

fn cgroup_id(task: &Thread) -> Option<u64> {
    task.cgroup.as_ref().map(|cgroup| cgroup.id)
}

/// Returns one share for each cause, or for each group of similar causes. The largest share comes first.
pub fn summarise(mut shares: Vec<Share>) -> Vec<Share> {
    shares = sum_alike(shares, |_, share| Some(identity(&share.cause)));
    let large_ns = shares.iter().map(|share| share.ns).sum::<u64>() / LARGE_SHARE_DIVISOR;
    // Once some tasks have been summed, a few others that are just like them are not worth their own shares.
    let has_sums =
        shares.iter().any(|share| share.cause.culprit().is_some_and(|task| task.is_several));
    for (step, likeness) in LIKENESSES.into_iter().enumerate() {
        if shares.len() > SHARES_LIMIT || (has_sums && step == 0) {
            shares = sum_alike(shares, |_, share| match &share.cause {
                Cause::Task(task) if task.is_several || share.ns < large_ns => Some(likeness(task)),
                _ => None,
            });
        }
    }
    shares.sort_by_key(|share| Reverse(share.ns));
    if shares.len() > SHARES_LIMIT {
        // The smallest shares are summed by `kind` alone. There are six kinds.
        shares =
            sum_alike(shares, |rank, share| (rank >= SHARES_LIMIT - 6).then(|| kind(&share.cause)));
        shares.sort_by_key(|share| Reverse(share.ns));
    }
    shares
}

fn identity(cause: &Cause) -> u64 {
    match cause {
        Cause::Task(task) => hash((task.serial, task.digest)),
        Cause::Interrupt { is_soft, name } => hash((is_soft, name)),
        other => other.name() as u64,
    }
}

/// Returns the coarsest key by which shares are summed. Real-time tasks are a kind of their own, because a real-time
/// thread that waits behind a normal task is throttled.
fn kind(cause: &Cause) -> u64 {
    hash((cause.name(), cause.culprit().map(|task| task.prio < FIRST_FAIR_PRIO)))
}

/// Sums the shares for which `key` returns the same value. `key` gets each share with its index, and returns `None` to
/// keep that share apart.
fn sum_alike(shares: Vec<Share>, key: impl Fn(usize, &Share) -> Option<u64>) -> Vec<Share> {
    let mut places = FxHashMap::with_capacity_and_hasher(shares.len(), FxBuildHasher);
    let mut sums: Vec<Share> = Vec::with_capacity(shares.len());
    for (rank, share) in shares.into_iter().enumerate() {
        let place =
            key(rank, &share).map_or(sums.len(), |key| *places.entry(key).or_insert(sums.len()));
        match sums.get_mut(place) {
            Some(sum) => sum.absorb(&share),
            None => sums.push(share),
        }
    }
    sums.shrink_to_fit();
    sums
}

impl Share {
    fn absorb(&mut self, other: &Self) {
        self.ns += other.ns;
        match (&mut self.cause, &other.cause) {
            (Cause::Task(task), Cause::Task(other)) if !stands_for(task, other) => {
                *task = in_common(task, other).into()
            }
            (Cause::Interrupt { name, .. }, Cause::Interrupt { name: other, .. })
                if name != other =>
            {
                *name = Comm::new(b"(several)")
            }
            _ => {}
        }
    }
}

fn stands_for(task: &Thread, other: &Thread) -> bool {
    task.digest == other.digest
        && (task.serial == other.serial
            || task.is_several && task.pid.is_none_or(|pid| other.pid == Some(pid)))
}

fn in_common(a: &Thread, b: &Thread) -> Thread {
    let policy = |task: &Thread| task.facts.as_ref().map(|facts| (facts.policy, facts.cgroup_id));
    let prio = match a.prio.max(b.prio) {
        lowest if a.prio == b.prio || lowest < FIRST_FAIR_PRIO => lowest,
        _ => NORMAL_PRIO,
    };
    let mut several = Thread {
        serial: 0,
        pid: a.pid.filter(|_| a.pid == b.pid),
        tid: 0,
        comm: if a.comm == b.comm { a.comm } else { Comm::default() },
        prio,
        facts: a.facts.clone().filter(|_| policy(a) == policy(b)),
        cgroup: a.cgroup.clone().filter(|_| cgroup_id(a) == cgroup_id(b)),
        digest: 0,
        is_several: true,
    };
    several.renew_digest();
    // A digest has the cgroup only by way of the facts.
    if let (None, Some(id)) = (&several.facts, cgroup_id(&several)) {
        several.digest = hash((several.digest, id));
    }
    several.serial =
        SERIAL_OF_SEVERAL | hash((several.pid, several.digest, cgroup_id(&several))) >> 2;
    several
}
