//! The first pass over a saved file. It finds the facts that are known only once the whole file has been read, and
//! measures how far out of order the records are.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use indicatif::ProgressBar;
use rustc_hash::FxHashMap;

use super::omissions::{Marks, Omissions};
use super::sort_keys::{FAKE_TIMES_NS, RoundMarkers, SortKeys};
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::parse::{Contents, Damage, Input};
use crate::events::perf_data::record::{NO_CPU, Origin, Record, kind, misc};
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::SideBand;
use crate::programs::known::ServerSet;
use crate::programs::symbols::kernel_index::KernelIndex;

/// The number of records in a block. A file is sorted one block at a time.
pub const BLOCK_RECORDS: usize = 2048;

#[derive(Default)]
pub struct FileIndex {
    pub contents: Contents,
    pub damage: Damage,
    pub samples: u64,
    pub samples_by_event: Vec<u64>,
    pub lost: u64,
    pub omissions: Omissions,
    /// The spans of time in which rings overflowed, in order of their starts.
    pub losses: Vec<Loss>,
    /// The number of records that came after a round marker had promised that none so old would come.
    pub disordered: u64,
    pub has_aux_payloads: bool,
    /// The times of the first and last timed records. Both are zero if no record has a time.
    pub first_ns: u64,
    pub last_ns: u64,
    /// The range from the time of the first sample to that of the last. Both are zero if no sample has a time.
    pub sampled: Range<u64>,
    pub sampled_cpus: BTreeSet<u32>,
    pub kernel: KernelIndex,
    pub servers: ServerSet,
    /// Whether the file describes any process that predates the recording.
    pub has_snapshot: bool,
    pub program_changes: FxHashMap<u32, ProgramChanges>,
    /// For each block of records, the earliest sort key of all the records in later blocks.
    pub(super) horizons: Vec<u64>,
    /// For each block, whether its records are in order and no later block has an older record. Such a block needs no
    /// sorting.
    pub(super) is_in_order: Vec<bool>,
    /// The blocks at which reading can start, in order. The first block is not among them.
    entry_points: Vec<EntryPoint>,
}

#[derive(Clone, Copy)]
pub(super) struct EntryPoint {
    pub block: usize,
    pub offset: u64,
    /// The latest sort key of all the records before the block.
    pub newest_ns: u64,
}

/// A span of time in which a CPU's ring dropped records. A LOST record comes when the ring has room again, so the span
/// begins at the CPU's record before the LOST.
pub struct Loss {
    pub cpu: u32,
    pub span: Range<u64>,
}

/// The first and last times at which a pid's program changed, by a fork or an exec. An exit counts too, but only toward
/// `last_ns`.
#[derive(Clone, Copy)]
pub struct ProgramChanges {
    pub first_ns: u64,
    pub last_ns: u64,
}

#[derive(Default)]
struct Losses {
    in_rings: u64,
    in_hardware: u64,
    /// The sum of the totals that perf appends at exit. They include the losses of `in_rings`, and may have more.
    in_totals: u64,
}

/// An index being built.
#[derive(Default)]
struct Pass {
    index: FileIndex,
    keys: SortKeys,
    rounds: RoundMarkers,
    /// For each block, the sort key of its last record, or `None` if its records are out of order.
    last_keys: Vec<Option<u64>>,
    last_cpu: u32,
    last_on_cpu_ns: Vec<u64>,
}

impl Pass {
    #[inline(always)]
    fn note_time(&mut self, record_kind: u32, &Origin { time_ns, cpu, .. }: &Origin) {
        let index = &mut self.index;
        if let (Some(earliest), Some(last_key)) =
            (index.horizons.last_mut(), self.last_keys.last_mut())
        {
            let key = self.keys.of(record_kind, time_ns);
            *earliest = key.min(*earliest);
            *last_key = last_key.filter(|&last| last <= key).map(|_| key);
        }
        if (1..FAKE_TIMES_NS).contains(&time_ns) {
            index.first_ns = index.first_ns.min(time_ns);
            self.rounds.note_time(time_ns);
            index.disordered += u64::from(time_ns < self.rounds.promised_ns);
            let before_ns =
                std::mem::replace(&mut self.last_on_cpu_ns[cpu.min(CPU_LIMIT) as usize], time_ns);
            if record_kind == kind::LOST {
                index.losses.push(Loss { cpu, span: before_ns.min(time_ns)..time_ns });
            }
        }
    }

