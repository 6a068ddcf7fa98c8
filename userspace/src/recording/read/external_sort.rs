//! Sorts more records than fit in memory: sorted runs go to temporary files, and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::events::perf_data::record::Record;
use crate::events::{Body, Event};

const RUN_BYTES: usize = 16 << 20;

/// A sort that spills to temporary files. Events with equal times keep the order in which they were pushed.
#[derive(Default)]
pub struct ExternalSort {
    unsorted: Vec<Event>,
    unsorted_bytes: usize,
    runs: Vec<Run>,
    /// The time of each run's next event, with the run's index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
}

impl ExternalSort {
    /// Adds an event, whose body must be a record.
    pub fn push(&mut self, event: Event) {
        self.unsorted_bytes +=
            size_of::<Event>() + event.record().map_or(0, |record| record.bytes.len());
        self.unsorted.push(event);
    }

    /// Sorts the pushed events and writes them as a run, if there are enough of them or if `is_last` says that no more
    /// will be pushed.
    pub fn flush(&mut self, is_last: bool) -> io::Result<()> {
        if self.unsorted_bytes > if is_last { 0 } else { RUN_BYTES } {
            self.unsorted.sort_by_key(|event| event.time_ns);
            let run = Run::write(self.unsorted.drain(..)).map_err(|error| match error.kind() {
                io::ErrorKind::StorageFull => io::Error::other(
                    "sorting it takes temporary files; point TMPDIR at a folder with room",
                ),
                _ => error,
            })?;
            self.heads.extend(run.head.map(|head| Reverse((head.time_ns, self.runs.len()))));
            self.runs.push(run);
            self.unsorted_bytes = 0;
        }
        Ok(())
    }

    /// Removes and returns the oldest event that is left. Call this only after the last flush.
    pub fn pop(&mut self) -> io::Result<Option<Event>> {
        let Some(Reverse((_, index))) = self.heads.pop() else { return Ok(None) };
        let run = &mut self.runs[index];
        let event = run.take()?;
        self.heads.extend(run.head.map(|head| Reverse((head.time_ns, index))));
        Ok(event)
    }
}

/// The header that precedes each record in a run's file.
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
            if let Some(record) = event.record() {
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
