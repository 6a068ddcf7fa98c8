//! Makes one finding of all the suspects whose chains end in the same root.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::suspect::Program;
use super::tallies::Tally;
use crate::analysis::explain::{ExplainedDelay, StackFrame};
use crate::analysis::findings::{
    Actor, Chain, Effect, Finding, Kind, Link, Root, Segments, Victims,
};
use crate::events::perf_data::side_band::Comm;
use crate::events::{Address, Limit, ResourceKind};
use crate::timeline::{Activity, Cause, Doing, Segment, Server, State};

/// A finding of the report, with the delay or the request that shows it best.
pub struct Ranked {
    pub finding: Finding,
    pub example: ExplainedDelay,
}

/// What two chains have in common if they have one cause.
#[derive(PartialEq)]
enum Identity {
    /// The lowest serial of the cycle's threads.
    Deadlock(Option<u64>),
    Memory(Option<Vec<u8>>),
    Limit(Limit, Option<u64>),
    /// The tasks or the interrupt that had the CPU, or neither if many took turns.
    Cpu(Option<Program>, Option<Comm>),
    Disk(Comm),
    Calls(Address, Arc<[u8]>),
    Transaction(Program),
    /// The actor did this in its own code. An actor without a label is known by its function.
    Own(Owner, Activity, Option<String>),
}

#[derive(PartialEq)]
enum Owner {
    Requests(Server, Arc<[u8]>),
    Threads(Program),
}

impl Owner {
    fn of(Actor { thread, server, label, .. }: &Actor) -> Self {
        let requests = server.clone().map(|server| Self::Requests(server, label.clone()));
        requests.unwrap_or_else(|| Self::Threads(Program::of(thread)))
    }
}

impl Identity {
    fn of(Chain { actor, root, .. }: &Chain) -> Self {
        let own = |activity, function: &Option<StackFrame>| {
            let function = function.as_ref().filter(|_| actor.label.is_empty());
            Self::Own(Owner::of(actor), activity, function.map(|at| at.frame.name.clone()))
        };
        match root {
            Root::Segments(of) if of.has_other_culprits && of.example.state == State::Waiting => {
                Self::Cpu(None, None)
            }
            Root::Segments(Segments { example, function, .. }) => {
                Self::of_shortage(example).unwrap_or_else(|| own(Activity::of(example), function))
            }
            Root::Memory(limit, _) => Self::Memory(limit.cgroup.clone()),
            Root::IdleInTransaction(_) => Self::Transaction(Program::of(&actor.thread)),
            Root::Calls { group, .. } => Self::Calls(group.peer.clone(), group.label.clone()),
            Root::Task(Doing::Parked(kind, _), function) => {
                own(Activity::of_parking(*kind), function)
            }
            Root::Task(..) | Root::Unknown => own(Activity::Unknown, &None),
        }
    }

    /// Returns the identity of a cause that does not depend on who suffers from it.
    fn of_shortage(segment: &Segment) -> Option<Self> {
        let cycle = segment.details().map_or(&[][..], |details| &details.deadlock);
        Some(match (&segment.cause, segment.state, &segment.resource) {
            _ if !cycle.is_empty() => Self::Deadlock(cycle.iter().map(|of| of.thread.serial).min()),
            (Cause::Throttled { limit, cgroup, .. }, ..) => {
                Self::Limit(*limit, cgroup.as_ref().map(|cgroup| cgroup.id))
            }
            (Cause::Task(holder), ..) => Self::Cpu(Some(Program::of(holder)), None),
            (Cause::Interrupt { name, .. }, ..) => Self::Cpu(None, Some(*name)),
            (Cause::Steal, ..) | (_, State::Waiting | State::Waking, _) => Self::Cpu(None, None),
            (.., Some(of)) if matches!(of.kind, ResourceKind::Disk | ResourceKind::PageFault) => {
                Self::Disk(of.name_and_disk().1)
            }
            _ => return None,
        })
    }
}

/// A suspect that has been followed to its root.
pub struct Explained {
    pub chain: Chain,
    pub example: ExplainedDelay,
    victims: Victims,
    threads: FxHashSet<u64>,
}

impl Explained {
    /// Keeps the first of a suspect's examples whose root is the commonest.
    pub fn new(examples: Vec<(Chain, ExplainedDelay)>, tally: Tally) -> Option<Self> {
        let identities = Vec::from_iter(examples.iter().map(|(chain, _)| Identity::of(chain)));
        let votes = |place: usize| identities.iter().filter(|of| **of == identities[place]).count();
        let chosen = (0..examples.len()).rev().max_by_key(|&place| votes(place))?;
        let (chain, example) = examples.into_iter().nth(chosen)?;
        let victims = Victims {
            count: if example.request.is_some() { tally.times } else { tally.threads.len() as u64 },
            times: tally.times,
            lost_ns: tally.lost_ns,
            share_label: !tally.has_several_labels,
            ..Victims::of_delay(&example)
        };
        Some(Self { chain, victims, threads: tally.threads, example })
    }

    /// Returns whether the chain stops at a task of which it knows only the label. The suspect of that task's own
    /// requests knows more.
    fn stops_short(&self) -> bool {
        matches!(self.chain.links.last(), Some(Link::Parked(..)))
    }

    /// Returns whether both roots are runs of one process in one function, of which only one is known to be for a request.
    fn may_be_same_run(&self, other: &Self) -> bool {
        let run = |Chain { actor, root, .. }: &Chain| match root {
            Root::Segments(of) if of.example.state == State::Running => {
                Some((actor.thread.pid, of.function.as_ref()?.frame.clone()))
            }
            _ => None,
        };
        self.chain.actor.server.is_some() != other.chain.actor.server.is_some()
            && run(&self.chain).is_some_and(|own| run(&other.chain) == Some(own))
    }

