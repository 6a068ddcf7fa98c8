//! Tests the live pipeline against a simulated machine whose rings drop records at random. A model of how perf reads a
//! file judges the output.

use std::collections::HashMap;
use std::sync::Arc;

use proptest::prelude::{any, prop, proptest};

use super::LivePipeline;
use super::task_info::TaskInfoSource;
use super::task_table::TaskTable;
use crate::events::address_space::AddressSpace;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::Comm;
use crate::events::{
    Body, Change, Event, Gap, Lane, MapListing, Mapping, Provenance, TaskEvent, TaskEventKind,
};
use crate::testing::{chain_attr, mapping, sample, seeded};

const CODE: u64 = 0x40_0000;

/// Returns the name of program `n`, which is "n". Each program maps a file of its name at the same address, [`CODE`].
fn name(program: u64) -> Comm {
    Comm::new(program.to_string().as_bytes())
}

fn code(program: u64) -> Mapping {
    mapping(CODE, CODE + 4096, &program.to_string())
}

/// Each process's program and when it began, as /proc would show them at the end.
#[derive(Clone, Default)]
struct Machine(HashMap<u32, (u64, u64)>);

impl Machine {
    fn program_at(&self, pid: u32, time_ns: u64) -> Option<u64> {
        self.0.get(&pid).filter(|(_, start_ns)| *start_ns <= time_ns).map(|(program, _)| *program)
    }
}

impl TaskInfoSource for Machine {
    const DESCRIBES_OLDER_TASKS: bool = true;

    fn name(
        &mut self,
        TaskId { tid, .. }: TaskId,
        time_ns: u64,
        _: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        Some((TaskId::main_thread(tid), name(self.program_at(tid, time_ns)?), Provenance::Observed))
    }

    fn mappings(
        &mut self,
        task: TaskId,
        time_ns: u64,
        _: &TaskTable,
    ) -> Option<(MapListing, Provenance)> {
        let mappings = vec![code(self.program_at(task.pid, time_ns)?)];
        Some((MapListing { mappings, read_ns: time_ns }, Provenance::Observed))
    }
}

struct Simulation {
    machine: Machine,
    events: Vec<Event>,
    /// For each sample, its pid, the program that the process was running, and its time.
    truth: Vec<(u32, u64, u64)>,
}

impl Simulation {
    /// Runs the steps. Each gives an action, the pid to apply it to, and whether the side-band drops its records.
    fn run(steps: &[(u8, u32, bool)]) -> Self {
        let mut this = Self { machine: Machine::default(), events: Vec::new(), truth: Vec::new() };
        this.exec(TaskId::main_thread(1), 1, false);
        for &(action, pid, is_lost) in steps {
            let (task, parent, now_ns) =
                (TaskId::main_thread(pid), TaskId::main_thread(1), this.now_ns());
            match (this.machine.program_at(pid, now_ns), action) {
                (None, _) => {
                    let program = this.machine.0[&1].0;
                    this.side_band(Change::Fork { task, parent, inherits: true }, is_lost);
                    this.probe(task, program, TaskEventKind::Fork { parent });
                    this.machine.0.insert(pid, (program, now_ns));
                }
                (Some(_), 0) => this.exec(task, now_ns, is_lost),
                (Some(program), 1) if pid != 1 => {
                    this.probe(task, program, TaskEventKind::Exit { prio: 0 });
                    this.side_band(Change::Exit { task, parent }, is_lost);
                    this.machine.0.remove(&pid);
                }
                (Some(program), _) => {
                    this.events.push(sample(now_ns, task, CODE, &[]));
                    this.truth.push((pid, program, now_ns));
                }
            }
        }
        this
    }

    fn now_ns(&self) -> u64 {
        10 + self.events.len() as u64
    }

    fn exec(&mut self, task: TaskId, program: u64, is_lost: bool) {
        self.machine.0.insert(task.pid, (program, self.now_ns()));
        self.probe(task, program, TaskEventKind::ProgramStart);
        self.side_band(Change::Comm { task, comm: name(program), is_exec: true }, is_lost);
        self.side_band(
            Change::Map { task, mapping: Arc::new(code(program)), is_wanted: true },
            is_lost,
        );
    }

    fn probe(&mut self, task: TaskId, program: u64, kind: TaskEventKind) {
        let body = Body::TaskEvent(TaskEvent { task, comm: name(program), kind });
        self.events.push(Event { time_ns: self.now_ns(), cpu: 0, body });
    }

    fn side_band(&mut self, change: Change, is_lost: bool) {
        let time_ns = self.now_ns();
        let gap = Body::Gap(Gap { lane: Lane::SideBand, lost: 1, until_ns: time_ns });
        self.events.push(Event {
            time_ns,
            cpu: 0,
            body: if is_lost { gap } else { Body::Change(change) },
        });
    }
}

