//! The Perfetto export, which writes a trace in Perfetto's native format.

mod blocks;
mod cpus;
mod packets;
mod proto;
mod requests;
mod stacks;
#[cfg(test)]
mod tests;
mod thread_tracks;

use std::io::Write;

use anyhow::{Result, ensure};
use blocks::Blocks;
use cpus::Cpus;
use packets::Packets;
use proto::{Packet, ProcessTree, SystemInfo, Uname};
use requests::Requests;
use rustc_hash::{FxHashMap, FxHashSet};
use stacks::Stacks;

use super::options::ExportOptions;
use crate::analysis::sample_filter::SampleFilter;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::features;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{Comm, SideBand};
use crate::events::perfweave_events::Fact;
use crate::events::{
    Body, EnqueueKind, Event, Lane, Sampled, Source, Switch, TaskName, TaskState, TaskSwitch,
};
use crate::host::kernel;
use crate::programs::symbols::Symbols;
use crate::text::Printable;
use crate::timeline;
use crate::timeline::replay::Replay;
use crate::timeline::{Interval, Kind, Observer, describe};

struct Trace<'a, W> {
    packets: Packets<W>,
    cpus: Cpus,
    blocks: Option<Blocks>,
    requests: Requests,
    stacks: Stacks<'a>,
    sample_filter: SampleFilter<'a>,
    /// The name that the trace last gave each thread, keyed by tid.
    names: FxHashMap<u32, Comm>,
    /// The threads that have called exit, and have yet to leave the CPU for good.
    exiting: FxHashSet<u32>,
    first_ns: u64,
    /// Whether the file's switches carry task names. If they do not, names come only from side-band records.
    has_names_in_switches: bool,
}

pub fn write(
    options: &ExportOptions,
    replay: &Replay,
    symbols: &mut Symbols,
    out: &mut impl Write,
) -> Result<()> {
    let (index, window) = (&options.file.index, &options.filter.window);
    let on_cpu_event = options.on_cpu_event()?;
    ensure!(
        replay.coverage.has_switches || on_cpu_event.is_some(),
        "{} has neither scheduler switches nor CPU samples; name one of its tracepoints with -e",
        Printable::path(&options.file.path)
    );
    let mut packets = Packets::new(out);
    let release = features::string(&index.contents.features, features::id::OS_RELEASE);
    let release = release.map(|release| Printable(release).to_string());
    let release = release
        .filter(|release| kernel::version(release) >= Some((4, 14)))
        .unwrap_or_else(|| "4.14".to_owned());
    let uname = Some(Uname { system: "Linux".to_owned(), release });
    packets.put(Packet { system: Some(SystemInfo { uname }), ..Packet::default() });

    let (cpus, names, exiting) = Default::default();
    let (stacks, sample_filter) = (Stacks::new(symbols), SampleFilter::new(&options.filter));
    let trace = Trace {
        packets,
        cpus,
        blocks: options.shows_blocks.then(Blocks::new),
        requests: Requests::new(),
        stacks,
        sample_filter,
        names,
        exiting,
        has_names_in_switches: false,
        first_ns: index.first_ns.max(window.start),
    };
    let Trace { mut packets, cpus, stacks, .. } =
        replay.play_with_samples("Exporting", on_cpu_event, trace)?;
    let end_ns = index.last_ns.min(window.end);
    cpus.finish(end_ns, &mut packets);
    stacks.close_all(end_ns, &mut packets);
    Ok(packets.finish()?)
}

impl<W: Write> Trace<'_, W> {
    fn name(&mut self, TaskId { pid, tid }: TaskId, comm: Comm, time_ns: u64) {
        if tid == 0
            || pid == TaskId::NO_ID
            || time_ns >= self.sample_filter.filter.window.end
            || self.names.insert(tid, comm) == Some(comm)
        {
            return;
        }
        let name = Printable(comm.bytes()).to_string();
        // Perfetto cuts a command line of one word at its first space.
        let cgroup = self.sample_filter.cgroup_of(tid).and_then(|of| describe::cgroup_name(of));
        let command_line = vec![name.clone(), cgroup.map_or(String::new(), |of| format!("({of})"))];
        let process = (pid == tid).then_some(proto::Process { pid, command_line });
        let tree =
            ProcessTree { process, thread: Some(proto::Thread { tid, pid, name: Some(name) }) };
        let time_ns = Some(time_ns.max(self.first_ns));
        self.packets.put(Packet { time_ns, process_tree: Some(tree), ..Packet::default() });
    }
}

