//! A benchmark that feeds the drain, the pipeline and the writer from the made-up rings of a machine with many CPUs.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use perfweave_abi::ring::{self, Control};
use perfweave_abi::slot::{self, Slot, enqueue, switch};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::time::{ClockId, clock_gettime};

use super::capture::batch::Batch;
use super::capture::fact_lookup::FactLookup;
use super::capture::merge_slots::SlotMerger;
use super::capture::ring_sizes::ring_share;
use super::capture::slot_rings::SlotRings;
use super::record::BUDGET;
use crate::events::cpus::CpuSet;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perf_data::writer::Style;
use crate::events::{Body, Change, Event};
use crate::host::sys::memory::SharedMemory;
use crate::recording::pipeline::{Finished, LivePipeline};
use crate::recording::write::recording::Recording;

const EVENTS: u64 = 10_000_000;
/// The events between two passes over the rings, at a rate of 10 million a second.
const EVENTS_IN_A_PASS: u64 = 100_000;
const THREADS_ON_A_CPU: u64 = 8;
const ROUNDS: usize = 5;

/// Prints, for several numbers of CPUs, each thread's CPU time for an event and the rate that the slowest thread
/// allows.
pub fn compare_widths() -> io::Result<()> {
    println!("| CPUs | Ring | Drain and merge | Pipeline | Write | Million events a second |");
    println!("|---:|---:|---:|---:|---:|---:|");
    for cpus in [8, 64, 256] {
        let ring_bytes = ring_share(BUDGET.rings_bytes, cpus, 4 << 20);
        let rounds = (0..ROUNDS)
            .map(|_| measure(cpus as u64, ring_bytes))
            .collect::<io::Result<Vec<_>>>()?;
        let [drain, pipeline, write] = [0, 1, 2].map(|thread| {
            let mut times_ns: Vec<_> = rounds.iter().map(|round| round[thread]).collect();
            times_ns.sort_unstable();
            times_ns[ROUNDS / 2] as f64 / EVENTS as f64
        });
        let (mebibytes, rate) = (ring_bytes >> 20, 1e3 / drain.max(pipeline).max(write));
        println!(
            "| {cpus} | {mebibytes} MiB | {drain:.0} ns | {pipeline:.0} ns | {write:.0} ns | {rate:.1} |"
        );
    }
    Ok(())
}

fn cpu_ns(clock: ClockId) -> u64 {
    crate::host::sys::nanoseconds(clock_gettime(clock))
}

/// Maps one piece of memory twice: once for the recorder to read, and once for the benchmark to write.
fn shared(bytes: usize) -> io::Result<[SharedMemory; 2]> {
    let memory = memfd_create("ring", MemfdFlags::empty())?;
    ftruncate(&memory, bytes as u64)?;
    Ok([SharedMemory::map(memory.as_fd(), bytes)?, SharedMemory::map(memory.as_fd(), bytes)?])
}

/// Makes up the slot at `position` in the ring of `cpu`. A CPU's threads take turns, and each is woken by the one
/// before it. The CPUs' events interleave at random.
fn slot_at(cpu: u64, cpus: u64, position: u64) -> Slot {
    let step_ns = 100 * cpus;
    let jitter_ns = ((position * cpus + cpu).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % step_ns;
    let tid = |turn: u64| 1 + cpu * THREADS_ON_A_CPU + turn % THREADS_ON_A_CPU;
    let (current, next) = (tid(position / 2), tid(position / 2 + 1));
    let slot = |kind| {
        Slot::new(kind, (position + 1) * step_ns + jitter_ns)
            .with(slot::CURRENT_TID, current)
            .with(slot::CURRENT_PID, current)
            .with(slot::SUBJECT_TID, next)
            .with(slot::SUBJECT_PRIO, 121)
    };
    match position % 2 {
        0 => slot(slot::WAKING).with(enqueue::CPU, cpu),
        _ => slot(slot::SWITCH)
            .with(switch::CURRENT_PRIO, 121)
            .with(switch::STATE, 1)
            .with(switch::WAIT_NS, step_ns),
    }
}

/// Runs one round, and returns the CPU time of the drain, the pipeline and the writer.
fn measure(cpus: u64, ring_bytes: usize) -> io::Result<[u64; 3]> {
    let slots_log2 = (ring_bytes / size_of::<Slot>()).ilog2();
    let [slots, our_slots] = shared(cpus as usize * ring_bytes)?;
    let [controls, _] = shared(cpus as usize * size_of::<Control<u64>>())?;
    let mut rings = SlotRings::new(slots, controls, &vec![ring_bytes; cpus as usize]);
    let (per_pass, mut batches, mut drain_ns) = (EVENTS_IN_A_PASS / cpus, Vec::new(), 0);
    for first in (0..EVENTS / cpus).step_by(per_pass as usize) {
        for (cpu, position) in
            (0..cpus).flat_map(|cpu| (first..first + per_pass).map(move |position| (cpu, position)))
        {
            let index = (cpu << slots_log2 | position & ((1 << slots_log2) - 1)) as usize;
            for (word, value) in our_slots.as_slice::<[AtomicU64; 4]>()[index]
                .iter()
                .zip(slot_at(cpu, cpus, position).0)
            {
                word.store(value | ring::lap(position, slots_log2), Ordering::Relaxed);
            }
        }
        // A real recording reuses its batches, so the batch's pages are touched before the timing starts.
        let mut batch = Batch {
            slots: vec![(Slot([1; 4]), 1); 2 * EVENTS_IN_A_PASS as usize],
            ..Batch::default()
        };
        batch.clear();
        let start_ns = cpu_ns(ClockId::ThreadCPUTime);
        rings.drain(&mut batch);
        batch.complete_ns =
            if first + per_pass < EVENTS / cpus { first * 100 * cpus } else { u64::MAX };
        rings.release(&mut batch);
        drain_ns += cpu_ns(ClockId::ThreadCPUTime) - start_ns;
        batches.push(batch);
    }

    let style = Style { writes_behind: true, is_direct: true, ..Style::default() };
    let (recording, catalog) = Recording::of_made_up_events(tempfile::tempfile()?, style)?;
    let mut pipeline = LivePipeline::new(catalog.attrs(), (), recording);
    for tid in 1..=(cpus * THREADS_ON_A_CPU) as u32 {
        let change = Change::Comm {
            task: TaskId::main_thread(tid),
            comm: Comm::new(b"worker"),
            is_exec: false,
        };
        pipeline.push(Event { time_ns: 0, cpu: 0, body: Body::Change(change) });
    }
    let (mut slot_merger, mut facts) =
        (SlotMerger::default(), FactLookup::new(CpuSet::default(), false));
    let clocks = [ClockId::ThreadCPUTime, ClockId::ProcessCPUTime];
    let starts_ns = clocks.map(cpu_ns);
    batches.iter().for_each(|batch| slot_merger.release(batch, &mut facts, &mut pipeline));
    let [pipeline_ns, all_ns] = [0, 1].map(|clock| cpu_ns(clocks[clock]) - starts_ns[clock]);

    let Finished { sink, tasks, .. } = pipeline.finish();
    let events = sink.finish(0, &tasks)?.totals.scheduler_events;
    assert_eq!(events, batches.len() as u64 * per_pass * cpus);
    Ok([drain_ns, pipeline_ns, all_ns - pipeline_ns].map(|ns| ns * EVENTS / events))
}