/// Returns each sample's name and mapped file. Like perf, this keeps a process's mappings across exec.
fn read_as_perf(events: &[Event]) -> Vec<(Comm, Option<Box<[u8]>>)> {
    let mut known: HashMap<u32, (Comm, AddressSpace)> = HashMap::new();
    let mut samples = Vec::new();
    for event in events {
        match &event.body {
            Body::Change(Change::Comm { task, comm, .. }) => {
                known.entry(task.pid).or_default().0 = *comm
            }
            Body::Change(Change::Fork { task, parent, .. }) => {
                _ = known.insert(task.pid, known[&parent.pid].clone())
            }
            Body::Change(Change::Exit { task, .. }) => _ = known.remove(&task.pid),
            Body::Change(Change::Map { task, mapping, .. }) => {
                known.entry(task.pid).or_default().1.insert(Mapping::clone(mapping))
            }
            Body::Record(record) => {
                let (comm, maps) =
                    &known[&Sample::parse(&record.bytes, &chain_attr()).unwrap().origin.task.pid];
                let file = maps.find(CODE).map(|mapping| mapping.file.path.clone());
                samples.push((*comm, file.filter(|path| **path != *b"[unknown]")));
            }
            _ => {}
        }
    }
    samples
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_sample_is_named_and_none_borrows_another_programs_file(
        steps in prop::collection::vec((0..5_u8, 1..5_u32, any::<bool>()), 0..80),
    ) {
        let Simulation { machine, events, truth } = Simulation::run(&steps);
        let mut pipeline = LivePipeline::new(vec![chain_attr()], machine.clone(), Vec::new());
        events.into_iter().for_each(|event| pipeline.push(event));
        let super::Finished { repairs, sink: output, .. } = pipeline.finish();

        assert!(output.is_sorted_by_key(|event| event.time_ns));
        let read = read_as_perf(&output);
        assert_eq!(read.len(), truth.len());
        for ((comm, file), &(pid, program, time_ns)) in read.iter().zip(&truth) {
            assert_eq!(*comm, name(program));
            match file {
                Some(file) => assert_eq!(*file, code(program).file.path),
                None => assert_eq!(machine.program_at(pid, time_ns), None, "/proc could have told"),
            }
        }
        assert_eq!(repairs.unnamed_samples, 0);
        assert_eq!(repairs.unmapped_samples, read.iter().filter(|(_, file)| file.is_none()).count() as u64);
    }
}

#[test]
fn the_table_forgets_tasks_that_have_gone() {
    let steps: Vec<_> =
        (2..1000).flat_map(|pid| [(2, pid, false), (2, pid, false), (1, pid, false)]).collect();
    let mut pipeline =
        LivePipeline::new(vec![chain_attr()], Machine::default(), TableAtLastSample::default());
    Simulation::run(&steps).events.into_iter().for_each(|event| pipeline.push(event));
    let before = pipeline.sink().0.clone();
    pipeline.push(sample(10_000_000_000, TaskId::main_thread(1), CODE, &[]));
    let after = &pipeline.sink().0;
    assert!((2..1000).all(|pid| after.thread(pid).is_none() && after.process(pid).is_none()));
    assert!((2..1000).all(|pid| before.process(pid).is_some()), "a copy keeps its instant");
}

#[derive(Default)]
struct TableAtLastSample(TaskTable);

impl super::Sink for TableAtLastSample {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        if matches!(event.body, Body::Record(_)) {
            self.0 = tasks.clone();
        }
    }
}

#[test]
fn announced_mappings_are_dropped_at_the_limit_and_those_from_proc_are_kept() {
    struct Large;
    impl TaskInfoSource for Large {
        fn mappings(
            &mut self,
            _: TaskId,
            read_ns: u64,
            _: &TaskTable,
        ) -> Option<(MapListing, Provenance)> {
            let page =
                |index: u64| mapping(CODE + (index << 12), CODE + ((index + 1) << 12), "large");
            Some((
                MapListing { mappings: (0..900).map(page).collect(), read_ns },
                Provenance::Observed,
            ))
        }
    }
    let mut pipeline = LivePipeline::new(vec![chain_attr()], Large, ());
    pipeline.mappings_limit = 1000;
    for index in 1..=10_000 {
        let mapping = Arc::new(mapping(index << 32, (index << 32) + 4096, "fleeting"));
        let change = Change::Map { task: TaskId::main_thread(9), mapping, is_wanted: true };
        pipeline.push(Event { time_ns: index, cpu: 0, body: Body::Change(change) });
        pipeline.push(sample(index, TaskId::main_thread(1 + index as u32 % 3), CODE, &[]));
    }
    let finished = pipeline.finish();
    let kept = |pid| finished.tasks.process(pid).unwrap().maps.count() as u64;
    assert!(kept(9) <= 1250, "{}", kept(9));
    assert_eq!(
        ([1, 2, 3].map(kept), kept(9) + finished.repairs.dropped_mappings),
        ([900; 3], 10_000)
    );
}
