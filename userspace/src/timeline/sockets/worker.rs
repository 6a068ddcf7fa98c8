//! What is remembered of a thread that uses sockets.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::events::RequestId;
use crate::timeline::requests::Behind;

/// The most stretches that are remembered of a thread's work for earlier requests.
const OCCUPATIONS_LIMIT: usize = 16;

/// How a thread last used a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastUse {
    /// It read a request, or the reply to one of a request's calls, and so has work to do for that request.
    Read,
    Called,
    Answered,
}

/// A stretch in which a thread used the sockets of only one request.
#[derive(Clone)]
struct Occupation {
    id: RequestId,
    label: Arc<[u8]>,
    span: Range<u64>,
}

#[derive(Clone, Default)]
pub struct Worker {
    pub serial: u64,
    /// The thread's time before this has been given to requests, or to none.
    pub since_ns: u64,
    pub last: Option<(RequestId, LastUse)>,
    /// Whether its last use was a read of bytes that are in no request, on which it may be working now.
    pub has_read_other: bool,
    /// The requests that the thread has read something for. Some may since have been answered or taken over.
    pub held: SmallVec<[RequestId; 2]>,
    /// The stand-in that collects the thread's calls while its request is not known.
    pub stand_in: Option<RequestId>,
    /// Whether the thread has had several requests at once, or has lost one to another thread.
    pub interleaves: bool,
    /// Whether the thread has read a request. A thread that has not is handed its requests by another.
    pub has_read: bool,
    /// How often the thread has gone from answering back to reading. An event loop does so once in each round.
    pub round: u32,
    pub has_answered: bool,
    /// The task of its runtime's that the thread was last seen to run, which is zero for none. It is `None` for a thread
    /// that runs no such tasks.
    pub task_id: Option<u64>,
    /// The request whose task the thread was last seen to run, unless the thread has paused since.
    pub last_owner: Option<RequestId>,
    /// The occupations that no later one is longer than, with the latest last. For any time until now, the first that
    /// reaches past it and the one after that include the longest.
    occupations: VecDeque<Occupation>,
}

impl Worker {
    /// Notes that the thread was busy with a request during `span`, or waited for that request's call.
    pub fn occupy(&mut self, id: RequestId, label: &Arc<[u8]>, mut span: Range<u64>) {
        if let Some(last) =
            self.occupations.pop_back_if(|last| last.id == id && last.span.end >= span.start)
        {
            span.start = last.span.start;
        }
        let length_ns = span.end - span.start;
        while self
            .occupations
            .pop_back_if(|last| last.span.end - last.span.start <= length_ns)
            .is_some()
        {}
        if self.occupations.len() >= OCCUPATIONS_LIMIT {
            self.occupations.pop_front();
        }
        self.occupations.push_back(Occupation { id, label: label.clone(), span });
    }

    /// Returns the occupation by a request other than `id` that has most of `span`, which ends about now, and how much.
    fn longest_in(&self, id: RequestId, span: &Range<u64>) -> Option<(&Occupation, u64)> {
        let overlap_ns = |of: &Occupation| {
            of.span.end.min(span.end).saturating_sub(of.span.start.max(span.start))
        };
        let recent = self.occupations.iter().rev().take_while(|of| of.span.end > span.start);
        recent
            .filter(|of| of.id != id)
            .map(|of| (of, overlap_ns(of)))
            .max_by_key(|&(_, ns)| ns)
            .filter(|&(_, ns)| ns > 0)
    }

    /// Returns the request other than `id` that had the thread for longest during `span`.
    pub fn blocker(&self, id: RequestId, span: &Range<u64>) -> Option<Behind> {
        let (of, ns) = self.longest_in(id, span)?;
        Some(Behind {
            id: of.id,
            label: of.label.clone(),
            held_ns: of.span.end - of.span.start,
            ns,
        })
    }

    /// Returns when in `span` that request took the thread, if it has had the thread for most of the time since.
    pub fn start_of_blocker(&self, id: RequestId, span: &Range<u64>) -> Option<u64> {
        let (of, ns) = self.longest_in(id, span)?;
        Some(of.span.start.max(span.start)).filter(|start_ns| ns >= (span.end - start_ns) / 2)
    }
}
