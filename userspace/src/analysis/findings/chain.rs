//! Follows a delay to its root. A queue leads to the request that had the thread, a lock to what its holder was doing,
//! and a call to the request that it caused, for as long as the next step explains most of the one before.

use std::sync::Arc;

use super::parts;
use crate::analysis::explain::frames::{library_callee, telling_frame};
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait, StackFrame};
use crate::analysis::memory_cost::MemoryCost;
use crate::events::{ResourceKind, port_of};
use crate::timeline::{
    Activity, CallGroup, CauseName, Doing, MemoryLimit, Parking, Request, Resource, Segment,
    Server, Thread, Transaction,
};

/// A step is taken only if what it leads to lasted for the time before it divided by this number.
const STEP_SHARE_DIVISOR: u64 = 3;

/// The way from a victim to the cause of its delay.
#[derive(Clone)]
pub struct Chain {
    /// The links begin at the victim. There are none if the victim is itself the actor.
    pub links: Vec<Link>,
    pub actor: Actor,
    pub root: Root,
    /// How long the root lasted, as far as it held the victim up.
    pub ns: u64,
}

/// A thread, or the requests that it was serving.
#[derive(Clone)]
pub struct Actor {
    pub thread: Arc<Thread>,
    /// This is `None` unless the actor is a request.
    pub server: Option<Server>,
    pub label: Arc<[u8]>,
    /// How many requests with the label the thread served one after the other.
    pub requests: u64,
}

/// How one thread or request waited for the next.
#[derive(Clone)]
pub enum Link {
    Queue,
    /// The thread worked on either the request or another one that it had read.
    Doubt,
    /// The request waited inside its program, and the actor began its work meanwhile.
    Unseen,
    Call,
    /// A thread was blocked on this resource, in this function.
    Block(Option<Resource>, Option<StackFrame>),
    /// A task was parked for this reason, in this function. Its runtime does not say for whom.
    Parked(Doing, Option<StackFrame>),
}

/// What the actor was doing.
#[derive(Clone)]
pub enum Root {
    Segments(Segments),
    Memory(Arc<MemoryLimit>, MemoryCost),
    IdleInTransaction(Arc<Transaction>),
    Calls {
        group: CallGroup,
        /// The server that answered, if the recording has it.
        callee: Option<Server>,
        are_repeated: bool,
        function: Option<StackFrame>,
    },
    /// The actor is a task of a runtime. Of a task other than the victim, only its state is known.
    Task(Doing, Option<StackFrame>),
    Unknown,
}

/// The actor's runs, waits for a CPU or blocks.
#[derive(Clone)]
pub struct Segments {
    /// One of the segments, which has the cause of the largest share of them.
    pub example: Segment,
    /// For a wait, whether other tasks than the example's had a good share of the CPU.
    pub has_other_culprits: bool,
    /// How many blocks there were, if there were several.
    pub blocks: Option<usize>,
    /// The application's function that the actor was in, or the task that had its CPU.
    pub function: Option<StackFrame>,
    /// The library's function that `function` had called for most of its running.
    pub callee: Option<StackFrame>,
    pub collector_ns: u64,
}

impl Actor {
    pub fn of_thread(thread: &Arc<Thread>) -> Self {
        Self { thread: thread.clone(), server: None, label: Arc::default(), requests: 0 }
    }

    fn serving(thread: &Arc<Thread>, request: &Request, requests: u64) -> Self {
        let (server, label) = (Some(request.server.clone()), request.label.clone());
        Self { thread: thread.clone(), server, label, requests }
    }

    pub fn of_delay(delay: &ExplainedDelay) -> Self {
        let request = delay.request.as_deref();
        request.map_or_else(
            || Self::of_thread(&delay.thread),
            |it| Self::serving(&delay.thread, it, 1),
        )
    }
}

impl Link {
    pub fn resource(&self) -> Option<&Resource> {
        if let Self::Block(resource, _) = self { resource.as_ref() } else { None }
    }
}

impl Root {
    pub fn segment(&self) -> Option<&Segment> {
        if let Self::Segments(segments) = self { Some(&segments.example) } else { None }
    }
}

