//! Finds when the time of a part passed. A part is a sum, and only some parts keep the spans that they sum.

use std::ops::Range;
use std::sync::Arc;

use super::names::{MANY, Tone};
use super::track::{Slice, Track};
use crate::analysis::explain::parts::SpanList;
use crate::analysis::explain::{Part, RequestWait};
use crate::timeline::replay::Focus;
use crate::timeline::{Cause, Interval, Request, Segment, State, Thread, WaitReason};

/// Returns the spans that a part fills, or `None` if only a replay can tell. `request` is given if the part is its own.
pub fn known_spans(part: &Part, request: Option<&Request>) -> Option<Vec<Range<u64>>> {
    let waits = request.and_then(|request| request.socket.as_ref()).map_or(&[][..], |it| &it.waits);
    match (&part.request_wait, request) {
        (Some(RequestWait::Calls(index, _)), _) => {
            let own = waits
                .iter()
                .filter(|wait| matches!(wait.reason, WaitReason::Call(of) if of == *index));
            Some(own.map(|wait| wait.span.clone()).collect())
        }
        _ if part.ns >= part.spans.total_ns() => Some(part.spans.all().to_vec()),
        (None, Some(request)) if part.is_unaccounted() => {
            let worked = request.activations.iter().map(|activation| activation.span.clone());
            let gaps = gaps(
                &request.span,
                worked.chain(waits.iter().map(|wait| wait.span.clone())).collect(),
            );
            // The rest of the unknown time lies in the segments of the request's threads.
            (gaps.iter().map(|gap| gap.end - gap.start).sum::<u64>() > part.ns / 2).then_some(gaps)
        }
        _ => None,
    }
}

/// Returns the stretches of `whole` that none of the `spans` has.
fn gaps(whole: &Range<u64>, mut spans: Vec<Range<u64>>) -> Vec<Range<u64>> {
    spans.sort_by_key(|span| (span.start, span.end));
    let starts = [whole.start].into_iter().chain(spans.iter().map(|span| span.end));
    let ends = spans.iter().map(|span| span.start).chain([whole.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}

/// The segments of `owner` that lie in `spans` and have the cause of `example`.
pub struct Wanted {
    owner: Arc<Thread>,
    spans: SpanList,
    example: Segment,
}

impl Wanted {
    pub fn of_part(part: &Part) -> Option<Self> {
        let unknown =
            part.is_unaccounted().then(|| Segment::new(0..0, State::Unknown, Cause::Unknown, None));
        let example = part.segment.clone().or(unknown)?;
        Some(Self { owner: part.owner.clone(), spans: part.spans.clone(), example })
    }

    pub fn focus(&self) -> Focus<'_> {
        Focus::Thread(&self.owner, self.spans.extent())
    }

    fn is_like(&self, segment: &Segment) -> bool {
        let is_cause = match (&segment.cause, &self.example.cause) {
            (Cause::Task(a), Cause::Task(b)) => {
                (a.serial, a.digest, segment.cpu) == (b.serial, b.digest, self.example.cpu)
            }
            (Cause::Interrupt { name: a, .. }, Cause::Interrupt { name: b, .. }) if a != b => false,
            (a, b) => a.name() == b.name(),
        };
        is_cause && (segment.state == State::Blocked) == (self.example.state == State::Blocked)
    }

    /// Adds the wanted segments of an interval to the track. Segments that only interrupts separate are one slice.
    pub fn collect(&self, interval: &Interval, tone: Tone, track: &mut Track, limit: usize) {
        if interval.thread.serial != self.owner.serial {
            return;
        }
        let is_interrupt = |segment: &&Segment| {
            matches!(segment.cause, Cause::Interrupt { .. }) && !self.is_like(segment)
        };
        for span in self.spans.overlaps(&interval.span) {
            let (mut slices, mut is_open) = (Vec::<Slice>::new(), false);
            for segment in
                interval.segments_in(&span).iter().filter(|segment| !is_interrupt(segment))
            {
                let piece = segment.span.start.max(span.start)..segment.span.end.min(span.end);
                if piece.is_empty() || !self.is_like(segment) {
                    is_open = false;
                    continue;
                }
                let slice = Slice::new(piece, MANY, tone);
                match slices.last_mut() {
                    // Turns on a crowded CPU lie anywhere in the wait.
                    _ if segment.is_summed => {
                        slices.push(Slice { span: span.clone(), is_merged: true, ..slice })
                    }
                    Some(last) if is_open => {
                        last.absorb(&Slice { is_merged: last.span.end < slice.span.start, ..slice })
                    }
                    _ => slices.push(slice),
                }
                is_open = !segment.is_summed;
            }
            slices.into_iter().for_each(|slice| track.extend(slice, limit));
        }
    }
}
