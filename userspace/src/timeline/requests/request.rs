//! Defines a request, and the stretches of threads' time that were spent on the request.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::socket_details::{CallGroup, Server, SocketDetails};
use crate::events::{Ending, RequestId};
use crate::timeline::thread::Thread;

#[derive(Clone)]
pub struct Request {
    pub id: RequestId,
    /// The request that caused this one.
    pub parent_id: Option<RequestId>,
    /// The span ends at the present if the request goes on.
    pub span: Range<u64>,
    /// The label is empty if the request has none.
    pub label: Arc<[u8]>,
    pub server: Server,
    /// The time in which the request was ready and waited for a thread. A marked request's queueing comes before its
    /// span, and is known only if the recording has sockets too.
    pub queued_ns: u64,
    /// This is `None` for a marked request.
    pub socket: Option<Box<SocketDetails>>,
    pub ending: Ending,
    /// Whether scheduler events were lost during the request.
    pub overlaps_loss: bool,
    /// The activations are in order of time, and do not overlap. There is at least one, and a marked request has
    /// exactly one. The first of a request that was never read is empty, and has the thread that was expected to read it.
    pub activations: SmallVec<[Activation; 1]>,
}

/// A stretch of one thread's time that was spent on one request.
#[derive(Clone)]
pub struct Activation {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    /// The CPU on which the activation began.
    pub cpu: u32,
}

/// An activation as its thread sees it.
#[derive(Clone)]
pub struct RequestSpan {
    pub id: RequestId,
    pub label: Arc<[u8]>,
    /// The span ends at `u64::MAX` while the thread still works on the request.
    pub span: Range<u64>,
}

impl Request {
    #[inline]
    pub fn duration_ns(&self) -> u64 {
        self.span.end - self.span.start
    }

    pub fn calls(&self) -> &[CallGroup] {
        self.socket.as_ref().map_or(&[], |socket| &socket.calls)
    }

    /// Adds an activation to the list, as part of the last one if it continues that.
    pub(super) fn list_activation(&mut self, activation: Activation, limit: usize) {
        match self.activations.last_mut() {
            Some(last)
                if last.span.end == activation.span.start
                    && last.thread.serial == activation.thread.serial =>
            {
                last.span.end = activation.span.end
            }
            _ => {
                self.activations.truncate(limit - 1);
                self.activations.push(activation);
            }
        }
    }

    pub fn was_served_by(&self, thread: &Thread) -> bool {
        self.activations.iter().any(|activation| activation.thread.serial == thread.serial)
    }

    /// Returns the thread on which the request began. Reports name the request after that thread.
    pub fn first_thread(&self) -> &Arc<Thread> {
        &self.activations[0].thread
    }
}
