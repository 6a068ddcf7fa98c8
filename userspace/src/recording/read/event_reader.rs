//! The one reader of a saved file. It gives the file's records and decoded events in order of time, in bounded memory.
//!
//! After each block of records, the reader releases the events that no later record can precede. The index says which
//! events those are. Without an index the reader trusts the round markers, and fails with [`NeedsIndex`] if they prove
//! wrong or the recording is incomplete.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc;

use bytes::Bytes;
use indicatif::ProgressBar;

use super::decode::{Decode, Decoders, PayloadNames};
use super::external_sort::ExternalSort;
use super::index::{BLOCK_RECORDS, FileIndex, is_timed};
use super::omissions::{Marks, Omissions};
use super::payload_names::NewNames;
use super::release::Releaser;
use super::sort_keys::{FAKE_TIMES_NS, RoundMarkers, SortKeys};
use super::switch_records::{SwitchRecords, asks_for_switches};
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::parse::{Input, Reader};
use crate::events::perf_data::record::{Record, kind};
use crate::events::perf_data::sample::Sample;
use crate::events::{Body, Event};
use crate::recording::pipeline::sorter::Sorter;

/// Once the sorter holds more bytes than this, the rest of the file is sorted in temporary files first.
const HELD_BYTES_LIMIT: usize = 16 << 20;
/// The size of a batch of events, which is small enough to stay in the processor's cache between the two threads.
const BATCH_BYTES: usize = 64 << 10;
const BATCHES_IN_FLIGHT: usize = 32;

/// The error of a reader that has no index and turns out to need one: the file has a loss or damage, its round markers
/// are wrong, or more events must be held back than the reader allows.
#[derive(Debug, thiserror::Error)]
#[error("the recording cannot be read without its index")]
pub struct NeedsIndex;

/// What a command needs from a file. Everything else is dropped before sorting.
#[derive(Clone)]
pub struct Wanted {
    pub decode: Decode,
    pub records: Records,
}

#[derive(Clone)]
pub enum Records {
    /// The COMM, FORK, EXIT and SWITCH records.
    OfTasks,
    /// The samples of the events with these indices, and every record that is not a sample.
    SideBandAndSamplesOf(Vec<u32>),
    All,
    /// Every record, except that a sample with no address to look up comes as a [`Body::BareSample`].
    AllToCheck,
}

impl Wanted {
    pub const EVERY_RECORD: Self = Self { decode: Decode::Switches, records: Records::All };
    pub const TO_CHECK: Self = Self { decode: Decode::Switches, records: Records::AllToCheck };
    pub const TIMELINE: Self = Self { decode: Decode::Timeline, records: Records::OfTasks };
    pub const SIDE_BAND: Self =
        Self { decode: Decode::Nothing, records: Records::SideBandAndSamplesOf(Vec::new()) };
}

impl Records {
    #[inline(always)]
    fn has(&self, record_kind: u32, event: u32) -> bool {
        match self {
            Self::OfTasks => matches!(
                record_kind,
                kind::COMM | kind::FORK | kind::EXIT | kind::SWITCH | kind::SWITCH_CPU_WIDE
            ),
            Self::SideBandAndSamplesOf(events) => {
                record_kind != kind::SAMPLE || events.contains(&event)
            }
            Self::All | Self::AllToCheck => true,
        }
    }
}

/// The events that have been read and not yet released.
struct Held<'a> {
    attrs: Vec<Attr>,
    decoders: Decoders,
    marks: Marks,
    records: Records,
    is_timed: bool,
    sorter: Sorter<PayloadNames>,
    bytes: usize,
    /// Whether records can skip the sorter for now. They can in a block that is already in order, and in a file without
    /// times, which is taken in the order in which it was written.
    skips_sorter: bool,
    releaser: Releaser<'a>,
}

#[inline(always)]
fn size_bytes(event: &Event) -> usize {
    size_of::<Event>() + event.record().map_or(0, |record| record.bytes.len())
}

