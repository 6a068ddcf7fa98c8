//! Prints each period, as a table or as a line of JSON.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::Receiver;

use serde::Serialize;

use super::period::{Options, Period};
use super::sink::Message;
use super::table::{Column, Table, heading};
use crate::text::{count, say};
use crate::views::json::latency;

/// The most columns that a line may take. Below this limit, a line is as long as its names need.
const COLUMNS_LIMIT: usize = 200;

#[derive(Serialize)]
struct JsonLine<'a> {
    start_ns: u64,
    unix_ns: u64,
    #[serde(flatten)]
    latency: latency::Report<'a>,
}

pub fn run(options: &Options, messages: Receiver<Message>) -> io::Result<()> {
    let periods = messages.into_iter().filter_map(|message| match message {
        Message::Period(period) => Some(period),
        _ => None,
    });
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    for (number, period) in (0..options.count.unwrap_or(u64::MAX)).zip(periods) {
        if period.skipped > 0 {
            say!(
                "perfweave: the reader is too slow, so {} went unprinted",
                count(period.skipped, "interval")
            );
        }
        if let Some(report) = &period.sums.latency {
            let Period { span, unix_ns, .. } = &*period;
            let (start_ns, unix_ns) = (span.start, unix_ns.saturating_sub(span.end - span.start));
            let latency = latency::Report::new(report);
            serde_json::to_writer(&mut out, &JsonLine { start_ns, unix_ns, latency })?;
        } else {
            let (columns, gap) =
                (Column::all(options.counts_stalls), if number > 0 { "\n" } else { "" });
            let limit = if options.rows == 0 { usize::MAX } else { options.rows };
            let table = Table::new(&period, options.grouping, (columns, columns[0]), "", limit);
            let lines = table.text(&table.lines[..limit.min(table.lines.len())], COLUMNS_LIMIT);
            write!(out, "{gap}{}\n{}", heading(&period), lines.join("\n"))?;
        }
        writeln!(out).and_then(|()| out.flush())?;
    }
    Ok(())
}
