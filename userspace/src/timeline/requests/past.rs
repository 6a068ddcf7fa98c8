//! Keeps a thread's segments since it last used a socket. Only its next use shows which request they were spent on.

use std::ops::Range;

use super::time::{RequestTime, TimeClass};
use crate::timeline::segments::Segment;

/// Past this many pieces, those of one class are summed.
const PIECES_LIMIT: usize = 128;

#[derive(Clone)]
struct Piece {
    span: Range<u64>,
    class: TimeClass,
    /// Whether the thread was waiting for something to do.
    is_idle: bool,
}

/// The pieces are in order of time.
#[derive(Clone, Default)]
pub struct Past(Vec<Piece>);

impl Past {
    #[inline]
    pub fn push(&mut self, segment: &Segment, is_idle: bool) {
        if self.0.len() >= PIECES_LIMIT {
            self.compact();
        }
        self.0.push(Piece { span: segment.span.clone(), class: TimeClass::of(segment), is_idle });
    }

    /// Sums the pieces before the first idle one, those after the last, and those between, each by themselves. A request
    /// gets the time of one or all of the three, so its sums stay exact.
    #[cold]
    fn compact(&mut self) {
        let mut pieces = std::mem::take(&mut self.0);
        let first_idle = pieces.iter().position(|piece| piece.is_idle).unwrap_or(0);
        let after_idle = pieces.iter().rposition(|piece| piece.is_idle).map_or(0, |last| last + 1);
        let (before, after) = pieces.split_at_mut(after_idle);
        let (head, middle) = before.split_at_mut(first_idle);
        for (stretch, is_idle) in [(head, false), (middle, true), (after, false)] {
            let mut start_ns = stretch.first().map_or(0, |first| first.span.start);
            stretch.sort_by_key(|piece| piece.class);
            for same in stretch.chunk_by(|a, b| a.class == b.class) {
                let end_ns = start_ns
                    + same.iter().map(|piece| piece.span.end - piece.span.start).sum::<u64>();
                self.0.push(Piece { span: start_ns..end_ns, class: same[0].class, is_idle });
                start_ns = end_ns;
            }
        }
    }

    /// Returns the time until which the thread's time has been described, or zero.
    pub fn end_ns(&self) -> u64 {
        self.0.last().map_or(0, |last| last.span.end)
    }

    /// Adds the pieces' time within `span` to `time`.
    #[inline]
    pub fn add_to(&self, span: &Range<u64>, time: &mut RequestTime) {
        for piece in &self.0 {
            time.add_class(
                piece.class,
                piece.span.end.min(span.end).saturating_sub(piece.span.start.max(span.start)),
            );
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
