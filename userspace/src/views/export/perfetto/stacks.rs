//! Writes CPU samples to a Perfetto trace, and draws a flame chart from each thread's samples.

use std::io::Write;

use rustc_hash::FxHashMap;

use super::packets::Packets;
use super::proto::{self, Interned, Packet, PerfSample, Text, TrackEvent};
use crate::events::Sampled;
use crate::events::perf_data::record::{NO_CPU, TaskId};
use crate::events::perf_data::sample::Mode;
use crate::programs::symbols::{FrameId, Symbols};
use crate::text::Printable;

struct Chart {
    track_uuid: u64,
    /// The frames whose slices have begun and not yet ended, with the outermost first.
    open: Vec<FrameId>,
    last_ns: u64,
}

pub struct Stacks<'a> {
    symbols: &'a mut Symbols,
    interned_frames: usize,
    mapping_ids: FxHashMap<String, u64>,
    stack_ids: FxHashMap<Vec<FrameId>, u64>,
    counts_by_cpu: FxHashMap<u32, u64>,
    charts: FxHashMap<u32, Chart>,
    /// For each pid, the threads other than the main one that have charts.
    lesser_tids: FxHashMap<u32, Vec<u32>>,
}

fn id_of(frame: FrameId) -> u64 {
    u64::from(frame.0) + 1
}

impl<'a> Stacks<'a> {
    pub fn new(symbols: &'a mut Symbols) -> Self {
        let (interned_frames, mapping_ids, stack_ids, counts_by_cpu, charts) = Default::default();
        Self {
            symbols,
            interned_frames,
            mapping_ids,
            stack_ids,
            counts_by_cpu,
            charts,
            lesser_tids: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, sampled: &Sampled, packets: &mut Packets<impl Write>) {
        let (sample, stack) = (&sampled.sample, self.symbols.stack(sampled));
        let frames: Vec<_> = stack.iter().rev().map(|at| at.frame).collect();
        let (stack_id, interned) = self.intern(&frames);
        let TaskId { pid, tid } = sample.origin.task;
        let cpu = if sample.origin.cpu == NO_CPU { 0 } else { sample.origin.cpu };
        let count = self.counts_by_cpu.entry(cpu).or_default();
        *count = count.saturating_add(sample.period);
        let mode = if sample.mode == Mode::User { 2 } else { 1 };
        packets.put(Packet {
            time_ns: Some(sampled.time_ns),
            sample: Some(PerfSample { cpu, pid, tid, stack_id, mode, count: *count }),
            sequence_flags: Some(proto::NEEDS_STATE),
            interned,
            ..Packet::default()
        });
        // The idle task gets no chart, because the idle tasks of all CPUs share tid 0.
        if !sample.chain.0.is_empty() && tid != 0 {
            let chart = self.charts.entry(tid).or_insert_with(|| {
                if tid != pid {
                    self.lesser_tids.entry(pid).or_default().push(tid);
                }
                Chart { track_uuid: packets.thread_track(pid, tid), open: Vec::new(), last_ns: 0 }
            });
            chart.move_to(frames, sampled.time_ns, packets);
        }
    }

    /// Returns the stack's id. If the stack is new to the trace, it also returns the stack's definition, with any
    /// frames and names that are new.
    fn intern(&mut self, frames: &[FrameId]) -> (u64, Option<Interned>) {
        if let Some(&id) = self.stack_ids.get(frames) {
            return (id, None);
        }
        let mut new = Interned::default();
        let text = |id, text: &str| Text { id, text: Printable(text.as_bytes()).to_string() };
        for (id, frame) in (1..).zip(self.symbols.frames()).skip(self.interned_frames) {
            let next_id = self.mapping_ids.len() as u64 + 1;
            let mapping_id = *self.mapping_ids.entry(frame.file.clone()).or_insert_with(|| {
                new.paths.push(text(next_id, frame.file.trim_start_matches('/')));
                new.mappings.push(proto::Mapping { id: next_id, path_ids: vec![next_id] });
                next_id
            });
            new.event_names.push(text(id, &frame.name));
            new.function_names.push(text(id, &frame.name));
            new.frames.push(proto::Frame { id, function_name_id: id, mapping_id });
        }
        self.interned_frames = self.symbols.frames().len();
        let id = self.stack_ids.len() as u64 + 1;
        self.stack_ids.insert(frames.to_vec(), id);
        new.stacks
            .push(proto::Stack { id, frame_ids: frames.iter().copied().map(id_of).collect() });
        (id, Some(new))
    }

    /// Ends the open frames of every thread of a process. An exec does that, whichever thread called it.
    pub fn close_process(&mut self, pid: u32, time_ns: u64, packets: &mut Packets<impl Write>) {
        let lesser = self.lesser_tids.remove(&pid).unwrap_or_default();
        lesser.into_iter().chain([pid]).for_each(|tid| self.close(tid, time_ns, packets));
    }

    pub fn close(&mut self, tid: u32, time_ns: u64, packets: &mut Packets<impl Write>) {
        if let Some(chart) = self.charts.get_mut(&tid) {
            chart.move_to(Vec::new(), time_ns, packets);
        }
    }

    /// Closes and drops the thread's chart. The tid may now pass to another thread, which gets a track of its own.
    pub fn forget(&mut self, tid: u32, time_ns: u64, packets: &mut Packets<impl Write>) {
        self.close(tid, time_ns, packets);
        packets.forget_thread(tid);
        self.charts.remove(&tid);
    }

    pub fn close_all(mut self, time_ns: u64, packets: &mut Packets<impl Write>) {
        let mut tids: Vec<_> = self.charts.keys().copied().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.close(tid, time_ns, packets));
    }
}

impl Chart {
    fn move_to(&mut self, frames: Vec<FrameId>, time_ns: u64, packets: &mut Packets<impl Write>) {
        self.last_ns = self.last_ns.max(time_ns);
        let shared = self.open.iter().zip(&frames).take_while(|(old, new)| old == new).count();
        let ends = self.open[shared..].iter().map(|_| (proto::SLICE_END, None));
        let begins = frames[shared..].iter().map(|&frame| (proto::SLICE_BEGIN, Some(id_of(frame))));
        for (kind, name_id) in ends.chain(begins) {
            packets.put_track_event(
                self.last_ns,
                TrackEvent { kind, name_id, track_uuid: self.track_uuid, ..TrackEvent::default() },
            );
        }
        self.open = frames;
    }
}
