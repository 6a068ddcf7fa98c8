//! Finds the policy, weight or nice value that decides between two threads that want the same CPU.
//!
//! The kernel compares weights only among sibling cgroups. For threads in two different cgroups, the weights that count
//! are therefore those of the two folders where the cgroups' paths part, such as two pods or two classes of pods.

use crate::events::FIRST_FAIR_PRIO;
use crate::events::perfweave_events::{CgroupFacts, SCHED_IDLE};
use crate::timeline::{Thread, describe};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The thread has a real-time policy, which is given with its priority, or the IDLE policy.
    Policy(String),
    Weight(u32),
    Nice(i16),
    Unknown,
}

impl Standing {
    pub fn of(thread: &Thread, rival: &Thread) -> Self {
        let weight_apart = |own: &CgroupFacts, other: &CgroupFacts| {
            let shared = own.folders().zip(other.folders()).take_while(|(a, b)| a == b).count();
            own.folders().nth(shared).map_or(Some(0), |_| own.weights.get(shared).copied())
        };
        let weight = match (&thread.cgroup, &rival.cgroup) {
            _ if thread.prio < FIRST_FAIR_PRIO => Some(0),
            (Some(own), Some(other)) => weight_apart(own, other),
            (None, None) => Some(0),
            _ => None,
        };
        let is_idle_policy = thread.facts.as_ref().is_some_and(|facts| facts.policy == SCHED_IDLE);
        match (weight, describe::rank(thread)) {
            (None, _) => Self::Unknown,
            (Some(weight @ 1..), _) => Self::Weight(weight),
            (_, Some(rank)) if thread.prio < FIRST_FAIR_PRIO || is_idle_policy => {
                Self::Policy(rank)
            }
            _ => Self::Nice(describe::priority(thread)),
        }
    }

    pub fn weight(&self) -> Option<u32> {
        if let Self::Weight(weight) = self { Some(*weight) } else { None }
    }

    fn in_words(&self) -> Option<String> {
        match self {
            Self::Policy(rank) => Some(rank.clone()),
            Self::Weight(weight) => Some(format!("weight {weight}")),
            Self::Nice(nice) => Some(format!("nice {nice}")),
            Self::Unknown => None,
        }
    }
}

/// Compares the two threads in words, as in `weight 400 against 10`. Returns `None` if they have the same nice value
/// and no weights, or if too little is known.
pub fn comparison(culprit: &Thread, victim: &Thread) -> Option<String> {
    match (Standing::of(culprit, victim), Standing::of(victim, culprit)) {
        (Standing::Weight(a), Standing::Weight(b)) => Some(format!("weight {a} against {b}")),
        (Standing::Nice(a), Standing::Nice(b)) => (a != b).then(|| format!("nice {a} against {b}")),
        (Standing::Policy(rank), Standing::Unknown) => Some(rank),
        (a, b) => Some(format!("{} against {}", a.in_words()?, b.in_words()?)),
    }
}
