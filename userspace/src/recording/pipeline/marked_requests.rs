//! Pairs the hits of `--request`'s probes, so that the stream has one start and one end for each request.
//!
//! A start from deeper in the stack than the open request is recursion. A start from the same depth or higher shows
//! that the thread has left the open request without passing its end.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, RequestEnd, RequestStart};
use crate::events::{Ending, HitKind, NO_REQUEST, RequestHit, RequestId, next_request_id};

/// A marked request that has not ended.
struct Open {
    id: RequestId,
    pid: u32,
    start_ns: u64,
    /// The stack pointer at the request's own start, followed by those of the nested starts that may not have ended.
    starts: Vec<u64>,
    /// Whether the last hit was on a jump back to the function's entry.
    is_jumping_back: bool,
    /// Whether the request's own call has jumped to code that returns to a probe.
    has_jumped_away: bool,
}

#[derive(Default)]
pub struct RequestMatcher {
    /// The open request of each thread, keyed by tid because hits are paired within one stack. Later stages know a
    /// request only by its id.
    open: BTreeMap<u32, Open>,
    last_id: RequestId,
    /// The time until which hits may be missing because a ring lost records.
    lossy_until_ns: u64,
}

impl RequestMatcher {
    pub fn push(&mut self, hit: RequestHit, time_ns: u64, mut emit: impl FnMut(Fact)) {
        let RequestHit { task: TaskId { pid, tid }, kind, stack_pointer, label } = hit;
        if let Some(Open { starts, is_jumping_back, has_jumped_away, .. }) = self.open.get_mut(&tid)
        {
            let has_jumped_back = std::mem::replace(is_jumping_back, kind == HitKind::JumpBack);
            let ending = match (kind, stack_pointer.cmp(&starts[0])) {
                (HitKind::Active | HitKind::JumpBack, _) => return,
                (HitKind::JumpFollowed, place) => return *has_jumped_away |= place.is_eq(),
                (
                    HitKind::Return
                    | HitKind::Resumed
                    | HitKind::JumpAway
                    | HitKind::Left
                    | HitKind::Error,
                    Ordering::Less,
                ) => return,
                (HitKind::Entry, Ordering::Equal) if has_jumped_back => return,
                (HitKind::Entry | HitKind::Start, Ordering::Less) => {
                    starts.truncate(starts.partition_point(|&outer| outer > stack_pointer));
                    return starts.push(stack_pointer);
                }
                (HitKind::JumpAway, Ordering::Equal) => Ending::Jumped,
                (HitKind::Return, Ordering::Equal) => Ending::Finished,
                (HitKind::Resumed, Ordering::Equal) if *has_jumped_away => Ending::Finished,
                (
                    HitKind::Entry
                    | HitKind::Return
                    | HitKind::Resumed
                    | HitKind::JumpAway
                    | HitKind::Left
                    | HitKind::Start,
                    _,
                ) => Ending::Abandoned,
                // An end belongs to the start that lies nearest to it in the stack. If that is the request's own start
                // while a nested start is still open, the end may really be the nested one's, so the request counts as
                // abandoned.
                (HitKind::End, _) => {
                    let distance = |&place: &usize| starts[place].abs_diff(stack_pointer);
                    match (0..starts.len()).min_by_key(distance) {
                        Some(nested @ 1..) => return starts.truncate(nested),
                        _ if starts.len() > 1 => Ending::Abandoned,
                        _ => Ending::Finished,
                    }
                }
                (HitKind::Error, _) => Ending::Error,
            };
            self.end(tid, ending, time_ns).into_iter().for_each(&mut emit);
        }
        if kind.is_start() {
            let (starts, id) = (vec![stack_pointer], next_request_id(self.last_id));
            self.last_id = id;
            self.open.insert(
                tid,
                Open {
                    id,
                    pid,
                    start_ns: time_ns,
                    starts,
                    is_jumping_back: false,
                    has_jumped_away: false,
                },
            );
            let start = RequestStart { id, parent_id: NO_REQUEST, pid, tid, elapsed_ns: 0, label };
            emit(Fact::RequestStart(start));
            if time_ns <= self.lossy_until_ns {
                self.end(tid, Ending::Lost, time_ns).into_iter().for_each(emit);
            }
        }
    }

