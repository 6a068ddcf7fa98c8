//! The sink of a live recording: a perf.data being written.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::encode::Moment;
use super::stat_runtime::Runtimes;
use crate::binaries::copier::{BinaryCopier, SampledBinaries};
use crate::event::catalog::{Catalog, id_of};
use crate::event::perfweave_events::Fact;
use crate::event::{Body, Event, Lane, Mapping};
use crate::format::features::{self, Features};
use crate::format::record::{Builder, Origin, TaskId, kind};
use crate::format::rounds::Rounds;
use crate::format::side_band::{Comm, KernelCode};
use crate::format::writer::{Finished, Style, Writer};
use crate::host::description;
use crate::pipeline::task_table::TaskTable;
use crate::pipeline::{SchedEvent, SchedEventKind, Sink};
use crate::sched::kernel_waits::Waits;

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);

/// What the file holds so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    /// Switches, wake-ups, migrations and interrupts, without what is derived from them.
    pub scheduler_events: u64,
    /// Samples that came from perf_event.
    pub samples: u64,
    pub lost: [u64; Lane::NAMES.len()],
    pub first_sample_ns: u64,
    pub last_sample_ns: u64,
}

impl Written {
    /// The counts of two files together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            scheduler_events: self.scheduler_events + other.scheduler_events,
            samples: self.samples + other.samples,
            lost: std::array::from_fn(|lane| self.lost[lane] + other.lost[lane]),
            ..other
        }
    }

    #[inline]
    pub(super) fn note_sample(&mut self, time_ns: u64) {
        if time_ns <= self.first_sample_ns.wrapping_sub(1) {
            self.first_sample_ns = time_ns;
        }
        self.last_sample_ns = self.last_sample_ns.max(time_ns);
    }
}

/// Where the kernel keeps its code.
#[derive(Default)]
pub struct KernelLayout {
    /// The kernel proper, then its modules.
    pub images: Vec<KernelCode>,
    pub bpf_programs: Vec<KernelCode>,
    /// The address for the samples of each of our tracepoints.
    pub tracepoint_ips: Vec<u64>,
}

pub struct Recording {
    pub(super) writer: Writer<Written>,
    pub(super) catalog: Catalog,
    pub(super) written: Written,
    pub(super) runtimes: Runtimes,
    pub waits: Waits,
    pub(super) tracepoint_ips: Vec<u64>,
    pub(super) idle_comms: Vec<Comm>,
    rounds: Rounds,
    flushed: Instant,
    hits: SampledBinaries,
}

/// What every file of a session begins with.
pub struct FileTemplate {
    pub style: Style,
    pub catalog: Catalog,
    pub features: Features,
    pub kernel: KernelLayout,
}

impl Recording {
    pub fn start(
        file: File,
        template: &FileTemplate,
        copier: &BinaryCopier,
        start_ns: u64,
    ) -> io::Result<Self> {
        let FileTemplate { style, catalog, features, kernel } = template;
        let features = features
            .clone()
            .into_iter()
            .chain(catalog.features())
            .chain([description::clock_data()])
            .collect();
        let mut recording = Self {
            writer: Writer::start(file, *style, &catalog.events, features)?,
            catalog: catalog.clone(),
            written: Written::default(),
            runtimes: Runtimes::new(start_ns),
            tracepoint_ips: kernel.tracepoint_ips.clone(),
            waits: Waits::default(),
            idle_comms: Vec::new(),
            rounds: Rounds::default(),
            flushed: Instant::now(),
            hits: copier.list_for_new_file(),
        };
        recording.put_kernel(kernel);
        recording.flush();
        Ok(recording)
    }

    /// With each of our tracepoints, and nothing of this machine's kernel.
    #[cfg(any(test, feature = "unstable-bench"))]
    pub fn of_made_up_events(file: File, style: Style) -> io::Result<(Self, Catalog)> {
        use crate::event::catalog::PerfEvent;
        use crate::event::tracepoint::Tracepoint;
        use crate::format::attr::{self, Attr};

        let mut catalog = Catalog::default();
        let attr = Attr::new(attr::kind::SOFTWARE, attr::software::CPU_CLOCK);
        catalog.add(&PerfEvent { name: "cpu-clock".into(), attr, format: None });
        Tracepoint::ALL.iter().for_each(|&tracepoint| catalog.add_own(tracepoint));
        let kernel =
            KernelLayout { tracepoint_ips: vec![0; Tracepoint::ALL.len()], ..Default::default() };
        let template = FileTemplate { style, catalog, features: Features::default(), kernel };
        Ok((Self::start(file, &template, &BinaryCopier::start(None)?, 0)?, template.catalog))
    }

    fn put_kernel(&mut self, kernel: &KernelLayout) {
        let origin = Origin { task: TaskId::IDLE, time_ns: 0, cpu: 0, id: id_of(0) };
        let (out, attr) = (self.writer.records(), &self.catalog.events[0].attr);
        kernel.images.iter().for_each(|image| image.encode_as_mapping(out, &origin, attr));
        for program in &kernel.bpf_programs {
            program.encode_as_bpf_symbol(out, &origin, attr);
        }
        Builder::new(out, kind::FINISHED_INIT, 0).finish();
    }