impl Chain {
    /// Follows the delay from its time in the activity `first`, or else from what took longest.
    pub fn of(delay: &ExplainedDelay, first: Option<Activity>) -> Self {
        let unexplained = Self::unexplained(delay);
        let may_be_calls = first.is_none_or(|first| first == Activity::InCalls);
        let repeated =
            delay.request.as_deref().and_then(parts::repeated_calls).filter(|_| may_be_calls);
        match repeated {
            Some(group) => unexplained.ending_in_calls(group, true, &delay.parts, Some(delay)),
            None => unexplained.through(&delay.parts, first, delay, None),
        }
    }

    /// Returns the chain of calls that belong to no request. `delay` is the span of one of them.
    pub fn of_calls(delay: &ExplainedDelay, group: &CallGroup, are_repeated: bool) -> Self {
        Self::unexplained(delay).ending_in_calls(group, are_repeated, &delay.parts, None)
    }

    fn unexplained(delay: &ExplainedDelay) -> Self {
        let (actor, ns) = (Actor::of_delay(delay), delay.duration_ns());
        Self { links: Vec::new(), actor, root: Root::Unknown, ns }
    }

    /// Returns how many calls lie between the victim and the actor.
    pub fn calls(&self) -> usize {
        self.links.iter().filter(|link| matches!(link, Link::Call)).count()
    }

    /// Continues the chain through `parts`, which are the actor's time and belong to `delay`. `served` is the request that
    /// the actor was serving, unless that is the delay's own.
    fn through(
        self,
        parts: &[Part],
        first: Option<Activity>,
        delay: &ExplainedDelay,
        served: Option<&Request>,
    ) -> Self {
        let may_be_memory =
            first.is_none_or(|of| matches!(of, Activity::Reclaim | Activity::OnDisk));
        if let Some((limit, cost)) = parts::memory_limit(parts).filter(|_| may_be_memory) {
            return Self { ns: cost.total_ns(), root: Root::Memory(limit, cost), ..self };
        }
        let Some((part, ns)) = parts::largest(parts, first) else { return self };
        let here = Self { ns, ..self };
        match (&part.request_wait, &part.segment) {
            (Some(RequestWait::Queue(_)), _) => here
                .on_to_thread(Link::Queue, part, delay)
                .unwrap_or_else(|| here.linked(Link::Queue, Actor::of_thread(&part.owner))),
            (Some(RequestWait::Doubt), _) => {
                here.on_to_thread(Link::Doubt, part, delay).unwrap_or(here)
            }
            (Some(RequestWait::Calls(index, group)), _) => here
                .on_to_callee(group, delay.callee(*index))
                .unwrap_or_else(|| here.ending_in_calls(group, false, parts, Some(delay))),
            (Some(RequestWait::Parked(parking)), _) => here.through_parking(parking, part),
            (None, Some(_)) if part.is_block() => here.through_block(part, delay, served),
            (None, _) => here.ending_in(part, parts),
        }
    }

    fn through_block(self, part: &Part, delay: &ExplainedDelay, served: Option<&Request>) -> Self {
        let link = Link::Block(part.resource.clone(), function_of(part));
        let transaction = part.details().and_then(|details| details.transaction.as_ref());
        if let Some((holder, transaction)) = part.thread().zip(transaction) {
            let root = Root::IdleInTransaction(transaction.clone());
            return Self {
                root,
                ns: transaction.idle_ns,
                ..self.linked(link, Actor::of_thread(holder))
            };
        }
        let is_deadlocked = part.details().is_some_and(|details| !details.deadlock.is_empty());
        let awaited = served.and_then(|request| {
            let group = request.calls().iter().max_by_key(|group| group.waited_ns)?;
            (group.waited_ns > request.duration_ns() / STEP_SHARE_DIVISOR).then_some(group)
        });
        let kind = part.resource.as_ref().filter(|of| of.known_wait().is_none()).map(|of| of.kind);
        let is_on_socket = matches!(kind, Some(ResourceKind::Socket | ResourceKind::Poll));
        let next = match (kind, awaited) {
            // The kernel's threads only pass on the end of a disk's work.
            (Some(ResourceKind::Disk | ResourceKind::PageFault | ResourceKind::Reclaim), _) => None,
            _ if is_deadlocked => None,
            // A request's own calls are parts of their own, so its other waits on sockets are no calls.
            _ if !is_on_socket || self.actor.server.is_some() && awaited.is_none() => {
                self.on_to_thread(link, part, delay)
            }
            _ if part.served.is_some() => self.on_to_thread(Link::Call, part, delay),
            (_, Some(group)) => {
                Some(self.clone().ending_in_calls(group, false, std::slice::from_ref(part), None))
            }
            (_, None) => self.on_to_thread(link, part, delay),
        };
        next.unwrap_or_else(|| self.ending_in(part, &[]))
    }

