//! Defines the columns of the Parquet export, and writes the file that holds them.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::data_type::Int64Type;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::batch::{Batch, Row};
use super::dictionary::{Cell, DictionaryColumn};
use crate::text::for_json;
use crate::timeline::{CauseName, State, Thread, describe};
use crate::views::json::cgroup;

/// Where and when the recording was made.
pub struct Origin<'a> {
    pub host: Option<&'a [u8]>,
    pub unix_offset_ns: Option<i64>,
}

#[derive(Clone, Copy)]
enum Source {
    Host,
    Time(fn(&Row) -> u64),
    UnixTime,
    OfThread(fn(&Thread) -> Option<Cell>),
    OfCulprit(fn(&Thread) -> Option<Cell>),
    /// The first function makes a table of values from the batch, and the second gives a row's index in that table.
    Listed(fn(&Batch) -> Vec<Option<Cell>>, fn(&Row) -> u32),
}

const TEXT: &str = "optional binary {} (STRING)";
const NUMBER: &str = "optional int32 {}";
/// Times are signed integers, because Spark reads neither unsigned numbers nor timestamps in nanoseconds.
const TIME: &str = "required int64 {}";
const STATES: [State; 5] =
    [State::Running, State::Blocked, State::Waking, State::Waiting, State::Unknown];

const COLUMNS: [(&str, &str, Source); 27] = [
    ("host", TEXT, Source::Host),
    ("start_ns", TIME, Source::Time(|row| row.start_ns)),
    ("unix_ns", "optional int64 {}", Source::UnixTime),
    ("ns", TIME, Source::Time(|row| row.ns)),
    (
        "state",
        TEXT,
        Source::Listed(|_| STATES.map(|state| text(state.name())).into(), |row| row.state as u32),
    ),
    (
        "cause",
        TEXT,
        Source::Listed(
            |_| CauseName::ALL.map(|cause| text(cause.as_str())).into(),
            |row| row.cause as u32,
        ),
    ),
    ("cpu", NUMBER, Source::Listed(cpus, |row| row.cpu.into())),
    (
        "pid",
        NUMBER,
        Source::OfThread(|thread| Some(Cell::Number(thread.pid.unwrap_or(thread.tid)))),
    ),
    ("tid", NUMBER, Source::OfThread(tid)),
    ("comm", TEXT, Source::OfThread(comm)),
    ("cgroup", TEXT, Source::OfThread(cgroup)),
    ("pod_name", TEXT, Source::OfThread(cgroup_name::<1>)),
    ("namespace", TEXT, Source::OfThread(cgroup_name::<0>)),
    ("culprit_tid", NUMBER, Source::OfCulprit(tid)),
    ("culprit_comm", TEXT, Source::OfCulprit(comm)),
    ("culprit_cgroup", TEXT, Source::OfCulprit(cgroup)),
    (
        "resource_kind",
        TEXT,
        Source::Listed(|of| table(&of.resources, |of| text(of.kind.name())), |row| row.resource),
    ),
    (
        "resource_name",
        TEXT,
        Source::Listed(
            |of| table(&of.resources, |of| name(&describe::resource_name(of))),
            |row| row.resource,
        ),
    ),
    ("request_label", TEXT, Source::Listed(|of| table(&of.labels, text), |row| row.label)),
    ("stalled_ns", TIME, Source::Time(|row| row.stalled_ns)),
    ("container_name", TEXT, Source::OfThread(cgroup_name::<2>)),
    ("unit", TEXT, Source::OfThread(cgroup_name::<3>)),
    ("culprit_pod_name", TEXT, Source::OfCulprit(cgroup_name::<1>)),
    ("culprit_namespace", TEXT, Source::OfCulprit(cgroup_name::<0>)),
    ("culprit_container_name", TEXT, Source::OfCulprit(cgroup_name::<2>)),
    ("culprit_unit", TEXT, Source::OfCulprit(cgroup_name::<3>)),
    (
        "summed",
        NUMBER,
        Source::Listed(
            |_| vec![Some(Cell::Number(0)), Some(Cell::Number(1))],
            |row| row.is_summed.into(),
        ),
    ),
];

