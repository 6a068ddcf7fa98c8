//! The Parquet export, which has a row for each segment, or for each request and call.
//!
//! For segments, one thread reads the recording into batches of rows, and another writes each batch as a row group.

mod batch;
mod columns;
mod dictionary;
mod requests;
mod segments;

use std::io::{self, Write};
use std::sync::mpsc;

use anyhow::{Result, ensure};
use columns::Origin;
use parquet::errors::ParquetError;
use requests::RequestRows;
use segments::SegmentRows;

use super::options::{ExportOptions, Table};
use crate::events::perf_data::features;
use crate::events::perf_data::features::id;
use crate::text::Printable;
use crate::timeline::Observer;
use crate::timeline::replay::Replay;

pub fn write(
    options: &ExportOptions,
    replay: &Replay,
    out: &mut (impl Write + Send),
) -> Result<()> {
    let features = &options.file.index.contents.features;
    let origin = Origin {
        host: features::string(features, id::HOSTNAME),
        unix_offset_ns: features::unix_offset_ns(features),
    };
    if options.table == Table::Requests {
        let (coverage, mut replay) = (replay.coverage, *replay);
        ensure!(
            coverage.has_sockets || coverage.has_requests,
            "{} has no requests; record them with `perfweave record --sockets`",
            Printable::path(&options.file.path)
        );
        replay.follows_sockets = coverage.has_sockets;
        let mut rows = RequestRows::new(&options.filter, &origin, out);
        replay.play("Exporting", &mut rows as &mut dyn Observer)?;
        return rows.finish().map_err(unwrapped);
    }
    let (batches, filled) = mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| columns::write_file(filled.into_iter(), &origin, out));
        let read = replay.play("Exporting", SegmentRows::new(&options.filter, batches));
        let read = read.map(SegmentRows::finish);
        let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written.map_err(unwrapped).and(read)
    })
}

/// Returns the rows that would be written, each with its thread's tid and its request's label.
#[cfg(test)]
pub fn rows(
    replay: &Replay,
    filter: &crate::analysis::Filter,
) -> Vec<(u32, batch::Row, Option<Vec<u8>>)> {
    let (batches, filled) = mpsc::sync_channel(16);
    replay.play("", SegmentRows::new(filter, batches)).unwrap().finish();
    let mut all = Vec::new();
    for batch::Batch { threads, labels, .. } in filled {
        for (thread, rows) in threads {
            all.extend(rows.into_iter().map(|row| {
                let label = row.label.checked_sub(1).map(|place| labels[place as usize].to_vec());
                (thread.tid, row, label)
            }));
        }
    }
    all
}

/// Takes the I/O error out of a Parquet error, so that the caller can recognise a full disk or a closed pipe.
fn unwrapped(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(inner) => {
            inner.downcast::<io::Error>().map_or_else(anyhow::Error::from_boxed, |io| (*io).into())
        }
        error => error.into(),
    }
}
