//! Counts the requests and the calls that depend on each thread, and decides whether a block holds one of them up.
//!
//! A *pause* is a block in which a thread may wait for work: a poll, a read, an accept or a condition variable.
//!
//! | The thread | Its block is a stall |
//! |---|---|
//! | Is in a marked request | Always |
//! | Has read a request and not answered it | Unless it is a pause of a thread whose requests others answer |
//! | Has unread requests that no other thread takes | If it is no pause, or they were there for half of it |
//! | Has made a call and read no reply | If it is on a socket or in a poll |
//! | Is woken by a server whose request arrived just before the block | If it is on a socket or in a poll |
//!
//! The poll of an event loop that has had several requests at once waits for anything, and so holds nothing up.

use std::ops::Range;

use crate::events::{BlockClass, Purpose, ResourceKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Queued,
    Serving,
    Calling,
}

/// How sure it is that a message will get a reply. Without one, its reader and its writer go back to their sockets with
/// nothing waiting for them, so only a sure message makes a stall of a wait for a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Sure,
    /// The message seemed sure of a reply, but has gone on after a pause, as a stream does.
    AfterMoreParts,
    Unproven,
    /// The message was unproven, and has gone on after a pause.
    None,
}

#[derive(Clone, Copy, Default)]
struct Count {
    all: u32,
    sure: u32,
}

/// What depends on one thread.
#[derive(Clone, Default)]
pub struct Demand {
    pub is_in_marked_request: bool,
    /// The thread's open turns, indexed by role.
    counts: [Count; 3],
    queued_since_ns: u64,
    /// When the last request that the thread read had arrived.
    request_ns: u64,
    pub has_served: bool,
    /// Whether the thread has made a call since it last answered a request.
    has_called: bool,
    /// Whether the thread has had several requests at once.
    interleaves: bool,
    /// Whether another thread has gone on with a request that this one read.
    hands_over: bool,
    /// Whether another thread has read a request that was expected to go to this one.
    shares_queue: bool,
}

impl Demand {
    /// Returns when the thread's latest request arrived, if the thread has a request to answer.
    #[inline(always)]
    pub fn serving_since_ns(&self) -> Option<u64> {
        (self.counts[Role::Serving as usize].all > 0).then_some(self.request_ns)
    }

    /// Returns whether a `wait` of `class` holds up a request or a call. The thread had been active since `active_ns`.
    /// `peers_request_ns` is when the request arrived that the thread's waker is serving.
    #[inline(always)]
    pub fn is_held_up_by(
        &self,
        class: BlockClass,
        wait: &Range<u64>,
        active_ns: u64,
        peers_request_ns: Option<u64>,
    ) -> bool {
        let has_turns = self.counts.iter().any(|count| count.all > 0);
        self.is_in_marked_request
            || ((has_turns || peers_request_ns.is_some())
                && self.is_turn_held_up(class, wait, active_ns, peers_request_ns))
    }

    fn is_turn_held_up(
        &self,
        class: BlockClass,
        wait: &Range<u64>,
        active_ns: u64,
        peers_request_ns: Option<u64>,
    ) -> bool {
        let (is_poll, is_socket) =
            (class.kind() == Some(ResourceKind::Poll), class.kind() == Some(ResourceKind::Socket));
        if (is_poll && self.interleaves) || (is_socket && class.purpose() == Purpose::Idle) {
            return false;
        }
        let (is_pause, awaits_socket) = (class.may_be_for_work(), is_poll || is_socket);
        let [queued, serving, calling] = self.counts;
        let has = |count: Count| if awaits_socket { count.sure > 0 } else { count.all > 0 };
        let is_serving = has(serving) && !(is_pause && self.hands_over);
        let has_queue = has(queued)
            && !self.shares_queue
            && (!is_pause || self.queued_since_ns <= wait.start.midpoint(wait.end));
        let is_reply_likely = peers_request_ns.is_some() || (is_socket && !self.has_served);
        let is_calling =
            self.has_called && (calling.sure > 0 || (calling.all > 0 && is_reply_likely));
        let is_served = !self.has_served
            && peers_request_ns.is_some_and(|ns| (active_ns..=wait.start).contains(&ns));
        is_serving || has_queue || (awaits_socket && (is_calling || is_served))
    }

    /// Gives the thread a turn that began at `start_ns`.
    pub fn add(&mut self, role: Role, reply: Reply, start_ns: u64) {
        let has_others = self.counts[role as usize].all > 0;
        match role {
            Role::Queued if has_others => {}
            Role::Queued => self.queued_since_ns = start_ns,
            Role::Serving => {
                self.interleaves |= has_others;
                (self.request_ns, self.has_served) = (start_ns, true);
            }
            Role::Calling => self.has_called = true,
        }
        self.count(role, reply, 1);
    }

    /// Takes a turn from the thread. `is_taken` says that another thread goes on with it.
    pub fn remove(&mut self, role: Role, reply: Reply, is_taken: bool) {
        self.count(role, reply, -1);
        self.shares_queue |= is_taken && role == Role::Queued;
        self.hands_over |= is_taken && role == Role::Serving;
    }

    /// Notes that the thread has answered a request, after which it does not wait for its earlier calls.
    pub fn note_answer(&mut self) {
        self.has_called = false;
    }

    fn count(&mut self, role: Role, reply: Reply, change: i32) {
        let Count { all, sure } = &mut self.counts[role as usize];
        *all = all.saturating_add_signed(if reply == Reply::None { 0 } else { change });
        *sure = sure.saturating_add_signed(if reply == Reply::Sure { change } else { 0 });
    }
}
