//! Explains the time in which a request on a socket was queued or awaited its calls, and finds the requests that those
//! calls caused.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::parts::{ExplainedDelay, Part, Reach, RequestWait, SpanList};
use crate::timeline::replay::{Focus, Survey};
use crate::timeline::{CauseName, Observer, Request, WaitReason};

/// The callees of a request are found for this many of its groups of calls, those that took longest.
const CALLEES_LIMIT: usize = 8;

/// Returns a part for each thread that the request was queued for or in doubt on, for each group of its calls, and for each reason that
/// its task was parked for.
pub fn parts_of(request: &Request) -> Vec<Part> {
    let Some(socket) = &request.socket else { return Vec::new() };
    let mut by_thread = BTreeMap::<_, (_, Vec<_>)>::new();
    for wait in &socket.waits {
        if let WaitReason::Queue(thread) | WaitReason::Doubt(thread) = &wait.reason {
            let is_queue = matches!(wait.reason, WaitReason::Queue(_));
            by_thread
                .entry((is_queue, thread.serial))
                .or_insert((thread, Vec::new()))
                .1
                .push(wait.span.clone());
        }
    }
    let of_thread = |((is_queue, _), (thread, spans)): (_, (_, Vec<_>))| {
        let spans = SpanList::new(spans.into_iter());
        let (cause, wait) = if is_queue {
            (CauseName::Queued, RequestWait::Queue(None))
        } else {
            (CauseName::Unknown, RequestWait::Doubt)
        };
        Part {
            request_wait: Some(wait),
            ..Part::without_segment(cause, spans.total_ns(), thread, spans)
        }
    };
    let mut parts = Vec::from_iter(by_thread.into_iter().map(of_thread));
    let listed_ns: u64 =
        parts.iter().filter(|part| part.cause == CauseName::Queued).map(|part| part.ns).sum();
    if let Some(longest) =
        parts.iter_mut().filter(|part| part.cause == CauseName::Queued).max_by_key(|part| part.ns)
    {
        longest.ns += request.queued_ns.saturating_sub(listed_ns);
        longest.request_wait = Some(RequestWait::Queue(socket.behind.clone()));
    }
    let awaited = socket.calls.iter().enumerate().filter(|(_, group)| group.waited_ns > 0);
    parts.extend(awaited.map(|(index, group)| Part {
        request_wait: Some(RequestWait::Calls(index, group.clone())),
        ..Part::without_segment(
            CauseName::Call,
            group.waited_ns,
            request.first_thread(),
            SpanList::one(&request.span),
        )
    }));
    parts.extend(socket.parkings.iter().enumerate().filter(|(_, parking)| parking.ns > 0).map(
        |(place, parking)| {
            let waits = socket
                .waits
                .iter()
                .filter(|wait| matches!(wait.reason, WaitReason::Parked(of) if of == place));
            let spans = SpanList::new(waits.map(|wait| wait.span.clone()));
            Part {
                request_wait: Some(RequestWait::Parked(parking.clone())),
                ..Part::without_segment(
                    CauseName::Parked,
                    parking.ns,
                    request.first_thread(),
                    spans,
                )
            }
        },
    ));
    parts
}

/// A call whose request is looked for.
struct Wanted {
    /// The index of the delay, and of the group of calls in it.
    place: (usize, usize),
    span: Range<u64>,
    found: Option<Request>,
}

/// The wanted calls, keyed by their keys.
struct CalleeSearch(FxHashMap<u64, Vec<Wanted>>);

impl Observer for CalleeSearch {
    fn request_ended(&mut self, request: &Request) {
        let key = request.socket.as_ref().map_or(0, |socket| socket.key);
        for wanted in self.0.get_mut(&key).into_iter().flatten() {
            // Keys of Unix sockets can come again after some seconds.
            if request.span.start.abs_diff(wanted.span.start)
                < (wanted.span.end - wanted.span.start).max(1_000_000_000)
            {
                wanted.found = Some(request.clone());
            }
        }
    }
}

/// Returns the requests that the longest calls of the delays caused, each with the index of its delay and of its group.
pub fn find_callees(
    survey: &Survey,
    delays: &[ExplainedDelay],
    reach: Reach,
) -> Result<Vec<((usize, usize), Request)>> {
    let (mut search, mut foci) = (CalleeSearch(FxHashMap::default()), Vec::new());
    for (place, request) in delays
        .iter()
        .enumerate()
        .filter_map(|(place, delay)| Some((place, delay.request.as_ref()?)))
    {
        let mut groups = Vec::from_iter(request.calls().iter().enumerate());
        let least_ns = reach.least_ns(&delays[place]);
        groups.retain(|(_, group)| group.longest.0 != 0 && group.total_ns >= least_ns);
        groups.sort_by_key(|(_, group)| Reverse(group.total_ns));
        for (index, group) in groups.into_iter().take(CALLEES_LIMIT) {
            let (key, span) = group.longest.clone();
            foci.push(Focus::Request { key, span: span.clone() });
            search.0.entry(key).or_default().push(Wanted {
                place: (place, index),
                span,
                found: None,
            });
        }
    }
    if foci.is_empty() {
        return Ok(Vec::new());
    }
    let wanted =
        survey.revisit("Following calls", foci.into_iter(), search)?.0.into_values().flatten();
    let mut found = Vec::from_iter(wanted.filter_map(|wanted| Some((wanted.place, wanted.found?))));
    found.sort_by_key(|&(place, _)| place);
    Ok(found)
}