impl Held<'_> {
    #[inline(always)]
    fn push(&mut self, event: Event, names: PayloadNames, out: &mut impl Extend<Event>) {
        if self.skips_sorter {
            return self.releaser.release(event, &names, &self.attrs, out);
        }
        self.bytes += size_bytes(&event) + size_of::<PayloadNames>();
        self.sorter.push_with(event, names);
    }

    #[inline(always)]
    fn push_decoded(
        &mut self,
        sample: &Sample,
        event: u32,
        time_ns: u64,
        out: &mut impl Extend<Event>,
    ) {
        self.marks.note(event, sample);
        if time_ns < FAKE_TIMES_NS
            && let Some((body, names)) = self.decoders.decode(sample, event)
        {
            self.push(Event { time_ns, cpu: sample.origin.cpu, body }, names, out);
        }
    }

    /// Takes a sample that still lies in the read buffer, and copies its `bytes` only if they are wanted.
    #[inline(always)]
    fn push_in_place(
        &mut self,
        sample: &Sample,
        bytes: &[u8],
        event: u32,
        time_ns: u64,
        out: &mut impl Extend<Event>,
    ) {
        self.push_decoded(sample, event, time_ns, out);
        let body = match self.records {
            Records::OfTasks => return,
            Records::AllToCheck
                if !sample.has_addresses_to_look_up(&self.attrs[event as usize]) =>
            {
                Body::BareSample(sample.origin.task)
            }
            _ if self.records.has(kind::SAMPLE, event) => {
                Body::Record(Record { bytes: Bytes::copy_from_slice(bytes), event })
            }
            _ => return,
        };
        self.push(Event { time_ns, cpu: sample.origin.cpu, body }, PayloadNames::default(), out);
    }

    /// Pushes the record's decoded event if it has one, and then the record itself if it is wanted.
    #[inline(always)]
    fn push_record(
        &mut self,
        record: Record,
        time_ns: u64,
        cpu: u32,
        out: &mut impl Extend<Event>,
    ) {
        if record.kind() == kind::SAMPLE
            && self.decoders.decodes(record.event)
            && let Some(sample) = Sample::parse(&record.bytes, &self.attrs[record.event as usize])
        {
            self.push_decoded(&sample, record.event, time_ns, out);
        }
        if self.records.has(record.kind(), record.event) {
            // Unless every record is wanted, copy this one, so that a few records do not keep a whole read buffer
            // alive.
            let record =
                if matches!(self.records, Records::All) { record } else { record.detached() };
            self.push(
                Event { time_ns, cpu, body: Body::Record(record) },
                PayloadNames::default(),
                out,
            );
        }
    }
}

/// Sends events from the reading thread to the consuming one.
struct Batcher {
    events: Vec<Event>,
    bytes: usize,
    full: mpsc::SyncSender<Vec<Event>>,
    /// The consuming thread returns its batches here, so that the reading thread drops what is left in them.
    used: mpsc::Receiver<Vec<Event>>,
    is_open: bool,
}

impl Batcher {
    fn send(&mut self) {
        let mut next = self.used.try_recv().unwrap_or_default();
        next.clear();
        self.is_open = self.full.send(std::mem::replace(&mut self.events, next)).is_ok();
        self.bytes = 0;
    }
}

impl Extend<Event> for Batcher {
    #[inline(always)]
    fn extend<I: IntoIterator<Item = Event>>(&mut self, events: I) {
        for event in events {
            self.bytes += size_bytes(&event);
            self.events.push(event);
        }
        if self.bytes >= BATCH_BYTES {
            self.send();
        }
    }
}

pub struct EventReader<'a> {
    reader: Reader,
    index: Option<&'a FileIndex>,
    blocks_read: usize,
    keys: SortKeys,
    rounds: RoundMarkers,
    held: Held<'a>,
    overflow: Option<ExternalSort>,
    is_at_end: bool,
    /// The released events that [`Self::next_event`] has yet to return.
    ready: VecDeque<Event>,
    progress: ProgressBar,
}

