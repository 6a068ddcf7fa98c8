//! Makes events of what is seen of runtimes' own tasks: on threads by the probes, and parked by the recorder.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use perfweave_abi::lifecycle;
use perfweave_abi::runtime;
use rustc_hash::FxHashSet;

use super::batch::records_in;
use super::off_cpu::{add_with_chain, with_payload};
use super::parked_tasks::{self, Sighting};
use super::runtimes::RuntimeTables;
use crate::events::catalog::{Catalog, id_of};
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record::{Builder, Record, kind, misc};
use crate::events::perf_data::sample::context;
use crate::events::perfweave_events::{Fact, ParkedStack, RunningTask};
use crate::events::tracepoint::Payload;
use crate::events::{Body, Event};
use crate::recording::pipeline::sorter::Sorter;

const REMEMBERED_PROCESSES: usize = 1 << 12;

pub struct RuntimeTasks {
    sightings: Receiver<Sighting>,
    /// The index in the catalog of the event of parked tasks' stacks.
    stack_event: u32,
    /// The processes that have used a socket. The tasks of any other have no requests, and are not worth an event.
    with_sockets: FxHashSet<u32>,
}

impl RuntimeTasks {
    pub fn start(tables: &Arc<RuntimeTables>, catalog: &mut Catalog) -> std::io::Result<Self> {
        let stack_event = add_with_chain(catalog, &ParkedStack::TRACEPOINT);
        Ok(Self {
            sightings: parked_tasks::watch(tables)?,
            stack_event,
            with_sockets: FxHashSet::default(),
        })
    }

    /// Pushes the events of a batch's records of runtimes, and of the sightings since the last batch.
    pub fn decode(&mut self, records: &[u8], sorter: &mut Sorter) {
        if self.with_sockets.len() > REMEMBERED_PROCESSES {
            self.with_sockets.clear();
        }
        let running = records_in(records)
            .filter_map(|record| Cursor::new(record).read::<runtime::RunningTask>());
        for found in running.filter(|found| found.header.kind == lifecycle::RUNNING_TASK) {
            let (lifecycle::Header { cpu, time_ns, .. }, lifecycle::Ids { pid, tid }) =
                (found.header, found.ids);
            let is_at_socket = found.is_at_socket != 0;
            self.with_sockets.extend(is_at_socket.then_some(pid));
            if self.with_sockets.contains(&pid) {
                let fact =
                    Fact::RunningTask(RunningTask { pid, tid, is_at_socket, task: found.task_id });
                sorter.push(Event { time_ns, cpu, body: Body::Fact(fact) });
            }
        }
        let released_ns = sorter.released_ns();
        for sighting in self.sightings.try_iter().filter(|sighting| sighting.time_ns > released_ns)
        {
            let (time_ns, stack) = (sighting.time_ns, self.stack_sample(&sighting));
            sorter.push(Event {
                time_ns,
                cpu: 0,
                body: Body::Fact(Fact::ParkedTask(Arc::new(sighting.task))),
            });
            stack.into_iter().for_each(|stack| {
                sorter.push(Event { time_ns, cpu: 0, body: Body::Record(stack) })
            });
        }
    }

    /// Builds the sample of a parked task, which belongs to its process's main thread for want of another.
    fn stack_sample(
        &self,
        Sighting { time_ns, task, frames, is_whole }: &Sighting,
    ) -> Option<Record> {
        // Readers take the first frame for an instruction's own address, and not for the one after a call.
        let (ip, callers) =
            frames.split_first().map(|(first, callers)| (first.wrapping_sub(1), callers))?;
        let end: &[u64] = if *is_whole { &[] } else { &[context::TRUNCATED] };
        let (chain, mut bytes) = ([&[context::USER, ip], callers, end].concat(), Vec::new());
        let sample = Builder::new(&mut bytes, kind::SAMPLE, misc::USER)
            .put(&[id_of(self.stack_event), ip])
            .put(&[task.pid, task.pid])
            .put(&[*time_ns, 0, 1, chain.len() as u64])
            .put(&chain[..]);
        with_payload(sample, &ParkedStack { task: task.task }, task.pid).finish();
        Some(Record { bytes: bytes.into(), event: self.stack_event })
    }
}