fn text(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Option<Cell> {
    Some(Cell::Text(for_json(bytes.as_ref())))
}

/// Returns the cell for a name, which is null if the name is empty.
fn name(bytes: &[u8]) -> Option<Cell> {
    text(bytes).filter(|_| !bytes.is_empty())
}

fn tid(thread: &Thread) -> Option<Cell> {
    thread.single_tid().map(Cell::Number)
}

fn comm(thread: &Thread) -> Option<Cell> {
    if thread.is_several { name(thread.comm.bytes()) } else { text(thread.comm.bytes()) }
}

fn cgroup(thread: &Thread) -> Option<Cell> {
    text(&thread.cgroup.as_ref()?.path)
}

/// Returns one of the names of the thread's cgroup. `KEY` is an index into [`cgroup::NAME_KEYS`].
fn cgroup_name<const KEY: usize>(thread: &Thread) -> Option<Cell> {
    name(cgroup::names(thread.cgroup.as_deref())[KEY])
}

/// Makes a table that a batch's references can index. It begins with a null, because a reference of zero means none.
fn table<T>(items: &[T], cell: impl Fn(&T) -> Option<Cell>) -> Vec<Option<Cell>> {
    [None].into_iter().chain(items.iter().map(cell)).collect()
}

fn cpus(batch: &Batch) -> Vec<Option<Cell>> {
    let last = batch.threads.iter().flat_map(|(_, rows)| rows).map(|row| row.cpu).max();
    (0..=u32::from(last.unwrap_or(0))).map(|place| place.checked_sub(1).map(Cell::Number)).collect()
}

fn each_row<T>(batch: &Batch, of: impl Fn(&Row) -> T) -> Vec<T> {
    let mut values = Vec::with_capacity(batch.rows);
    batch.threads.iter().for_each(|(_, rows)| values.extend(rows.iter().map(&of)));
    values
}

pub fn open_file<W: Write + Send>(schema: &str, out: W) -> Result<SerializedFileWriter<W>> {
    // These properties apply only to the columns of times. `DictionaryColumn` encodes the other columns itself.
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_BINARY_PACKED)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .build();
    SerializedFileWriter::new(out, Arc::new(parse_message_type(schema)?), Arc::new(properties))
}

pub fn write_file(
    batches: impl Iterator<Item = Batch>,
    origin: &Origin,
    out: impl Write + Send,
) -> Result<()> {
    let fields = COLUMNS.map(|(name, declaration, _)| declaration.replace("{}", name) + ";");
    let mut file = open_file(&format!("message segment {{ {} }}", fields.concat()), out)?;
    let descriptions = file.schema_descr().columns().to_vec();
    for batch in batches.filter(|batch| batch.rows > 0) {
        let mut group = file.next_row_group()?;
        let culprits = each_row(&batch, |row| row.culprit);
        for (&(.., source), description) in COLUMNS.iter().zip(&descriptions) {
            let listed = |table: Vec<_>, places: &[u32]| {
                let mut column = DictionaryColumn::new(table.into_iter());
                column.set_rows(places);
                column
            };
            let column = match source {
                Source::Time(of) => {
                    write_times(&mut group, &each_row(&batch, |row| of(row) as i64), None)?;
                    continue;
                }
                Source::UnixTime => {
                    let shifted = |offset_ns| {
                        each_row(&batch, |row| (row.start_ns as i64).wrapping_add(offset_ns))
                    };
                    let presence = vec![origin.unix_offset_ns.is_some().into(); batch.rows];
                    write_times(
                        &mut group,
                        &origin.unix_offset_ns.map_or(Vec::new(), shifted),
                        Some(&presence),
                    )?;
                    continue;
                }
                Source::Host => listed(vec![origin.host.and_then(text)], &vec![0; batch.rows]),
                Source::OfThread(of) => {
                    let mut column =
                        DictionaryColumn::new(batch.threads.iter().map(|(thread, _)| of(thread)));
                    batch
                        .threads
                        .iter()
                        .enumerate()
                        .for_each(|(place, (_, rows))| column.add_run(place, rows.len()));
                    column
                }
                Source::OfCulprit(of) => {
                    listed(table(&batch.threads, |(thread, _)| of(thread)), &culprits)
                }
                Source::Listed(table, place) => listed(table(&batch), &each_row(&batch, place)),
            };
            column.append_to(&mut group, description.clone(), batch.rows)?;
        }
        group.close()?;
    }
    file.close().map(drop)
}

pub fn write_times(
    group: &mut SerializedRowGroupWriter<impl Write + Send>,
    times_ns: &[i64],
    presence: Option<&[i16]>,
) -> Result<()> {
    let Some(mut column) = group.next_column()? else { return Ok(()) };
    column.typed::<Int64Type>().write_batch(times_ns, presence, None)?;
    column.close()
}
