//! Defines what a request on a socket has beyond a marked one: its server, its calls, and the time in which no thread
//! worked on it.

use std::ops::Range;
use std::sync::Arc;

use super::parking::Parking;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Address, Ending, RequestId};
use crate::timeline::thread::Thread;

/// A request keeps this many groups of calls apart. Further calls lose their labels, and past twice as many groups
/// their peers too.
const CALL_GROUPS_LIMIT: usize = 64;

/// The program that serves a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Server {
    /// The name of the process's main thread.
    pub process: Comm,
    /// The address that the request came to. It is empty for a marked request.
    pub address: Address,
}

#[derive(Clone, Default)]
pub struct SocketDetails {
    /// The same number as in the client's [`Call`].
    pub key: u64,
    pub request_bytes: u64,
    pub reply_bytes: u64,
    /// The waits are in order of time, and overlap neither each other nor the activations. The list may lack the last
    /// ones, which the sums still cover.
    pub waits: Vec<Wait>,
    pub calls: Vec<CallGroup>,
    /// The other request that held this one up for longest.
    pub behind: Option<Behind>,
    pub parkings: Vec<Parking>,
}

/// A stretch of a request's time in which no thread is known to have worked on the request.
#[derive(Clone)]
pub struct Wait {
    pub span: Range<u64>,
    pub reason: WaitReason,
}

#[derive(Clone)]
pub enum WaitReason {
    /// The request, or the reply to one of its calls, was ready, and this thread had yet to take it up.
    Queue(Arc<Thread>),
    /// The request awaited the reply to a call in the group that has this index.
    Call(usize),
    /// This thread was busy with either this request or another that it had read.
    Doubt(Arc<Thread>),
    /// The request's task was on no thread, as the [`Parking`] with this index describes.
    Parked(usize),
}

/// A request that had the thread for which another was queued.
#[derive(Clone)]
pub struct Behind {
    pub id: RequestId,
    pub label: Arc<[u8]>,
    /// For how long it had the thread, and how much of that the other request was queued for.
    pub held_ns: u64,
    pub ns: u64,
}

/// A request's calls that have one peer and one label.
#[derive(Clone)]
pub struct CallGroup {
    pub peer: Address,
    /// The label is empty if the calls have none.
    pub label: Arc<[u8]>,
    /// The count is zero for a group that has only the time of connecting.
    pub count: u64,
    /// The sum of the calls' durations. Calls can overlap each other and the request's own work.
    pub total_ns: u64,
    /// The request's time in which it did nothing but await these calls.
    pub waited_ns: u64,
    /// The key and the span of the longest call.
    pub longest: (u64, Range<u64>),
}

/// A request that a thread sends.
#[derive(Clone)]
pub struct Call {
    pub id: RequestId,
    /// The request that made the call, if that is known.
    pub parent_id: Option<RequestId>,
    pub thread: Arc<Thread>,
    /// Whether the thread's process had served a request before the call.
    pub is_by_server: bool,
    pub peer: Address,
    pub label: Arc<[u8]>,
    /// The span runs from the call's first write to the last read of its reply.
    pub span: Range<u64>,
    pub key: u64,
    pub ending: Ending,
    pub request_bytes: u64,
    pub reply_bytes: u64,
}

impl SocketDetails {
    /// Returns the index of the group for calls like these, which is made if need be.
    pub fn call_group(&mut self, peer: &Address, label: &Arc<[u8]>) -> usize {
        let is_full = self.calls.len() >= CALL_GROUPS_LIMIT;
        let find = |label: &[u8]| {
            self.calls.iter().rposition(|group| group.peer == *peer && *group.label == *label)
        };
        if let Some(index) = find(label).or_else(|| find(b"").filter(|_| is_full)) {
            return index;
        }
        if self.calls.len() >= 2 * CALL_GROUPS_LIMIT {
            let last = self.calls.len() - 1;
            (self.calls[last].peer, self.calls[last].label) = Default::default();
            return last;
        }
        let label = if is_full { Arc::default() } else { label.clone() };
        self.calls.push(CallGroup {
            peer: peer.clone(),
            label,
            count: 0,
            total_ns: 0,
            waited_ns: 0,
            longest: (0, 0..0),
        });
        self.calls.len() - 1
    }

    /// Adds another request's group of calls, and returns the index of the group that has them now.
    pub fn add_calls(&mut self, more: &CallGroup) -> usize {
        let index = self.call_group(&more.peer, &more.label);
        let group = &mut self.calls[index];
        (group.count, group.waited_ns) =
            (group.count + more.count, group.waited_ns + more.waited_ns);
        group.extend(more.longest.0, more.longest.1.clone(), more.total_ns);
        index
    }

    pub fn call_ns(&self) -> u64 {
        self.calls.iter().map(|group| group.waited_ns).fold(0, u64::saturating_add)
    }

    pub fn note_behind(&mut self, behind: Option<Behind>) {
        if behind.as_ref().map(|of| of.ns) > self.behind.as_ref().map(|of| of.ns) {
            self.behind = behind;
        }
    }
}

impl CallGroup {
    pub fn longest_ns(&self) -> u64 {
        self.longest.1.end - self.longest.1.start
    }

    /// Notes that one of the group's calls has lasted for `span`, which is `more_ns` longer than was known.
    pub fn extend(&mut self, key: u64, span: Range<u64>, more_ns: u64) {
        self.total_ns = self.total_ns.saturating_add(more_ns);
        if span.end - span.start >= self.longest_ns() {
            self.longest = (key, span);
        }
    }
}