impl<'a> EventReader<'a> {
    pub fn new(
        input: &Input,
        index: Option<&'a FileIndex>,
        Wanted { decode, records }: Wanted,
        progress: ProgressBar,
    ) -> io::Result<Self> {
        let contents = index.map_or(input.contents(), |index| &index.contents);
        let attrs: Vec<_> = contents.events.iter().map(|event| event.attr).collect();
        let decoders = Decoders::new(contents, decode);
        let losses = index.filter(|_| decode == Decode::Timeline && !decoders.has_gaps);
        let (blocks_read, keys, rounds, overflow, is_at_end, ready) = Default::default();
        let (sorter, bytes) = Default::default();
        let mut marks = Marks::default();
        marks.look_up_events(contents);
        let releaser = Releaser {
            losses: losses.map_or(&[], |index| &index.losses),
            last_ns: index.map_or(0, |index| index.last_ns),
            names: NewNames::new(),
            switch_records: (decode == Decode::Timeline && attrs.iter().any(asks_for_switches))
                .then(|| SwitchRecords::new(&attrs, decoders.has_switch_tracepoint)),
        };
        Ok(Self {
            reader: input.records()?,
            held: Held {
                attrs,
                decoders,
                marks,
                records,
                is_timed: is_timed(contents),
                skips_sorter: false,
                sorter,
                bytes,
                releaser,
            },

            index,
            blocks_read,
            keys,
            rounds,
            overflow,
            is_at_end,
            ready,
            progress,
        })
    }

    /// Makes the reader skip as much as it can of what precedes `time_ns`. Some earlier events may still come.
    pub fn starting_at(mut self, time_ns: u64) -> Self {
        if let Some((index, at)) =
            self.index.and_then(|index| Some((index, index.entry_point(time_ns)?)))
        {
            self.reader.seek(at.offset, &index.contents);
            (self.blocks_read, self.keys.newest_ns) = (at.block, at.newest_ns);
        }
        self
    }