    #[inline(always)]
    fn note_sample(&mut self, event: u32, &Origin { time_ns, cpu, .. }: &Origin) {
        let index = &mut self.index;
        index.samples += 1;
        if index.samples_by_event.len() <= event as usize {
            index.samples_by_event.resize(event as usize + 1, 0);
        }
        index.samples_by_event[event as usize] += 1;
        if (1..FAKE_TIMES_NS).contains(&time_ns) {
            let Range { start, end } = index.sampled;
            index.sampled = if end == 0 { time_ns } else { time_ns.min(start) }..time_ns.max(end);
        }
        if std::mem::replace(&mut self.last_cpu, cpu) != cpu && cpu < CPU_LIMIT {
            index.sampled_cpus.insert(cpu);
        }
    }
}

/// Returns whether the file can be sorted by time. perf sorts a file only if its side-band records have times too.
pub fn is_timed(contents: &Contents) -> bool {
    contents.events.first().is_some_and(|first| Origin::trailer_bytes(&first.attr) > 0)
}

impl FileIndex {
    pub fn build(input: &Input, progress: &ProgressBar) -> io::Result<Self> {
        let mut pass = Pass {
            index: Self { first_ns: u64::MAX, ..Self::default() },
            last_cpu: NO_CPU,
            last_on_cpu_ns: vec![0; CPU_LIMIT as usize + 1],
            ..Pass::default()
        };
        let (mut reader, mut losses) = (input.records()?, Losses::default());
        let (mut left_in_block, mut marks) = (0, Marks::default());
        loop {
            left_in_block -= reader.visit_plain_samples(left_in_block, |event, sample, _| {
                pass.note_time(kind::SAMPLE, &sample.origin);
                pass.note_sample(event, &sample.origin);
                marks.note(event, sample);
            });
            if left_in_block == 0
                && let (block @ 1.., Some(offset)) = (pass.index.horizons.len(), reader.offset())
            {
                pass.index.entry_points.push(EntryPoint {
                    block,
                    offset,
                    newest_ns: pass.keys.newest_ns,
                });
            }
            let Some((record, origin)) = reader.next_record()? else { break };
            marks.look_up_events(&reader.contents);
            if left_in_block == 0 {
                left_in_block = BLOCK_RECORDS;
                pass.index.horizons.push(u64::MAX);
                pass.last_keys.push(Some(0));
                progress.set_position(reader.bytes_read());
            }
            left_in_block -= 1;
            if record.kind() == kind::FINISHED_ROUND {
                pass.rounds.note_marker();
                continue;
            }
            pass.note_time(record.kind(), &origin);
            if record.kind() == kind::SAMPLE {
                pass.note_sample(record.event, &origin);
                if marks.is_marking(record.event)
                    && let Some(sample) = Sample::parse(
                        &record.bytes,
                        &reader.contents.events[record.event as usize].attr,
                    )
                {
                    marks.note(record.event, &sample);
                }
            } else if let Some(event) = reader.contents.events.get(record.event as usize) {
                pass.index.note(&record, &origin, &event.attr, &mut losses);
            }
        }
        let Pass {
            mut index,
            rounds: RoundMarkers { newest_ns, .. },
            last_keys,
            last_on_cpu_ns,
            ..
        } = pass;

        // So far each horizon holds its own block's earliest key. Replace that with the earliest key of all later
        // blocks.
        let mut later_ns = u64::MAX;
        for horizon in index.horizons.iter_mut().rev() {
            later_ns = std::mem::replace(horizon, later_ns).min(later_ns);
        }
        let blocks = last_keys.iter().zip(&index.horizons);
        index.is_in_order =
            blocks.map(|(last, &later_ns)| last.is_some_and(|last| last <= later_ns)).collect();
        if losses.in_totals > losses.in_rings {
            // Some ring was still full at the end. Nothing says which, so every CPU that has records gets a loss.
            let cpus = (0..).zip(last_on_cpu_ns).filter(|&(_, last_ns)| last_ns != 0);
            index
                .losses
                .extend(cpus.map(|(cpu, last_ns)| Loss { cpu, span: last_ns..newest_ns + 1 }));
        }
        index.kernel.finish();
        index.losses.sort_by_key(|loss| loss.span.start);
        index.lost = losses.in_rings.max(losses.in_totals).saturating_add(losses.in_hardware);
        (index.first_ns, index.last_ns) = (index.first_ns.min(newest_ns), newest_ns);
        index.disordered *= u64::from(is_timed(&reader.contents));
        index.samples_by_event.resize(reader.contents.events.len(), 0);
        index.omissions = Omissions::new(&reader.damage, &marks, index.lost);
        (index.contents, index.damage) = (reader.contents, reader.damage);
        Ok(index)
    }