    /// A runtime does not say who holds a lock, so the chain leads to the requests that were there for most of the wait
    /// and were not waiting for the same thing.
    fn through_parking(self, parking: &Parking, part: &Part) -> Self {
        let (doing, function) = (parking.doing(), function_of(part));
        match parking.main_others().filter(|_| parking.kind.waits_for_other_tasks()) {
            Some((others, ns)) => {
                let (label, requests) = (others.label.clone(), others.count.into());
                let actor = Actor { label, requests, ..self.actor.clone() };
                let root = Root::Task(others.doing.clone(), None);
                Self { root, ns, ..self.linked(Link::Parked(doing, function), actor) }
            }
            None => Self { root: Root::Task(doing, function), ..self },
        }
    }

    /// Continues with the thread that the part waited for, unless that thread's time does not explain the part.
    fn on_to_thread(&self, link: Link, part: &Part, delay: &ExplainedDelay) -> Option<Self> {
        let thread = part.followed_thread()?;
        let served = part.served.as_ref().filter(|served| served.ns > part.ns / 2);
        let actor = served.map_or_else(
            || Actor::of_thread(thread),
            |served| Actor::serving(thread, &served.longest, served.count),
        );
        let (next, request) =
            (self.clone().linked(link, actor), served.map(|served| &served.longest));
        let chain = match request.and_then(parts::repeated_calls) {
            Some(group) => next.ending_in_calls(group, true, &part.parts, None),
            None => next.through(&part.parts, None, delay, request),
        };
        let is_explained = chain.ns > part.ns / STEP_SHARE_DIVISOR || request.is_some();
        (is_explained && !matches!(chain.root, Root::Unknown)).then_some(chain)
    }

    /// Continues with the request that the longest call caused, unless most of the call's time was spent elsewhere.
    fn on_to_callee(&self, group: &CallGroup, callee: Option<&ExplainedDelay>) -> Option<Self> {
        let mut chain =
            Self::of(callee.filter(|it| it.duration_ns() > group.longest_ns() / 2)?, None);
        chain.links.splice(..0, self.links.iter().cloned().chain([Link::Call]));
        Some(chain)
    }

    fn linked(mut self, link: Link, actor: Actor) -> Self {
        self.links.push(link);
        Self { actor, ..self }
    }

    fn ending_in(self, part: &Part, parts: &[Part]) -> Self {
        let root = part.segment.clone().map_or(Root::Unknown, |example| {
            Root::Segments(Segments {
                example,
                has_other_culprits: matches!(
                    part.cause,
                    CauseName::Task | CauseName::Irq | CauseName::Softirq
                ) && parts::behind_same_culprit_ns(parts, part)
                    < self.ns / 3 * 2,
                blocks: part.several_blocks().filter(|_| !part.is_retried),
                function: function_of(part),
                callee: library_callee(&part.stack, part.common_frame)
                    .filter(|_| !part.is_block())
                    .cloned(),
                collector_ns: part.collector_ns,
            })
        });
        Self { root, ..self }
    }

    /// Ends the chain in the calls of `group`. The stacks of `parts` show where the calls were made.
    fn ending_in_calls(
        self,
        group: &CallGroup,
        are_repeated: bool,
        parts: &[Part],
        caller: Option<&ExplainedDelay>,
    ) -> Self {
        let callees = caller.into_iter().flat_map(|caller| &caller.callees);
        let mut servers = callees.filter_map(|(_, callee)| Some(&callee.request.as_ref()?.server));
        let port = port_of(&group.peer);
        let is_peer = |server: &&Server| {
            server.address == group.peer || port.is_some() && port_of(&server.address) == port
        };
        let is_in_call =
            |part: &&Part| part.is_block() || are_repeated && part.cause == CauseName::Running;
        let root = Root::Calls {
            group: group.clone(),
            callee: servers.find(is_peer).cloned(),
            are_repeated,
            function: parts
                .iter()
                .filter(is_in_call)
                .find_map(function_of)
                .filter(StackFrame::is_programs),
        };
        Self { root, ns: if are_repeated { group.total_ns } else { self.ns }, ..self }
    }
}

fn function_of(part: &Part) -> Option<StackFrame> {
    telling_frame(&part.stack, part.common_frame, !part.is_block()).cloned()
}