    /// Reads the file on a separate thread, and calls `take` with each event until `take` returns false.
    #[inline(always)]
    pub fn for_each(
        mut self,
        mut take: impl FnMut(&mut Event) -> io::Result<bool>,
    ) -> io::Result<()> {
        let ((full, batches), (give_back, used)) =
            (mpsc::sync_channel(BATCHES_IN_FLIGHT), mpsc::channel());
        let mut batcher = Batcher { events: Vec::new(), bytes: 0, full, used, is_open: true };
        let read = move || {
            while batcher.is_open && self.step(&mut batcher)? {}
            batcher.send();
            Ok(())
        };
        std::thread::scope(|scope| {
            let reading = std::thread::Builder::new().spawn_scoped(scope, read)?;
            for mut batch in batches {
                for event in &mut batch {
                    if !take(event)? {
                        return Ok(());
                    }
                }
                let _ = give_back.send(batch);
            }
            reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Returns the next event, reading on the caller's thread. This suits a caller that reads two files in step.
    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        let mut ready = std::mem::take(&mut self.ready);
        while ready.is_empty() && self.step(&mut ready)? {}
        self.ready = ready;
        Ok(self.ready.pop_front())
    }

    /// Takes in one block of records, and emits the events that can be released. Returns whether more events may
    /// follow.
    #[inline(always)]
    fn step(&mut self, out: &mut impl Extend<Event>) -> io::Result<bool> {
        let until_ns =
            if self.is_at_end { self.merge_block(out)? } else { Some(self.read_block(out)?) };
        let Held { sorter, releaser, attrs, bytes, .. } = &mut self.held;
        for (event, names) in sorter.release_with(until_ns.unwrap_or(u64::MAX)) {
            *bytes -= size_bytes(&event) + size_of::<PayloadNames>();
            releaser.release(event, &names, attrs, out);
        }
        if until_ns.is_none() {
            releaser.emit_losses_before(u64::MAX, out);
        }
        let is_full = *bytes > HELD_BYTES_LIMIT;
        if self.index.is_none() && (is_full || sorter.late_events() > 0) {
            return Err(io::Error::other(NeedsIndex));
        }
        if is_full {
            self.overflow.get_or_insert_default();
        }
        Ok(until_ns.is_some())
    }

    /// Reads the next block of records from the file. Returns the time up to which events can be released.
    fn read_block(&mut self, out: &mut impl Extend<Event>) -> io::Result<u64> {
        self.progress.set_position(self.reader.bytes_read());
        let Self { reader, keys, rounds, held, overflow, .. } = self;
        let is_in_order =
            self.index.is_some_and(|index| index.is_in_order.get(self.blocks_read) == Some(&true));
        held.skips_sorter =
            !held.is_timed || (is_in_order && held.sorter.is_empty() && overflow.is_none());
        let mut left = BLOCK_RECORDS;
        while left > 0 {
            let Some((record, origin)) = reader.next_record()? else {
                if self.index.is_none()
                    && !Omissions::new(&reader.damage, &held.marks, 0).is_empty()
                {
                    return Err(io::Error::other(NeedsIndex));
                }
                self.is_at_end = true;
                break;
            };
            if record.kind() == kind::FINISHED_ROUND {
                rounds.note_marker();
            } else if self.index.is_none() && tells_of_loss(&record) {
                return Err(io::Error::other(NeedsIndex));
            }
            let is_timed = held.is_timed;
            let mut key_of = |record_kind, time_ns| {
                rounds.note_time(time_ns);
                if is_timed { keys.of(record_kind, time_ns) } else { time_ns }
            };
            let is_in_place = !matches!(held.records, Records::All) && overflow.is_none();
            let mut push = |record: Record, time_ns, cpu| match (
                key_of(record.kind(), time_ns),
                &mut *overflow,
            ) {
                (time_ns, Some(overflow)) => {
                    overflow.push(Event { time_ns, cpu, body: Body::Record(record) })
                }
                (time_ns, None) => held.push_record(record, time_ns, cpu, out),
            };
            if record.kind() != kind::FINISHED_ROUND {
                push(record, origin.time_ns, origin.cpu);
            }
            left -= 1 + match is_in_place {
                true => reader.visit_plain_samples(left - 1, |event, sample, bytes| {
                    held.push_in_place(
                        sample,
                        bytes,
                        event,
                        key_of(kind::SAMPLE, sample.origin.time_ns),
                        out,
                    )
                }),
                false => reader.take_plain_samples(left - 1, push),
            };
        }
        self.blocks_read += 1;
        match (overflow, self.index) {
            (Some(overflow), _) => overflow.flush(self.is_at_end).map(|()| 0),
            (None, Some(index)) => {
                Ok(*index.horizons.get(self.blocks_read - 1).unwrap_or(&u64::MAX))
            }
            (None, None) => Ok(rounds.promised_ns),
        }
    }

    /// Takes the next records from the external sort, which gives them in order. Returns the time up to which events
    /// can be released, or `None` once every record has been taken.
    fn merge_block(&mut self, out: &mut impl Extend<Event>) -> io::Result<Option<u64>> {
        let (Some(overflow), mut last_ns) = (&mut self.overflow, 0) else { return Ok(None) };
        let limit_bytes = self.held.bytes + BATCH_BYTES;
        while self.held.bytes < limit_bytes {
            let Some(Event { time_ns, cpu, body: Body::Record(record) }) = overflow.pop()? else {
                return Ok(None);
            };
            self.held.push_record(record, time_ns, cpu, out);
            last_ns = time_ns;
        }
        Ok(Some(last_ns))
    }
}

/// Returns whether the record reports lost records. A LOST_SAMPLES of zero does not, because perf ends a recording with
/// a count for each event even if nothing was lost.
fn tells_of_loss(record: &Record) -> bool {
    record.kind() == kind::LOST
        || (record.kind() == kind::LOST_SAMPLES && record.body().u64() != Some(0))
}
