//! The sink of a live recording: a perf.data being written.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::encode::{Encoder, FileState, RecordCounts};
use crate::events::catalog::{Catalog, id_of};
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::features;
use crate::events::perf_data::features::Features;
use crate::events::perf_data::record::{Builder, Origin, TaskId, kind};
use crate::events::perf_data::rounds::Rounds;
use crate::events::perf_data::side_band::{KernelCode, SideBand};
use crate::events::perf_data::writer::{Finished, Style, Writer};
use crate::events::{Event, Mapping};
use crate::host::description;
use crate::programs::binaries::copier::{BinaryCopier, SampledBinaries};
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{SchedEvent, SchedEventKind, Sink};

/// The interval between flushes. It is a little under the tick of `record`, so that each tick flushes.
const FLUSH_INTERVAL: Duration = Duration::from_millis(150);

/// Where the kernel keeps its code.
#[derive(Default)]
pub struct KernelLayout {
    /// The kernel's own image, followed by its modules.
    pub images: Vec<KernelCode>,
    pub bpf_programs: Vec<KernelCode>,
    /// The instruction address that the samples of each of our tracepoints are given.
    pub tracepoint_ips: Vec<u64>,
}

pub struct Recording {
    writer: Writer<RecordCounts>,
    state: FileState,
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
            state: FileState::new(catalog, &kernel.tracepoint_ips, start_ns),
            rounds: Rounds::default(),
            flushed: Instant::now(),
            hits: copier.list_for_new_file(),
        };
        recording.put_kernel(kernel, &catalog.events[0].attr);
        recording.hits.note_modules(kernel.images.iter().skip(1).map(|module| &module.name[..]));
        recording.flush();
        Ok(recording)
    }

    /// Starts a recording for tests and benchmarks. It has each of our tracepoints, and nothing from this machine's
    /// kernel.
    #[cfg(any(test, feature = "unstable-bench"))]
    pub fn of_made_up_events(file: File, style: Style) -> io::Result<(Self, Catalog)> {
        use crate::events::catalog::{PerfEvent, own_tracepoints};
        use crate::events::perf_data::attr;

        let mut catalog = Catalog::default();
        let attr = Attr::new(attr::kind::SOFTWARE, attr::software::CPU_CLOCK);
        catalog.add(&PerfEvent { name: "cpu-clock".into(), attr, format: None });
        own_tracepoints().for_each(|tracepoint| catalog.add_own(tracepoint));
        let kernel = KernelLayout {
            tracepoint_ips: vec![0; own_tracepoints().count()],
            ..Default::default()
        };
        let template = FileTemplate { style, catalog, features: Features::default(), kernel };
        Ok((Self::start(file, &template, &BinaryCopier::start(None)?, 0)?, template.catalog))
    }

    fn put_kernel(&mut self, kernel: &KernelLayout, attr: &Attr) {
        let origin = Origin { task: TaskId::IDLE, time_ns: 0, cpu: 0, id: id_of(0) };
        let out = self.writer.records();
        kernel.images.iter().for_each(|image| image.encode_as_mapping(out, &origin, attr));
        for program in &kernel.bpf_programs {
            program.encode_as_bpf_symbol(out, &origin, attr);
        }
        Builder::new(out, kind::FINISHED_INIT, 0).finish();
    }

    /// Flushes if the last flush is [`FLUSH_INTERVAL`] ago, so that a killed recorder loses little even when events are
    /// few.
    pub fn flush_if_stale(&mut self) {
        if self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.flush();
        }
        self.hits.copy_growing(false);
    }

    #[inline(always)]
    fn encoder<'a>(&'a mut self, time_ns: u64, cpu: u32, tasks: &'a TaskTable) -> Encoder<'a> {
        Encoder { file: &mut self.state, out: self.writer.records(), time_ns, cpu, tasks }
    }

    #[inline(always)]
    fn end_event(&mut self, time_ns: u64) {
        self.rounds.note(time_ns);
        if self.writer.is_due() {
            self.end_piece();
        }
    }

    #[cold]
    fn end_piece(&mut self) {
        self.writer.end_piece(self.rounds.try_to_end(), &self.state.counts);
    }

    fn flush(&mut self) {
        self.flushed = Instant::now();
        let ends_round = self.writer.has_records() && self.rounds.try_to_end();
        self.writer.flush(ends_round, &self.state.counts);
    }

    pub fn written(&self) -> (RecordCounts, u64) {
        (self.state.counts, self.writer.bytes_so_far())
    }

    /// Returns the file's size so far. That includes data that is not yet written, as far as its size is known.
    #[inline]
    pub fn bytes_so_far(&self) -> u64 {
        self.writer.bytes_so_far()
    }

    pub fn has_failed(&self) -> bool {
        self.writer.has_failed()
    }

    pub fn finish(mut self, end_ns: u64, tasks: &TaskTable) -> io::Result<Finished<RecordCounts>> {
        let time_ns = end_ns.max(self.rounds.newest_ns());
        self.encoder(time_ns, 0, tasks).end(end_ns);
        self.flush();
        self.hits.copy_growing(true);
        // On a full disk the header takes the place of records, so only the first try has the made-up binaries.
        let (build_ids, made_up) = (self.hits.section(), Cell::new(self.hits.made_up()));
        self.writer.finish(|written| {
            let times_ns = [written.first_sample_ns, written.last_sample_ns];
            let times = features::encode_sample_time(times_ns, &made_up.take());
            [(features::id::BUILD_ID, build_ids.clone()), (features::id::SAMPLE_TIME, times)].into()
        })
    }
}

impl Sink for Recording {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        if let Some(record) = event.record().filter(|record| record.kind() == kind::MMAP)
            && let Some(SideBand::Mmap(module)) = SideBand::parse(&record.bytes, &Attr::new(0, 0))
        {
            self.hits.note_modules([module.path]);
        }
        self.encoder(event.time_ns, event.cpu, tasks).event(&event.body);
        self.end_event(event.time_ns);
    }

    #[inline(always)]
    fn accept_sched(&mut self, SchedEvent { time_ns, cpu, kind }: SchedEvent, tasks: &TaskTable) {
        let mut encoder = self.encoder(time_ns, cpu, tasks);
        match kind {
            SchedEventKind::Switch(switch, comms) => encoder.switch(switch, comms),
            SchedEventKind::Enqueue(enqueue, comm) => encoder.enqueue(enqueue, comm),
        }
        self.end_event(time_ns);
    }

    fn note_hit(&mut self, pid: u32, mapping: &Mapping) {
        self.hits.note(pid, mapping);
    }

    fn expect_late_events(&mut self, time_ns: Option<u64>) {
        self.rounds.expect_late_events(time_ns);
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

        let times_ns =
            open(&file).unwrap().sorted_records().into_iter().map(|(time_ns, _)| time_ns);
        assert_eq!(times_ns.filter(|&time_ns| time_ns != 0).collect::<Vec<_>>(), [80, 90, 100]);
    }
}