impl<W: Write> Observer for Trace<'_, W> {
    fn interval(&mut self, interval: &Interval) {
        let (filter, thread) = (self.sample_filter.filter, interval.thread);
        if let Some(blocks) = &mut self.blocks {
            blocks.add(interval, filter, &mut self.packets);
        }
        match &interval.kind {
            Kind::Delay(delay)
                if filter.window.contains(&delay.queued_ns) && filter.admits_cpu(delay.cpu) =>
            {
                self.cpus.delay(interval, delay, &mut self.packets);
            }
            &Kind::Run { cpu, .. } if cpu < CPU_LIMIT && filter.admits_cpu(cpu) => {
                let span = filter.clip(interval.span.clone());
                if !span.is_empty() && self.cpus.run(thread, cpu, span.clone(), &mut self.packets) {
                    let pid = thread.pid.unwrap_or(TaskId::NO_ID);
                    self.name(TaskId { pid, tid: thread.tid }, thread.comm, span.start);
                }
            }
            _ => {}
        }
    }

    fn request_ended(&mut self, request: &timeline::Request) {
        if self.sample_filter.filter.selects_request(request) {
            self.requests.add(request, self.sample_filter.filter, &mut self.packets);
        }
    }

    fn call_ended(&mut self, call: &timeline::Call) {
        if self.sample_filter.filter.selects_call(call) {
            self.requests.add_call(call, self.sample_filter.filter, &mut self.packets);
        }
    }

    fn event(&mut self, event: &Event) {
        let (&Event { time_ns, cpu, .. }, filter) = (event, self.sample_filter.filter);
        self.sample_filter.note_cgroups(event);
        match &event.body {
            Body::TaskName(name) => {
                self.has_names_in_switches = true;
                self.cpus.comms.insert(TaskName::key(name.tid, cpu), name.comm);
            }
            _ if cpu >= CPU_LIMIT || !filter.window.contains(&time_ns) => {}
            Body::Enqueue(enqueue) if !matches!(enqueue.kind, EnqueueKind::Migration { .. }) => {
                self.cpus.note_wake(enqueue, cpu);
            }
            _ if !filter.admits_cpu(cpu) => {}
            Body::Switch(switch) => {
                // The thread is named just before the switch, because the switch may be its last.
                self.name(
                    switch.prev,
                    self.cpus.comm(switch.prev.tid, cpu),
                    time_ns.saturating_sub(1),
                );
                self.cpus.switch(switch, cpu, time_ns, &mut self.packets);
                if switch.prev_state.is_dead() {
                    self.stacks.forget(
                        switch.prev.tid,
                        time_ns.saturating_sub(1),
                        &mut self.packets,
                    );
                    self.names.remove(&switch.prev.tid);
                    self.cpus.comms.remove(&switch.prev.tid);
                    self.exiting.remove(&switch.prev.tid);
                }
            }
            // The tasks that were not recorded leave the CPU's track empty, as the idle task does.
            &Body::TaskSwitch(TaskSwitch { task, leaves_in }) => {
                let switch = match leaves_in {
                    Some(state) => Switch::plain(task, state, 0),
                    None => Switch::plain(TaskId::IDLE, TaskState::RUNNABLE, task.tid),
                };
                self.event(&Event { time_ns, cpu, body: Body::Switch(switch) });
            }
            Body::Fact(Fact::Unreported(found)) if found.tid == 0 => {
                self.cpus.note_idle(cpu, found.after_ns..time_ns, &mut self.packets);
            }
            Body::Gap(gap) if gap.lane == Lane::Scheduler => {
                self.cpus.lose(
                    cpu,
                    filter.clip(time_ns..gap.until_ns.max(time_ns)),
                    &mut self.packets,
                );
            }
            Body::Fact(fact) if let Some(interrupt) = &fact.interrupt() => {
                let track =
                    format!("CPU {cpu} {}", if interrupt.is_soft { "softirqs" } else { "irqs" });
                let span = time_ns.saturating_sub(interrupt.duration_ns)..time_ns;
                self.packets.put_slice(track, Printable(interrupt.name.bytes()).to_string(), span);
            }
            _ => {}
        }
    }

    fn sample(&mut self, sampled: &Sampled) {
        let task = sampled.sample.origin.task;
        if sampled.source == Source::OnCpu
            && task.tid != TaskId::NO_ID
            && self.sample_filter.admits(sampled)
        {
            self.name(task, sampled.comm, sampled.time_ns);
            self.stacks.add(sampled, &mut self.packets);
            // perf's files say that a thread has exited while it still runs, so the frames of any later sample are
            // closed at once.
            if self.exiting.contains(&task.tid) {
                self.stacks.close(task.tid, sampled.time_ns, &mut self.packets);
            }
        }
    }

    fn side_band(&mut self, record: &SideBand, time_ns: u64) {
        let time_ns = time_ns.min(self.sample_filter.filter.window.end);
        match *record {
            SideBand::Comm { task, comm, is_exec } => {
                if !self.has_names_in_switches {
                    self.cpus.comms.insert(task.tid, comm);
                }
                if is_exec {
                    self.exiting.remove(&task.tid);
                    self.stacks.close_process(task.pid, time_ns, &mut self.packets);
                }
                // Only a main thread is named here. Any other thread is named when it first does something.
                if task.pid == task.tid {
                    self.name(task, comm, time_ns);
                }
            }
            SideBand::Fork { task, parent, .. } => {
                if !self.has_names_in_switches {
                    self.cpus.comms.insert(task.tid, self.cpus.comm(parent.tid, 0));
                }
                self.exiting.remove(&task.tid);
                self.names.remove(&task.tid);
                self.stacks.forget(task.tid, time_ns, &mut self.packets);
            }
            SideBand::Exit { task, .. } => {
                self.exiting.extend(self.names.contains_key(&task.tid).then_some(task.tid));
                self.stacks.close(task.tid, time_ns, &mut self.packets);
            }
            SideBand::Mmap(_) => {}
        }
    }
}