    fn has_cause_of(&self, other: &Self) -> bool {
        Identity::of(&self.chain) == Identity::of(&other.chain)
            || self.may_be_same_run(other)
            || self.stops_short() && Owner::of(&self.chain.actor) == Owner::of(&other.chain.actor)
    }

    /// Returns how far the victims are from the root. A caller loses the same time as the server that it waits for, and
    /// a server's thread the same time as its requests, so the losses of two layers must not be added up.
    fn layer(&self) -> (bool, usize) {
        (!self.victims.are_requests(), self.chain.calls())
    }
}

/// Returns the findings of the suspects and of the `effects`, with the costliest first.
pub fn findings(mut explained: Vec<Explained>, mut effects: Vec<Ranked>) -> Vec<Ranked> {
    explained.sort_by_key(|of| (of.stops_short(), Reverse(of.victims.lost_ns)));
    let mut groups: Vec<Vec<Explained>> = Vec::new();
    for one in explained {
        match groups.iter_mut().find(|group| one.has_cause_of(&group[0])) {
            Some(group) => group.push(one),
            None => groups.push(vec![one]),
        }
    }
    let mut all = Vec::from_iter(groups.into_iter().filter_map(merged));
    all.retain(|ranked| !effects.iter().any(|effect| is_told_by(&ranked.finding, effect)));
    effects.retain(|effect| !all.iter().any(|ranked| explains_step(&ranked.finding, effect)));
    all.extend(effects);
    all.sort_by_key(|ranked| Reverse(ranked.finding.lost_ns()));
    let is_aggressors = Vec::from_iter((0..all.len()).map(|place| is_aggressors(&all, place)));
    all.into_iter().zip(is_aggressors).filter(|(_, is)| !is).map(|(ranked, _)| ranked).collect()
}

/// Returns whether the finding is only about the delays that made a periodic thread overrun.
fn is_told_by(finding: &Finding, effect: &Ranked) -> bool {
    let is_that_thread =
        |of: &Victims| of.count == 1 && of.example.thread.serial == effect.example.thread.serial;
    effect.finding.kind == Kind::Overrun && finding.victims().all(is_that_thread)
}

/// Returns whether the finding says why a serial step took so long. That is then the better finding, since nothing shows that
/// the step could be split. A limit slows a program by more than the time in which it visibly holds the program.
fn explains_step(finding: &Finding, effect: &Ranked) -> bool {
    let Some(Effect::Serial(step, _)) = &effect.finding.effect else { return false };
    let least_ns = match finding.kind {
        Kind::Cpu => return false,
        Kind::Memory | Kind::Quota => step.serial_ns / 10,
        _ => step.serial_ns / 2,
    };
    let is_steps =
        |of: &Victims| Program::of(&of.example.thread) == Program::of(&effect.example.thread);
    finding.lost_ns() >= least_ns && finding.victims().any(is_steps)
}

fn merged(mut group: Vec<Explained>) -> Option<Ranked> {
    let cost_ns = |layer| {
        let within = group.iter().filter(|of| of.layer() == layer);
        within.map(|of| of.victims.lost_ns).fold(0, u64::saturating_add)
    };
    let layers = group.iter().map(Explained::layer);
    let most_ns = layers.clone().map(cost_ns).max()?;
    let layer = layers.filter(|&layer| cost_ns(layer) >= most_ns / 4).min()?;
    group.retain(|of| of.layer() == layer);
    group.sort_by_key(|of| Reverse(of.victims.lost_ns));

    let nearest = (0..group.len()).min_by_key(|&place| group[place].chain.links.len())?;
    let (own, others): (Vec<_>, Vec<_>) = group.iter().partition(|of| of.chain.links.is_empty());
    let finding = Finding {
        cause: group[nearest].chain.clone(),
        own: summed(&own),
        others: summed(&others).zip(others.first().map(|costliest| costliest.chain.links.clone())),
        kind: Kind::of(&group[0].chain),
        effect: None,
    };
    Some(Ranked { finding, example: group.swap_remove(0).example })
}

/// Sums the victims of suspects, the costliest of which comes first.
fn summed(all: &[&Explained]) -> Option<Victims> {
    let mut sum = all.first()?.victims.clone();
    for Explained { victims, .. } in &all[1..] {
        (sum.times, sum.lost_ns) =
            (sum.times + victims.times, sum.lost_ns.saturating_add(victims.lost_ns));
        sum.share_label &=
            victims.share_label && Owner::of(&victims.example) == Owner::of(&sum.example);
    }
    let threads = || FxHashSet::from_iter(all.iter().flat_map(|of| &of.threads)).len() as u64;
    Some(Victims { count: if sum.are_requests() { sum.times } else { threads() }, ..sum })
}

/// Returns whether the finding at `place` only says that the culprit of a more important finding had to wait for a CPU
/// in turn. The findings of requests and of overruns are more important, and otherwise the costlier.
fn is_aggressors(all: &[Ranked], place: usize) -> bool {
    let is_plain = |finding: &Finding| {
        finding.effect.is_none() && !finding.victims().any(Victims::are_requests)
    };
    let rank = |place: usize| (is_plain(&all[place].finding), place);
    let culprit = |other: usize| match &all[other].finding.cause.root.segment()?.cause {
        Cause::Task(holder) => Some(Program::of(holder)),
        _ => None,
    };
    let finding = &all[place].finding;
    let victim = Some(Program::of(&finding.cause.actor.thread));
    finding.kind == Kind::Cpu
        && is_plain(finding)
        && (0..all.len()).any(|other| rank(other) < rank(place) && culprit(other) == victim)
}
