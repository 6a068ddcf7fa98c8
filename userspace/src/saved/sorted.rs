//! A saved file's records in order of time, in bounded memory.
//!
//! Round markers may be missing or wrong, so they are not relied on. The index says, after each
//! block of records, how old a record can still come. Where that would mean holding too many, as
//! in a directory of per-CPU files, sorted runs go to temporary files and are merged.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::mpsc;

use indicatif::ProgressBar;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::index::FileIndex;
use crate::event::{Body, Event};
use crate::format::read::Reader;
use crate::format::record::{Record, kind};
use crate::pipeline::sorter::Sorter;

pub const BLOCK_RECORDS: usize = 2048;
const HELD_BYTES_LIMIT: usize = 16 << 20;
const BATCH_BYTES: usize = 256 << 10;
const BATCHES_IN_FLIGHT: usize = 8;

/// Gives every record a time to be sorted by.
#[derive(Default)]
pub struct SortKeys {
    newest_ns: u64,
}

impl SortKeys {
    /// An untimed description holds from the start. Any other untimed record keeps its place.
    #[inline]
    pub fn of(&mut self, record_kind: u32, time_ns: u64) -> u64 {
        let is_description = matches!(
            record_kind,
            kind::COMM | kind::FORK | kind::MMAP | kind::MMAP2 | kind::KSYMBOL | kind::NAMESPACES
        );
        match time_ns {
            0 | u64::MAX if is_description => 0,
            0 | u64::MAX => self.newest_ns,
            _ => {
                self.newest_ns = self.newest_ns.max(time_ns);
                time_ns
            }
        }
    }
}

pub struct Sorted {
    reader: Reader,
    keys: SortKeys,
    is_timed: bool,
    horizons: std::vec::IntoIter<u64>,
    sorter: Sorter,
    held_bytes: usize,
    ready: VecDeque<Event>,
    runs: Vec<Run>,
    /// The time of each run's next event, with the run's index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    progress: ProgressBar,
}

impl Sorted {
    pub fn new(reader: Reader, index: &FileIndex, progress: ProgressBar) -> Self {
        let (keys, sorter, ready, runs, heads) = Default::default();
        let horizons = index.horizons.clone().into_iter();
        Self {
            reader,
            keys,
            is_timed: index.is_timed,
            horizons,
            sorter,
            held_bytes: 0,
            ready,
            runs,
            heads,
            progress,
        }
    }

    /// Each event's body is a record.
    #[inline]
    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(event));
            }
            match self.horizons.next() {
                Some(horizon_ns) => self.read_block(horizon_ns).map_err(explain_spill)?,
                None => return self.next_merged(),
            }
        }
    }

    /// Reads and sorts on a thread of its own, while `take` has each event until it returns false.
    pub fn read_ahead(mut self, mut take: impl FnMut(Event) -> io::Result<bool>) -> io::Result<()> {
        let (sender, batches) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let read = move || loop {
            let batch = self.next_batch();
            if batch.as_ref().is_ok_and(Vec::is_empty) || sender.send(batch).is_err() {
                break;
            }
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, read)?;
            for batch in batches {
                for event in batch? {
                    if !take(event)? {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    fn next_batch(&mut self) -> io::Result<Vec<Event>> {
        let (mut batch, mut bytes) = (Vec::with_capacity(BLOCK_RECORDS), 0);
        while bytes < BATCH_BYTES
            && let Some(event) = self.next_event()?
        {
            bytes += weight(&event);
            batch.push(event);
        }
        Ok(batch)
    }

    fn read_block(&mut self, horizon_ns: u64) -> io::Result<()> {
        self.progress.set_position(self.reader.bytes_read());
        let mut left = BLOCK_RECORDS;
        while left > 0 {
            let mut hold = |record: Record, time_ns, cpu| {
                if !self.is_timed {
                    return self.ready.push_back(Event {
                        time_ns,
                        cpu,
                        body: Body::Record(record),
                    });
                }
                self.held_bytes += size_of::<Event>() + record.bytes.len();
                let time_ns = self.keys.of(record.kind(), time_ns);
                self.sorter.push(Event { time_ns, cpu, body: Body::Record(record) });
            };
            let Some((record, origin)) = self.reader.next_record()? else { break };
            if record.kind() != kind::FINISHED_ROUND {
                hold(record, origin.time_ns, origin.cpu);
            }
            left -= 1 + self.reader.take_plain_samples(left - 1, hold);
        }
        if self.is_timed && self.runs.is_empty() {
            self.ready.extend(self.sorter.release(horizon_ns));
            self.held_bytes -= self.ready.iter().map(weight).sum::<usize>();
        }
        let is_last = self.horizons.len() == 0;
        if self.held_bytes > HELD_BYTES_LIMIT || (is_last && self.held_bytes > 0) {
            let run = Run::write(std::mem::take(&mut self.sorter).release(u64::MAX))?;
            self.heads.extend(run.head.map(|head| Reverse((head.time_ns, self.runs.len()))));
            self.runs.push(run);
            self.held_bytes = 0;
        }
        Ok(())
    }

    fn next_merged(&mut self) -> io::Result<Option<Event>> {
        let Some(Reverse((_, index))) = self.heads.pop() else { return Ok(None) };
        let run = &mut self.runs[index];
        let event = run.take()?;
        self.heads.extend(run.head.map(|head| Reverse((head.time_ns, index))));
        Ok(event)
    }
}

fn explain_spill(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::StorageFull => {
            io::Error::other("sorting it takes temporary files; point TMPDIR at a folder with room")
        }
        _ => error,
    }
}

#[inline]
fn record_of(event: &Event) -> Option<&Record> {
    if let Body::Record(record) = &event.body { Some(record) } else { None }
}

#[inline]
fn weight(event: &Event) -> usize {
    size_of::<Event>() + record_of(event).map_or(0, |record| record.bytes.len())
}

/// Precedes each record in a run.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Label {
    time_ns: u64,
    bytes: u64,
    cpu: u32,
    event: u32,
}

struct Run {
    file: BufReader<File>,
    head: Option<Label>,
}

impl Run {
    fn write(events: impl Iterator<Item = Event>) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(256 << 10, tempfile::tempfile()?);
        for event in events {
            if let Some(record) = record_of(&event) {
                let label = Label {
                    time_ns: event.time_ns,
                    bytes: record.bytes.len() as u64,
                    cpu: event.cpu,
                    event: record.event,
                };
                out.write_all(label.as_bytes())?;
                out.write_all(&record.bytes)?;
            }
        }
        let mut file = out.into_inner()?;
        file.rewind()?;
        let mut run = Self { file: BufReader::new(file), head: None };
        run.advance()?;
        Ok(run)
    }

    fn advance(&mut self) -> io::Result<()> {
        let mut label = Label::new_zeroed();
        self.head = match self.file.read_exact(label.as_mut_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
            outcome => outcome.map(|()| Some(label))?,
        };
        Ok(())
    }

    fn take(&mut self) -> io::Result<Option<Event>> {
        let Some(Label { time_ns, bytes, cpu, event }) = self.head else { return Ok(None) };
        let mut record = vec![0; bytes as usize];
        self.file.read_exact(&mut record)?;
        self.advance()?;
        Ok(Some(Event { time_ns, cpu, body: Body::Record(Record { bytes: record.into(), event }) }))
    }
}
