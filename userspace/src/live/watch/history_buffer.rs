//! Keeps the stream's recent events in bounded memory.
//!
//! Events are kept in chunks, which the saver can share without copying. Each dropped event updates a [`StreamState`],
//! which therefore has the names and mappings as of the oldest event that is kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use crate::events::perfweave_events::Fact;
use crate::events::{Body, Change, EnqueueKind, Event, Gap, Lane};
use crate::recording::pipeline::stream_state::StreamState;

/// The number of events in a full chunk, which is then small enough for the allocator to reuse without the kernel's
/// help.
const CHUNK_EVENTS: usize = 2048;
/// A chunk is also full once its events own this many bytes outside themselves, such as paths and stacks.
const CHUNK_OWNED_BYTES: usize = 256 << 10;
/// A chunk is sealed at this age, so that a dead process's binaries are closed even on a quiet machine.
const CHUNK_AGE_LIMIT_NS: u64 = 1_000_000_000;
/// Roughly how many bytes the allocator and an `Arc` add to a small structure.
const BOXED_BYTES: usize = 160;
/// A wake-up that leads to a switch-in sooner than this is dropped first when memory is short.
const PROMPT_NS: u64 = 500_000;

/// What is being dropped because memory is short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shedding {
    #[default]
    Nothing,
    PromptWakeups,
    /// Prompt wake-ups are dropped, and so are old events that `--before` would keep.
    History,
}

pub struct Chunk {
    pub events: Vec<Event>,
    bytes: usize,
    /// The shared total of the bytes of every chunk that is alive, whether the buffer or the saver holds it.
    held_bytes: Arc<AtomicUsize>,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Chunk {
    fn last_ns(&self) -> u64 {
        self.events.last().map_or(0, |event| event.time_ns)
    }
}

/// All that the buffer held at some moment.
#[derive(Clone)]
pub struct HistorySnapshot {
    /// The state of the stream just before the first event in `chunks`.
    pub stream_state: StreamState,
    pub chunks: Vec<Arc<Chunk>>,
    /// No event from this time on is missing.
    pub start_ns: u64,
}

#[derive(Default)]
pub struct HistoryBuffer {
    stream_state: StreamState,
    chunks: VecDeque<Arc<Chunk>>,
    newest: Vec<Event>,
    /// The number of bytes that the events in `newest` own outside themselves.
    newest_owned_bytes: usize,
    held_bytes: Arc<AtomicUsize>,
    pub limit_bytes: usize,
    pub start_ns: u64,
    pub shedding: Shedding,
    /// When memory last fell short.
    pressed_ns: u64,
    pub shed_wakeups: u64,
    /// Whether the wake-up that ends a long block is never shed.
    pub keeps_wakers: bool,
}

impl HistoryBuffer {
    pub fn new(stream_state: StreamState, limit_bytes: usize, start_ns: u64) -> Self {
        Self { stream_state, limit_bytes, start_ns, ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Ordering::Relaxed)
    }

    /// Adds an event. Returns whether it is time to call [`Self::trim`].
    #[inline(always)]
    pub fn push(&mut self, mut event: Event) -> bool {
        self.newest_owned_bytes += match &mut event.body {
            Body::Switch(_)
            | Body::Enqueue(_)
            | Body::Fact(Fact::RequestEnd(_) | Fact::TurnEnd(_)) => 0,
            Body::Fact(Fact::TurnProgress(progress)) => progress.label.len().next_multiple_of(32),
            Body::Fact(Fact::TurnStart(start)) => 128 + start.label.len().next_multiple_of(32),
            Body::Fact(Fact::RequestStart(start)) => (16 + start.label.len()).next_multiple_of(32),
            Body::Record(record) => {
                *record = record.detached();
                record.bytes.len() + 16
            }
            Body::Fact(Fact::Resource(named)) => 2 * BOXED_BYTES + named.name.len(),
            Body::Change(Change::Map { mapping, .. }) => 2 * BOXED_BYTES + mapping.file.path.len(),
            _ => BOXED_BYTES,
        };
        self.newest.push(event);
        self.is_newest_full()
    }

    #[inline(always)]
    fn is_newest_full(&self) -> bool {
        self.newest.len() >= CHUNK_EVENTS || self.newest_owned_bytes >= CHUNK_OWNED_BYTES
    }

    fn seal(&mut self) {
        if self.shedding >= Shedding::PromptWakeups {
            self.shed_wakeups += shed_prompt_wakeups(&mut self.newest, self.keeps_wakers);
        }
        // If the vector has room left, its events move to a new one of the exact size. Shrinking it in place would
        // leave holes in the heap that no later chunk fits.
        let mut events = Vec::with_capacity(self.newest.len());
        if self.newest.len() == self.newest.capacity() {
            std::mem::swap(&mut events, &mut self.newest);
        } else {
            events.append(&mut self.newest);
        }
        let bytes = size_of_val(&events[..]) + std::mem::take(&mut self.newest_owned_bytes);
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.chunks.push_back(Arc::new(Chunk {
            events,
            bytes,
            held_bytes: self.held_bytes.clone(),
        }));
    }