    /// Keeps the file close behind events even when they are few, in case we are killed.
    pub fn flush_if_stale(&mut self) {
        if self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.flush();
        }
    }

    #[inline(always)]
    fn end_event(&mut self, time_ns: u64) {
        self.rounds.note(time_ns);
        if self.writer.is_due() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.flushed = Instant::now();
        let ends_round = !self.writer.records().is_empty() && self.rounds.try_to_end();
        self.writer.flush(ends_round, &self.written);
    }

    pub fn written(&self) -> (Written, u64) {
        (self.written, self.writer.bytes_so_far())
    }

    /// With what is not yet written, as far as its size is known.
    #[inline]
    pub fn bytes_so_far(&self) -> u64 {
        self.writer.bytes_so_far()
    }

    pub fn has_failed(&self) -> bool {
        self.writer.has_failed()
    }

    pub fn finish(mut self, end_ns: u64, tasks: &TaskTable) -> io::Result<Finished<Written>> {
        let time_ns = end_ns.max(self.rounds.newest_ns());
        for pending in self.runtimes.settle_all(time_ns) {
            self.put_runtime(Moment { time_ns, cpu: pending.cpu, tasks }, pending);
        }
        self.put_fact(Moment { time_ns, cpu: 0, tasks }, &Fact::End { end_ns });
        self.flush();
        let build_ids = self.hits.section();
        self.writer.finish(|written| {
            let times =
                features::Body::default().put(&[written.first_sample_ns, written.last_sample_ns]);
            [(features::id::BUILD_ID, build_ids.clone()), (features::id::SAMPLE_TIME, times.0)]
                .into()
        })
    }
}

impl Sink for Recording {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        let at = Moment { time_ns: event.time_ns, cpu: event.cpu, tasks };
        let comm = |tid| tasks.comm(tid).unwrap_or(Comm::UNKNOWN);
        match &event.body {
            Body::Switch(switch) => {
                self.put_switch(at, switch, [switch.prev.tid, switch.next_tid].map(comm))
            }
            Body::Enqueue(enqueue) => self.put_enqueue(at, enqueue, comm(enqueue.tid)),
            Body::Record(record) => {
                let out = self.writer.records();
                let start = out.len();
                out.extend_from_slice(&record.bytes);
                restamp(&mut out[start..], record.kind(), event.time_ns);
                if record.kind() == kind::SAMPLE {
                    self.written.samples += 1;
                    self.written.note_sample(event.time_ns);
                }
            }
            Body::Change(change) => self.put_change(at, change),
            Body::TaskEvent(task_event) => self.put_task_event(at, task_event),
            Body::Fact(fact) => self.put_fact(at, fact),
            Body::Gap(gap) => self.put_gap(at, gap),
            Body::Repair(repair) => self.put_repair(at, repair),
            Body::Snapshot(_) | Body::Trigger(_) => {}
        }
        self.end_event(event.time_ns);
    }

    #[inline(always)]
    fn accept_sched(&mut self, SchedEvent { time_ns, cpu, kind }: SchedEvent, tasks: &TaskTable) {
        let at = Moment { time_ns, cpu, tasks };
        match kind {
            SchedEventKind::Switch(switch, comms) => self.put_switch(at, switch, comms),
            SchedEventKind::Enqueue(enqueue, comm) => self.put_enqueue(at, enqueue, comm),
        }
        self.end_event(time_ns);
    }

    fn note_hit(&mut self, mapping: &Mapping) {
        self.hits.note(mapping);
    }

    fn expect_late_events(&mut self, time_ns: Option<u64>) {
        self.rounds.expect_late_events(time_ns);
    }
}

/// Writes the event's time into its record. They differ only for one that came too late to be put
/// in order. All our attrs keep the time in the same place.
fn restamp(record: &mut [u8], record_kind: u32, time_ns: u64) {
    let at = if record_kind == kind::SAMPLE { 32 } else { record.len().saturating_sub(24) };
    if let Some(field) = record.get_mut(at..at + 8) {
        field.copy_from_slice(&time_ns.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzing::{in_memory, open};
    use crate::testing::{record_event, sample};

    #[test]
    fn a_record_that_came_late_is_written_with_the_time_that_it_was_given() {
        let (file, tasks) = (in_memory(&[]), TaskTable::default());
        let (mut recording, catalog) =
            Recording::of_made_up_events(file.try_clone().unwrap(), Style::default()).unwrap();
        let (task, mut symbol) = (TaskId::main_thread(7), Vec::new());
        let origin = Origin { task, time_ns: 5, cpu: 0, id: id_of(0) };
        let code = KernelCode { name: "program".into(), start: 0x1000, end: 0x1100 };
        code.encode_as_bpf_symbol(&mut symbol, &origin, &catalog.attrs()[0]);
        recording.accept(Event { time_ns: 80, ..sample(5, task, 0x5000, &[]) }, &tasks);
        recording.accept(record_event(90, symbol), &tasks);
        recording.finish(100, &tasks).unwrap();

        let saved = open(&file).unwrap();
        let mut events = saved.sorted(None).unwrap();
        let times_ns = std::iter::from_fn(|| Some(events.next_event().unwrap()?.time_ns));
        assert_eq!(times_ns.filter(|&time_ns| time_ns != 0).collect::<Vec<_>>(), [80, 90, 100]);
    }
}
