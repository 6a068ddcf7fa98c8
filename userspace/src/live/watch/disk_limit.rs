//! Chooses as much of an incident as the limit on disk space has room for.

use std::ops::Range;

use super::history_buffer::HistorySnapshot;
use super::triggers::Alarm;
use crate::events::perfweave_events::Fact;
use crate::events::{Body, Change, Event};

/// The room that is set aside for the header, the descriptions of tasks and the report, until their real size is known.
pub const OVERHEAD_BYTES: u64 = 96 << 10;
const USUAL_EVENT_BYTES: u64 = 144;

/// Estimates how many bytes the event takes in a file. The estimate errs on the high side.
fn file_bytes(event: &Event) -> u64 {
    match &event.body {
        Body::Record(record) => record.bytes.len() as u64,
        Body::Change(Change::Map { mapping, .. }) => 112 + mapping.file.path.len() as u64,
        Body::Enqueue(_) => 176,
        Body::Fact(Fact::RequestStart(start)) => USUAL_EVENT_BYTES + start.label.len() as u64,
        Body::Fact(Fact::TurnStart(start)) => {
            USUAL_EVENT_BYTES + (start.label.len() + start.address.len()) as u64
        }
        _ => USUAL_EVENT_BYTES,
    }
}

/// Shortens the window until its events are likely to fit in `room_bytes`. It first cuts the events before the alarm's
/// `needed_ns`, then those after the alarm's time, and then the oldest of the rest. Returns the window and the
/// estimated size of its events.
pub fn fit(
    snapshot: &HistorySnapshot,
    mut window: Range<u64>,
    alarm: &Alarm,
    room_bytes: u64,
) -> (Range<u64>, u64) {
    let whole = window.clone();
    let events = snapshot.chunks.iter().flat_map(|chunk| &chunk.events);
    let mut events = events.filter(|event| whole.contains(&event.time_ns)).peekable();
    let mut bytes = events.clone().map(file_bytes).sum::<u64>();
    while bytes > room_bytes
        && let Some(first) = events.next_if(|first| first.time_ns < alarm.needed_ns)
    {
        (window.start, bytes) = (first.time_ns + 1, bytes - file_bytes(first));
    }
    while bytes > room_bytes
        && let Some(last) = events.next_back().filter(|last| last.time_ns > alarm.time_ns)
    {
        (window.end, bytes) = (last.time_ns, bytes - file_bytes(last));
    }
    while bytes > room_bytes
        && let Some(first) = events.next()
    {
        (window.start, bytes) = (first.time_ns + 1, bytes - file_bytes(first));
    }
    (window, bytes)
}

/// Calls `attempt` with sizes below `too_much_bytes`. Returns the outcome for the largest size whose outcome `fits`, to
/// within an eighth. If no outcome fits, returns the outcome for size zero.
///
/// The search bisects because a file's size cannot be foreseen: one sample can bring thousands of mappings with it.
pub fn largest_that_fits<T, E>(
    mut too_much_bytes: u64,
    mut attempt: impl FnMut(u64) -> Result<T, E>,
    fits: impl Fn(&T) -> bool,
) -> Result<T, E> {
    let (mut best, mut best_bytes) = (None, 0);
    while too_much_bytes - best_bytes > (best_bytes / 8).max(USUAL_EVENT_BYTES) {
        let room_bytes = best_bytes.midpoint(too_much_bytes);
        match attempt(room_bytes)? {
            outcome if fits(&outcome) => (best, best_bytes) = (Some(outcome), room_bytes),
            _ => too_much_bytes = room_bytes,
        }
    }
    best.map_or_else(|| attempt(0), Ok)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearly_all_the_room_that_fits_is_found_in_a_few_attempts() {
        for most_bytes in [0, 100, 5_000, 90_000, 430_000, 849_999] {
            let mut attempts = 0;
            let attempt = |room_bytes| {
                attempts += 1;
                Ok::<_, ()>(room_bytes)
            };
            let found = largest_that_fits(850_000, attempt, |&bytes| bytes <= most_bytes).unwrap();
            let shortfall = most_bytes.checked_sub(found).unwrap();
            assert!(shortfall <= (most_bytes / 8).max(USUAL_EVENT_BYTES), "{found}/{most_bytes}");
            assert!(attempts <= 14, "{attempts} for {most_bytes}");
        }
    }
}