    /// Drops the chunks that are older than `wanted_ns`, and further chunks while the buffer is over its limit. A chunk
    /// that has an event from `needed_ns` on is never dropped. Returns whether the buffer is within its limit.
    pub fn trim(&mut self, now_ns: u64, wanted_ns: u64, needed_ns: u64) -> bool {
        let is_old = |first: &Event| first.time_ns + CHUNK_AGE_LIMIT_NS < now_ns;
        if self.is_newest_full() || self.newest.first().is_some_and(is_old) {
            self.seal();
        }
        let mut shedding = Shedding::Nothing;
        while let Some(last_ns) = self.chunks.front().map(|oldest| oldest.last_ns())
            && last_ns < needed_ns
            && (last_ns < wanted_ns || self.held_bytes() > self.limit_bytes)
            && let Some(oldest) = self.chunks.pop_front()
        {
            oldest.events.iter().for_each(|event| self.stream_state.note(event));
            self.start_ns = self.start_ns.max(last_ns + 1);
            if last_ns >= wanted_ns {
                shedding = Shedding::History;
            }
        }
        // Shedding wake-ups frees a third of the memory, so it stops only well below the level at which it starts.
        let eighths = if self.shedding == Shedding::Nothing { 6 } else { 3 };
        if self.held_bytes() > self.limit_bytes / 8 * eighths {
            shedding = shedding.max(Shedding::PromptWakeups);
        }
        if shedding >= self.shedding || now_ns > self.pressed_ns + CHUNK_AGE_LIMIT_NS {
            (self.shedding, self.pressed_ns) = (shedding, now_ns);
        }
        self.held_bytes() <= self.limit_bytes
    }

    pub fn snapshot(&mut self) -> HistorySnapshot {
        self.seal();
        HistorySnapshot {
            stream_state: self.stream_state.clone(),
            chunks: self.chunks.iter().cloned().collect(),
            start_ns: self.start_ns,
        }
    }
}

/// Drops the wake-ups that a switch-in follows within [`PROMPT_NS`], and returns how many were dropped. A gap with that
/// count replaces the first of them. Their waits stay known from the kernel's count at each switch-in.
fn shed_prompt_wakeups(events: &mut Vec<Event>, keeps_wakers: bool) -> u64 {
    let (mut switch_ins_ns, mut shed) = (FxHashMap::default(), Vec::new());
    for (index, event) in events.iter().enumerate().rev() {
        match &event.body {
            Body::Switch(switch) if switch.kernel_wait_ns.is_some() => {
                switch_ins_ns.insert(switch.next_tid, event.time_ns);
            }
            Body::Enqueue(enqueue) if enqueue.kind == EnqueueKind::Waking => {
                let switch_in_ns = switch_ins_ns.remove(&enqueue.tid);
                if switch_in_ns.is_some_and(|ns| ns - event.time_ns < PROMPT_NS) {
                    shed.push(index);
                }
            }
            _ => {}
        }
    }
    if keeps_wakers {
        shed = after_short_blocks(events, shed);
    }
    let lost = shed.len() as u64;
    let Some((last, first)) = shed.first().copied().zip(shed.pop()) else { return 0 };
    events[first].body = Body::Gap(Gap { lane: Lane::Shed, lost, until_ns: events[last].time_ns });
    let mut indices = 0..;
    events.retain(|_| {
        let index = indices.next();
        shed.pop_if(|next| Some(*next) == index).is_none()
    });
    lost
}

/// Returns those of the `wakeups` that come soon after their thread's switch-out. Both `wakeups` and the result are
/// indices into `events`, in descending order.
fn after_short_blocks(events: &[Event], mut wakeups: Vec<usize>) -> Vec<usize> {
    let (mut switch_outs_ns, mut kept) = (FxHashMap::default(), Vec::new());
    for (index, event) in events.iter().enumerate() {
        match &event.body {
            Body::Switch(switch) => _ = switch_outs_ns.insert(switch.prev.tid, event.time_ns),
            Body::Enqueue(enqueue) if wakeups.pop_if(|next| *next == index).is_some() => {
                let is_short = switch_outs_ns
                    .get(&enqueue.tid)
                    .is_some_and(|ns| event.time_ns - ns < PROMPT_NS);
                kept.extend(is_short.then_some(index));
            }
            _ => {}
        }
    }
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{switch, waking};

    const LIMIT_BYTES: usize = 1 << 20;

    /// Fills a buffer with a wake-up and a switch every `step_ns`, and asks it to keep one second. Returns the buffer
    /// and the end time.
    fn fill(step_ns: u64, steps: u64) -> (HistoryBuffer, u64) {
        let mut history = HistoryBuffer::new(StreamState::new(Vec::new()), LIMIT_BYTES, 0);
        for now_ns in (0..steps).map(|step| step * step_ns) {
            for event in [waking(now_ns, 7), switch(now_ns + 1, 0, 7)] {
                if history.push(event) {
                    assert!(history.trim(now_ns, now_ns.saturating_sub(1_000_000_000), u64::MAX));
                }
            }
        }
        (history, steps * step_ns)
    }

    #[test]
    fn detail_goes_in_steps_as_events_quicken_and_the_limit_holds() {
        let steps = [
            (1_000_000, Shedding::Nothing),
            (100_000, Shedding::PromptWakeups),
            (10_000, Shedding::History),
        ];
        for (step_ns, shedding) in steps {
            let (mut history, end_ns) = fill(step_ns, 100_000);
            assert_eq!(history.shedding, shedding);
            assert_eq!(end_ns - history.start_ns < 900_000_000, shedding == Shedding::History);
            // Each switch has its wake-up, or a gap that counts it.
            let snapshot = history.snapshot();
            let balance = snapshot.chunks.iter().flat_map(|chunk| &chunk.events).map(|event| {
                match event.body {
                    Body::Gap(gap) => gap.lost as i64,
                    Body::Enqueue(_) => 1,
                    _ => -1,
                }
            });
            assert_eq!(balance.sum::<i64>(), 0);
        }
    }
}