    fn note(&mut self, record: &Record, origin: &Origin, attr: &Attr, losses: &mut Losses) {
        let (header, mut body) = (record.header(), record.body());
        let mut add_to = |sum: &mut u64, skipped_words| {
            *sum = sum.saturating_add(body.words(skipped_words).and(body.u64()).unwrap_or(0))
        };
        match header.kind {
            kind::LOST => add_to(&mut losses.in_rings, 1),
            kind::LOST_SAMPLES if header.misc & misc::LOST_SAMPLES_FILTERED != 0 => {}
            kind::LOST_SAMPLES if origin.time_ns == 0 => add_to(&mut losses.in_totals, 0),
            kind::LOST_SAMPLES => add_to(&mut losses.in_hardware, 0),
            kind::MMAP | kind::MMAP2 | kind::KSYMBOL => {
                _ = self.kernel.note(record, attr, origin.time_ns)
            }
            kind::AUXTRACE => self.has_aux_payloads = true,
            _ => {}
        }
        let time_ns = origin.time_ns;
        let side_band = SideBand::parse(&record.bytes, attr);
        if let Some(SideBand::Comm { comm, .. }) = side_band {
            self.servers.note_thread_name(comm.bytes());
        }
        let (task, first_ns) = match side_band {
            Some(SideBand::Mmap(mmap)) if time_ns == 0 => return self.has_snapshot |= mmap.is_user,
            Some(SideBand::Fork { task, .. } | SideBand::Comm { task, is_exec: true, .. }) => {
                (task, time_ns)
            }
            Some(SideBand::Exit { task, .. }) => (task, u64::MAX),
            _ => return,
        };
        if time_ns != 0 && task.pid == task.tid {
            let changes = self
                .program_changes
                .entry(task.pid)
                .or_insert(ProgramChanges { first_ns, last_ns: time_ns });
            *changes = ProgramChanges {
                first_ns: changes.first_ns.min(first_ns),
                last_ns: changes.last_ns.max(time_ns),
            };
        }
    }

    /// Returns the last place from which reading still finds every record of `time_ns` or later. Returns `None` if that
    /// place is the file's start.
    pub(super) fn entry_point(&self, time_ns: u64) -> Option<EntryPoint> {
        self.entry_points[..self.entry_points.partition_point(|at| at.newest_ns < time_ns)]
            .last()
            .copied()
    }

    /// Returns whether a reader that has reached `from_ns` would read less by starting anew for `to_ns`.
    pub fn can_skip(&self, from_ns: u64, to_ns: u64) -> bool {
        self.entry_point(to_ns).is_some_and(|at| at.newest_ns > from_ns)
    }

    pub fn attrs(&self) -> Vec<Attr> {
        self.contents.events.iter().map(|event| event.attr).collect()
    }

    /// Returns whether, as far as this file shows, the process runs one program from `time_ns` on and is alive at the
    /// end.
    pub fn is_unchanged_since(&self, pid: u32, time_ns: u64) -> bool {
        self.program_changes.get(&pid).is_none_or(|changes| changes.last_ns <= time_ns)
    }

    /// Returns whether, as far as this file shows, the process runs one program from the file's start until `time_ns`.
    pub fn is_unchanged_until(&self, pid: u32, time_ns: u64) -> bool {
        self.program_changes.get(&pid).is_none_or(|changes| changes.first_ns > time_ns)
    }
}
