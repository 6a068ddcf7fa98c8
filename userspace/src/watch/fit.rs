//! Chooses as much of an incident as the limit on disk space has room for.

use std::ops::Range;

use super::flight::Excerpt;
use super::sentinel::Alarm;
use crate::event::{Body, Change, Event};

/// For the header, the descriptions of tasks and the report, until their size is known.
const OVERHEAD_BYTES: u64 = 96 << 10;

/// About what the event takes in a file, and rather more than less.
fn file_bytes(event: &Event) -> u64 {
    match &event.body {
        Body::Record(record) => record.bytes.len() as u64,
        Body::Change(Change::Map { mapping, .. }) => 112 + mapping.file.path.len() as u64,
        Body::Placement(_) => 176,
        _ => 144,
    }
}

/// Shortens the window until its file is likely to fit: by what is not needed at its start, then at
/// its end, and then by the oldest of the rest. Returns it with that size.
pub fn fit(
    excerpt: &Excerpt,
    mut window: Range<u64>,
    alarm: &Alarm,
    limit_bytes: u64,
) -> (Range<u64>, u64) {
    let whole = window.clone();
    let events = excerpt.chunks.iter().flat_map(|chunk| &chunk.events);
    let mut events = events.filter(|event| whole.contains(&event.time_ns)).peekable();
    let mut bytes = OVERHEAD_BYTES + events.clone().map(file_bytes).sum::<u64>();
    let room_bytes = limit_bytes / 10 * 9;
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
    // One that cannot fit must not cost the others their place.
    (window, if bytes > limit_bytes { 0 } else { bytes })
}
