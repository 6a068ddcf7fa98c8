//! Tracks the requests that are open at the current point of the stream, so that a file which begins there can be told
//! about them.

use rustc_hash::FxHashMap;

use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, RequestActivation, RequestStart};
use crate::events::{NO_REQUEST, RequestId};

#[derive(Clone)]
struct Open {
    start_ns: u64,
    /// The request's start, with the pid and tid replaced by those of the thread that worked on the request last.
    start: RequestStart,
}

#[derive(Clone, Default)]
pub struct OpenRequests {
    by_id: FxHashMap<RequestId, Open>,
    /// The request that each thread last took up, keyed by tid. That request may since have ended or moved to another
    /// thread.
    taken_up: FxHashMap<u32, RequestId>,
}

impl OpenRequests {
    pub fn begin(&mut self, start: &RequestStart, time_ns: u64) {
        let start_ns = time_ns.saturating_sub(start.elapsed_ns);
        self.by_id.insert(start.id, Open { start_ns, start: start.clone() });
        self.taken_up.insert(start.tid, start.id);
    }

    pub fn activate(&mut self, &RequestActivation { pid, tid, id }: &RequestActivation) {
        self.taken_up.insert(tid, id);
        if let Some(Open { start, .. }) = self.by_id.get_mut(&id) {
            (start.pid, start.tid) = (pid, tid);
        }
    }

    pub fn end(&mut self, id: RequestId) {
        self.by_id.remove(&id);
    }

    pub fn forget_thread(&mut self, task: TaskId) {
        self.taken_up.remove(&task.tid);
    }

    /// Returns the facts that tell a file which begins at `time_ns` about each open request and the thread that works
    /// on it.
    pub fn repeated(&self, time_ns: u64) -> Vec<Fact> {
        let is_active = |start: &RequestStart| self.taken_up.get(&start.tid) == Some(&start.id);
        let mut all = Vec::from_iter(self.by_id.values());
        // A start also makes its request the thread's active one, so the requests that really are active must come
        // last.
        all.sort_by_key(|open| (is_active(&open.start), open.start_ns, open.start.id));
        let mut facts = Vec::new();
        for Open { start_ns, start } in all {
            let elapsed_ns = time_ns.saturating_sub(*start_ns);
            facts.push(Fact::RequestStart(RequestStart { elapsed_ns, ..start.clone() }));
            if !is_active(start) {
                let (pid, tid) = (start.pid, start.tid);
                facts.push(Fact::Activation(RequestActivation { pid, tid, id: NO_REQUEST }));
            }
        }
        facts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_file_learns_which_thread_has_each_request_now() {
        let mut open = OpenRequests::default();
        for id in 1..=4 {
            let label = Default::default();
            let start =
                RequestStart { id, parent_id: NO_REQUEST, pid: 7, tid: 7, elapsed_ns: 0, label };
            open.begin(&start, id.into());
        }
        open.end(4);
        open.activate(&RequestActivation { pid: 7, tid: 7, id: 1 });
        open.activate(&RequestActivation { pid: 7, tid: 8, id: 2 });
        let repeated = open.repeated(10).into_iter().map(|fact| match fact {
            Fact::RequestStart(start) => (start.tid, start.id, start.elapsed_ns),
            Fact::Activation(activation) => (activation.tid, activation.id, 0),
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(repeated), [(7, 3, 7), (7, NO_REQUEST, 0), (7, 1, 9), (8, 2, 8)]);
    }
}