    /// Ends the thread's open request and returns the fact that says so. Returns `None` if the thread is in no request.
    pub fn end(&mut self, tid: u32, ending: Ending, time_ns: u64) -> Option<Fact> {
        let Open { id, pid, start_ns, .. } = self.open.remove(&tid)?;
        Some(Fact::RequestEnd(RequestEnd {
            id,
            pid,
            tid,
            duration_ns: time_ns.saturating_sub(start_ns),
            ending,
        }))
    }

    /// Ends every open request as lost, because hits are lost from `time_ns` until `until_ns`. Any thread's end and its
    /// next start may be among those hits.
    pub fn lose_until(&mut self, time_ns: u64, until_ns: u64, emit: impl FnMut(Fact)) {
        self.lossy_until_ns = self.lossy_until_ns.max(until_ns);
        let tids: Vec<_> = self.open.keys().copied().collect();
        tids.into_iter().filter_map(|tid| self.end(tid, Ending::Lost, time_ns)).for_each(emit);
    }
}

#[cfg(test)]
mod tests {
    use HitKind::{
        Active, End, Entry, Error, JumpAway, JumpBack, JumpFollowed, Resumed, Return, Start,
    };

    use super::*;

    /// Feeds the hits at the times 1, 2 and so on. Returns each request's start time, end time and ending.
    fn requests(matcher: &mut RequestMatcher, hits: &[(HitKind, u64)]) -> Vec<(u64, u64, Ending)> {
        let mut ended = Vec::new();
        for (time_ns, &(kind, stack_pointer)) in (1..).zip(hits) {
            let hit = RequestHit {
                task: TaskId::main_thread(7),
                kind,
                stack_pointer,
                label: Default::default(),
            };
            matcher.push(hit, time_ns, |fact| {
                if let Fact::RequestEnd(end) = fact {
                    ended.push((time_ns - end.duration_ns, time_ns, end.ending));
                }
            });
        }
        ended
    }

    #[test]
    fn recursion_is_one_request_and_one_that_was_left_is_not_joined_to_the_next() {
        let of = |hits: &[_]| requests(&mut RequestMatcher::default(), hits);
        let (finished, abandoned) = (Ending::Finished, Ending::Abandoned);
        assert_eq!(
            of(&[(Return, 90), (Entry, 90), (Entry, 50), (Entry, 20), (Return, 50), (Return, 90)]),
            [(2, 6, finished)]
        );
        assert_eq!(
            of(&[(Entry, 90), (Entry, 50), (Entry, 90), (Return, 90)]),
            [(1, 3, abandoned), (3, 4, finished)]
        );
        assert_eq!(of(&[(Entry, 50), (Return, 90), (Return, 50)]), [(1, 2, abandoned)]);
        assert_eq!(
            of(&[(Entry, 90), (JumpBack, 90), (Entry, 90), (JumpAway, 50), (JumpAway, 90)]),
            [(1, 5, Ending::Jumped)]
        );
        // The second call throws. Its caller catches the exception and goes on where the call would have returned.
        assert_eq!(
            of(&[(Entry, 90), (JumpFollowed, 90), (Resumed, 90), (Entry, 90), (Resumed, 90)]),
            [(1, 3, finished), (4, 5, abandoned)]
        );
        // The end lies a frame deeper than the start, and the innermost start has no end.
        assert_eq!(
            of(&[(Start, 90), (Start, 60), (Start, 30), (End, 55), (End, 85)]),
            [(1, 5, finished)]
        );
        assert_eq!(of(&[(Start, 90), (Start, 60), (End, 85), (End, 85)]), [(1, 3, abandoned)]);
        assert_eq!(
            of(&[(Start, 90), (Start, 90), (End, 99)]),
            [(1, 2, abandoned), (2, 3, finished)]
        );
        assert_eq!(
            of(&[(Active, 9), (Error, 5), (End, 5), (Active, 9), (Error, 9), (End, 5)]),
            [(1, 3, finished), (4, 5, Ending::Error)]
        );
    }

    #[test]
    fn no_request_spans_a_loss() {
        let (mut matcher, mut lost) = (RequestMatcher::default(), 0);
        requests(&mut matcher, &[(Entry, 90)]);
        matcher.lose_until(1, 2, |_| lost += 1);
        let hits = [(Return, 90), (Entry, 90), (Return, 90), (Entry, 90), (Return, 90)];
        assert_eq!(
            (lost, requests(&mut matcher, &hits)),
            (1, vec![(2, 2, Ending::Lost), (4, 5, Ending::Finished)])
        );
    }
}
