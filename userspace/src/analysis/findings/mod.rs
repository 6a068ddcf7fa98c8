//! Findings: what is wrong, as data. `report`, `record`'s summary, the HTML page and incidents all present these same
//! values.

mod chain;
mod kind;
mod parts;

pub use chain::{Actor, Chain, Link, Root, Segments};
pub use kind::Kind;
pub use parts::{deadlock, memory_limit, repeated_calls};

use std::sync::Arc;

use super::critical_path::Step;
use super::explain::ExplainedDelay;
use super::overruns::Overruns;
use crate::programs::known::KnownWait;

/// One problem: its cause, who suffered from it, and what it cost them.
pub struct Finding {
    /// The chain of the victim that is nearest to the cause, which says most about what happened there.
    pub cause: Chain,
    /// The victims who are themselves the chain's actor, such as the requests that ran for long.
    pub own: Option<Victims>,
    /// The victims who waited for the actor, and the links that led from the costliest of them to the actor.
    pub others: Option<(Victims, Vec<Link>)>,
    pub kind: Kind,
    /// What the delays amount to, if their cost is not simply their sum. The chain then explains one example.
    pub effect: Option<Effect>,
}

pub enum Effect {
    Overruns(Overruns),
    /// A step of a command's critical path, and the length of that path.
    Serial(Box<Step>, u64),
}

/// Some requests, or some threads.
#[derive(Clone)]
pub struct Victims {
    pub example: Actor,
    /// How many requests or threads there are.
    pub count: u64,
    /// How often they were held up.
    pub times: u64,
    pub lost_ns: u64,
    /// Whether all of them have the example's label.
    pub share_label: bool,
    /// Whether the example's start or end was not seen, as when the recording ended first. It may then have cost more.
    pub is_lower_bound: bool,
}

impl Victims {
    pub fn of_delay(delay: &ExplainedDelay) -> Self {
        let is_lower_bound = delay.cut.is_some() || delay.began_earlier;
        let (example, lost_ns) = (Actor::of_delay(delay), delay.duration_ns());
        Self { example, count: 1, times: 1, lost_ns, share_label: true, is_lower_bound }
    }

    pub fn are_requests(&self) -> bool {
        self.example.server.is_some()
    }
}

impl Finding {
    /// Returns the finding for a single wait, stall, idle block, span or request.
    pub fn of_delay(delay: &ExplainedDelay) -> Self {
        Self::of_chain(Chain::of(delay, None), Victims::of_delay(delay))
    }

    fn of_chain(cause: Chain, victims: Victims) -> Self {
        let (kind, effect) = (Kind::of(&cause), None);
        match cause.links.is_empty() {
            true => Self { own: Some(victims), others: None, kind, cause, effect },
            false => Self {
                own: None,
                others: Some((victims, cause.links.clone())),
                kind,
                cause,
                effect,
            },
        }
    }

    /// Returns the finding for an effect, of which `example` shows the cause.
    pub fn of_effect(effect: Effect, example: &ExplainedDelay) -> Self {
        let (kind, lost_ns, activity) = match &effect {
            Effect::Overruns(overruns) => (Kind::Overrun, overruns.lost_ns, None),
            Effect::Serial(step, _) => (Kind::Serial, step.lost_ns, Some(step.main_activity())),
        };
        let victims = Victims { lost_ns, ..Victims::of_delay(example) };
        Self { kind, effect: Some(effect), ..Self::of_chain(Chain::of(example, activity), victims) }
    }

    fn victims_mut(&mut self) -> impl Iterator<Item = &mut Victims> {
        self.own.iter_mut().chain(self.others.iter_mut().map(|(victims, _)| victims))
    }

    pub fn victims(&self) -> impl Iterator<Item = &Victims> {
        self.own.iter().chain(self.others.iter().map(|(victims, _)| victims))
    }

    pub fn lost_ns(&self) -> u64 {
        self.victims().map(|victims| victims.lost_ns).fold(0, u64::saturating_add)
    }

    /// Returns the known lock that the victims waited for, if they waited for one.
    pub fn known_wait(&self) -> Option<&'static KnownWait> {
        let mut links = self.others.iter().flat_map(|(_, links)| links);
        let of_link = links.find_map(|link| link.resource()?.known_wait());
        of_link.or_else(|| self.cause.root.segment()?.details()?.known_wait)
    }

    /// Removes the labels of requests and calls, for a log.
    pub fn without_labels(mut self) -> Self {
        self.victims_mut().for_each(|victims| victims.example.label = Arc::default());
        self.cause.actor.label = Arc::default();
        match &mut self.cause.root {
            Root::Calls { group, .. } => group.label = Arc::default(),
            Root::IdleInTransaction(transaction) => Arc::make_mut(transaction).statements.clear(),
            _ => {}
        }
        self
    }
}
