//! The Parquet table that has a row for each request and each call.

use std::io::Write;

use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;
use rustc_hash::FxHashMap;

use super::columns::{Origin, open_file, write_times};
use super::dictionary::{Cell, DictionaryColumn};
use crate::analysis::Filter;
use crate::events::Ending;
use crate::text::for_json;
use crate::timeline::{Call, CauseName, Needs, Observer, Request, RequestTime, Thread};

const GROUP_ROWS: usize = 1 << 16;

const TEXTS: [&str; 8] = ["host", "kind", "server", "address", "label", "ending", "comm", "cgroup"];
const NUMBERS: [&str; 16] = [
    "id",
    "parent_id",
    "key",
    "start_ns",
    "unix_ns",
    "ns",
    "pid",
    "tid",
    "request_bytes",
    "reply_bytes",
    "queued_ns",
    "call_ns",
    "running_ns",
    "waiting_ns",
    "blocked_ns",
    "unknown_ns",
];

/// A column of text within one row group.
#[derive(Default)]
struct Texts {
    places: FxHashMap<Vec<u8>, u32>,
    values: Vec<Option<Cell>>,
    rows: Vec<u32>,
}

#[derive(Default)]
struct Numbers {
    /// The values that are not null.
    values: Vec<i64>,
    presence: Vec<i16>,
}

/// What the rows of requests and of calls have in common.
struct Row<'a> {
    kind: &'static str,
    id: u32,
    parent_id: Option<u32>,
    key: u64,
    span: &'a std::ops::Range<u64>,
    thread: &'a Thread,
    /// The server's process, its address, and the label.
    names: [&'a [u8]; 3],
    ending: Ending,
    bytes: Option<[u64; 2]>,
    /// The last six of [`NUMBERS`], which only a request has.
    parts_ns: Option<[u64; 6]>,
}

pub struct RequestRows<'a, W: Write + Send> {
    filter: &'a Filter,
    origin: &'a Origin<'a>,
    /// After a failure, this holds the error and nothing more is written.
    file: Result<SerializedFileWriter<W>>,
    texts: [Texts; TEXTS.len()],
    numbers: [Numbers; NUMBERS.len()],
}

impl Texts {
    /// An empty text is null.
    fn push(&mut self, text: &[u8]) {
        let place = self.places.get(text).copied().unwrap_or_else(|| {
            self.values.push((!text.is_empty()).then(|| Cell::Text(for_json(text))));
            *self.places.entry(text.to_vec()).or_insert(self.values.len() as u32 - 1)
        });
        self.rows.push(place);
    }
}

impl<'a, W: Write + Send> RequestRows<'a, W> {
    pub fn new(filter: &'a Filter, origin: &'a Origin, out: W) -> Self {
        let texts = TEXTS.map(|name| format!("optional binary {name} (STRING);"));
        let numbers = NUMBERS.map(|name| format!("optional int64 {name};"));
        let file = open_file(
            &format!("message request {{ {}{} }}", texts.concat(), numbers.concat()),
            out,
        );
        Self { filter, origin, file, texts: Default::default(), numbers: Default::default() }
    }

    fn push(
        &mut self,
        Row { kind, id, parent_id, key, span, thread, names, ending, bytes, parts_ns }: Row,
    ) {
        let ([server, address, label], cgroup) =
            (names, thread.cgroup.as_ref().map_or(&[][..], |of| &of.path));
        let host = self.origin.host.unwrap_or_default();
        let texts = [
            host,
            kind.as_bytes(),
            server,
            address,
            label,
            ending.name().as_bytes(),
            thread.comm.bytes(),
            cgroup,
        ];
        self.texts.iter_mut().zip(texts).for_each(|(column, text)| column.push(text));
        let own = [
            Some(id.into()),
            parent_id.map(u64::from),
            Some(key).filter(|&key| key != 0),
            Some(span.start),
            self.origin.unix_offset_ns.map(|offset_ns| span.start.wrapping_add_signed(offset_ns)),
            Some(span.end - span.start),
            thread.pid.map(u64::from),
            Some(thread.tid.into()),
        ];
        let sizes = [0, 1].map(|place| bytes.map(|bytes| bytes[place]));
        let parts = [0, 1, 2, 3, 4, 5].map(|place| parts_ns.map(|parts_ns| parts_ns[place]));
        for (column, number) in
            self.numbers.iter_mut().zip(own.into_iter().chain(sizes).chain(parts))
        {
            column.values.extend(number.map(|number| number as i64));
            column.presence.push(number.is_some().into());
        }
        if self.texts[0].rows.len() == GROUP_ROWS {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let (texts, numbers) = (std::mem::take(&mut self.texts), std::mem::take(&mut self.numbers));
        if let Ok(file) = &mut self.file
            && !texts[0].rows.is_empty()
            && let Err(error) = write_group(file, texts, numbers)
        {
            self.file = Err(error);
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush();
        self.file?.close().map(drop)
    }
}

fn write_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    texts: [Texts; TEXTS.len()],
    numbers: [Numbers; NUMBERS.len()],
) -> Result<()> {
    let descriptions = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group()?;
    for (Texts { values, rows, .. }, description) in texts.into_iter().zip(descriptions) {
        let mut column = DictionaryColumn::new(values.into_iter());
        column.set_rows(&rows);
        column.append_to(&mut group, description, rows.len())?;
    }
    numbers
        .iter()
        .try_for_each(|column| write_times(&mut group, &column.values, Some(&column.presence)))?;
    group.close().map(drop)
}

impl<W: Write + Send> Observer for RequestRows<'_, W> {
    fn needs(&mut self) -> Needs {
        Needs { joins_requests: true, ..Needs::USUAL }
    }

    fn request_completed(&mut self, request: &Request, time: &RequestTime) {
        use CauseName::{
            Call, Idle, Io, Irq, Reclaim, Running, Sleep, Softirq, Steal, Task, Throttled, Unknown,
            Waker, Wakeup,
        };
        if !self.filter.selects_request(request) {
            return;
        }
        let sum = |causes: &[CauseName]| {
            causes
                .iter()
                .map(|&cause| time.by_cause_ns[cause as usize])
                .fold(0, u64::saturating_add)
        };
        let socket = request.socket.as_deref();
        self.push(Row {
            kind: "request",
            id: request.id,
            parent_id: request.parent_id,
            key: socket.map_or(0, |socket| socket.key),
            span: &request.span,
            thread: request.first_thread(),
            names: [request.server.process.bytes(), &request.server.address, &request.label],
            ending: request.ending,
            bytes: socket
                .map(|socket| [socket.request_bytes, socket.reply_bytes])
                .filter(|&bytes| bytes != [0; 2]),
            parts_ns: Some([
                request.queued_ns,
                sum(&[Call]),
                sum(&[Running, Reclaim, Steal]),
                sum(&[Task, Irq, Softirq, Throttled, Idle, Wakeup]),
                sum(&[Waker, Sleep, Io]),
                sum(&[Unknown]),
            ]),
        });
    }

    fn call_ended(&mut self, call: &Call) {
        if self.filter.selects_call(call) {
            self.push(Row {
                kind: "call",
                id: call.id,
                parent_id: call.parent_id,
                key: call.key,
                span: &call.span,
                thread: &call.thread,
                names: [&[], &call.peer, &call.label],
                ending: call.ending,
                bytes: Some([call.request_bytes, call.reply_bytes])
                    .filter(|&bytes| bytes != [0; 2]),
                parts_ns: None,
            });
        }
    }
}
