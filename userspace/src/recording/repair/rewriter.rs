//! The sink of a repair. It writes the file's records unchanged, with the added records among them.

use std::fs::File;
use std::io;

use crate::events::perf_data::attr::EventDesc;
use crate::events::perf_data::features;
use crate::events::perf_data::features::{Features, id};
use crate::events::perf_data::file_layout::Section;
use crate::events::perf_data::parse::Contents;
use crate::events::perf_data::record::{Header, Origin, kind};
use crate::events::perf_data::writer::{Style, Writer};
use crate::events::{Body, Event};
use crate::recording::pipeline::Sink;
use crate::recording::pipeline::sorter::Sorter;
use crate::recording::pipeline::task_table::TaskTable;

pub struct Rewriter {
    writer: Writer<()>,
    /// The event that added records belong to.
    first_event: EventDesc,
    /// This holds back the events that would overtake a sample that is waiting for its call chain.
    sorter: Sorter,
    oldest_late_ns: Option<u64>,
    /// Where each AUXTRACE record was written. perf uses this index to queue all of those records before it decodes
    /// any.
    aux_index: Vec<Section>,
}

impl Rewriter {
    /// Begins the new file. `contents` must have at least one event.
    pub fn start(file: File, style: Style, contents: Contents) -> io::Result<Self> {
        let writer = Writer::start(file, style, &contents.events, contents.features)?;
        Ok(Self {
            writer,
            first_event: contents.events[0].clone(),
            sorter: Sorter::default(),
            oldest_late_ns: None,
            aux_index: Vec::new(),
        })
    }

    #[inline]
    fn write(&mut self, event: &Event) {
        let offset = self.writer.bytes_so_far();
        match &event.body {
            Body::Record(record) => {
                if let Header { kind: kind::AUXTRACE, size, .. } = record.header() {
                    self.aux_index.push(Section { offset, size: size.into() });
                }
                self.writer.records().extend_from_slice(&record.bytes);
            }
            Body::Change(change) => {
                let record = change.to_record();
                let id = self.first_event.ids.first().copied().unwrap_or(0);
                let origin =
                    Origin { task: record.task(), time_ns: event.time_ns, cpu: event.cpu, id };
                record.encode(self.writer.records(), &origin, &self.first_event.attr);
            }
            _ => {}
        }
        if self.writer.is_due() {
            self.writer.end_piece(true, &());
        }
    }

    /// Completes the file, and returns its size in bytes.
    pub fn finish(mut self) -> io::Result<u64> {
        self.writer.flush(true, &());
        let index = features::Body::default().put(&self.aux_index.len()).put(&self.aux_index[..]);
        let late: Features = (!self.aux_index.is_empty())
            .then_some((id::AUXTRACE_INDEX, index.0))
            .into_iter()
            .collect();
        let finished = self.writer.finish(|()| late.clone())?;
        finished.failure.map_or(Ok(finished.bytes), Err)
    }
}

impl Sink for Rewriter {
    #[inline]
    fn accept(&mut self, event: Event, _: &TaskTable) {
        if self.oldest_late_ns.is_some() {
            self.sorter.push(event);
        } else {
            self.write(&event);
        }
    }

    fn has_failed(&self) -> bool {
        self.writer.has_failed()
    }

    fn expect_late_events(&mut self, time_ns: Option<u64>) {
        if std::mem::replace(&mut self.oldest_late_ns, time_ns) != time_ns {
            let mut sorter = std::mem::take(&mut self.sorter);
            sorter.release(time_ns.unwrap_or(u64::MAX)).for_each(|event| self.write(&event));
            self.sorter = sorter;
        }
    }
}
