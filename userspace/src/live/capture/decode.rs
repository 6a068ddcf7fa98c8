//! Turns a batch's raw records into events.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use perfweave_abi::lifecycle::{self, Ids};

use super::batch::{Batch, PerfRun, Role, records_in};
use super::bpf_maps::BpfMaps;
use super::fact_lookup::FactLookup;
use super::off_cpu::BlockSamples;
use super::probed_files::MappingListener;
use super::proc_task_info::ProcTaskInfo;
use super::recent_binaries::RecentBinaries;
use super::request_hits::HitDecoder;
use super::runtime_tasks::RuntimeTasks;
use super::slots::{decode_blocked, decode_slot};
use super::{block_names, sockets};
use crate::events::catalog::id_of;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::cursor::{Cursor, until_nul};
use crate::events::perf_data::record::{HEADER_BYTES, Header, Origin, Record, TaskId, kind, misc};
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::{Comm, KernelCode, SideBand};
use crate::events::perfweave_events::Fact;
use crate::events::{
    Body, Change, Event, Exec, Gap, Lane, Mapping, TaskEvent, TaskEventKind, Trigger,
};
use crate::host::kernel;
use crate::programs::binaries::Binaries;
use crate::recording::pipeline::sorter::Sorter;

/// Whose mappings and tracepoints are wanted, as far as user space can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Everyone,
    /// Only the tasks that are marked in [`BpfMaps`] are wanted.
    Marked,
    /// The kernel filters the samples by cgroup, so any task that is sampled is wanted.
    Sampled,
}

pub struct Decoder {
    pub attrs: Vec<Attr>,
    pub own_pid: u32,
    pub interest: Interest,
    pub facts: FactLookup,
    pub hits: HitDecoder,
    pub probed_files: Option<MappingListener>,
    pub block_samples: BlockSamples,
    /// This is present if both runtimes and sockets are followed.
    pub runtime_tasks: Option<RuntimeTasks>,
    pub tables: Arc<BpfMaps>,
    /// The binaries that processes map. This is `None` where nothing is sampled, since no binary is needed then.
    pub binaries: Option<Arc<Binaries>>,
    /// Whether anything will look into a process's mappings. If not, mapping records are only passed on.
    pub follows_mappings: bool,
    pub recent_binaries: RecentBinaries,
    /// The modules that already have an MMAP record.
    pub modules: Vec<KernelCode>,
}

impl Decoder {
    /// Decodes everything in the batch except the slots, and pushes the events to `sorter`. Names and mappings are
    /// pushed first, so that they sort before any event of the same time that needs them.
    pub fn decode(&mut self, batch: &mut Batch, sorter: &mut Sorter, task_info: &mut ProcTaskInfo) {
        for record in records_in(&batch.lifecycle) {
            self.decode_lifecycle(Cursor::new(record), sorter);
        }
        self.runtime_tasks.iter_mut().for_each(|tasks| tasks.decode(&batch.runtimes, sorter));
        self.recent_binaries.clear();
        for run in &batch.perf_runs {
            self.decode_perf_run(run, batch.perf_records.split_to(run.bytes), sorter, task_info);
        }
        batch.notes.drain(..).for_each(|note| sorter.push(note));
        self.probed_files
            .iter()
            .flat_map(MappingListener::take_unprobed)
            .for_each(|event| sorter.push(event));
        let time_ns = batch.complete_ns;
        if time_ns != u64::MAX {
            for fact in self.facts.changed_cgroups(time_ns) {
                sorter.push(Event { time_ns, cpu: 0, body: Body::Fact(fact) });
            }
        }
    }

    fn decode_lifecycle(&mut self, mut record: Cursor, sorter: &mut Sorter) -> Option<()> {
        let lifecycle::Header { kind, cpu, time_ns } = record.clone().read()?;
        let mut emit = |body| sorter.push(Event { time_ns, cpu, body });
        let mut whole = record;
        match kind {
            lifecycle::SEEN => self.facts.task(&whole.read()?, |fact| emit(Body::Fact(fact))),
            lifecycle::NEW_CGROUP => {
                return whole.read().map(|made| self.facts.note_new_cgroup(&made));
            }
            lifecycle::THROTTLE => {
                self.facts.throttle(&whole.read()?, |fact| emit(Body::Fact(fact)))
            }
            lifecycle::BLOCK_STACKS | lifecycle::WAKER_STACKS => {
                return self.block_samples.push_frames(&whole.read()?, sorter);
            }
            lifecycle::BLOCKED => emit(Body::Fact(Fact::Blocked(decode_blocked(&whole.read()?)))),
            lifecycle::BLOCKED_STACK => emit(self.block_samples.of_ongoing(&whole.read()?)?),
            lifecycle::BLOCKED_ON | lifecycle::BLOCKED_ON_SOCKET | lifecycle::BLOCKED_ON_FILE => {
                emit(Body::Fact(Fact::Resource(Arc::new(block_names::decode(whole)?))))
            }
            lifecycle::RECLAIM_BEGIN | lifecycle::RECLAIM_END => {
                emit(Body::Fact(self.facts.reclaim(&whole.read()?)))
            }
            lifecycle::REQUEST_HIT => {
                return self.hits.decode(whole).map(Body::RequestHit).map(emit);
            }
            lifecycle::SOCKET_DESCRIPTION => {
                return sockets::decode_description(&whole.read()?, self.own_pid)
                    .map(Body::Socket)
                    .map(emit);
            }
            lifecycle::SOCKET_TRANSFER => {
                return sockets::decode_transfer(whole).map(Body::Socket).map(emit);
            }
            lifecycle::SPILL => {
                emit(decode_slot(&whole.read::<lifecycle::Spill>()?.slot, &mut self.facts))
            }
            lifecycle::MODULE => self.announce_modules(
                Origin { task: TaskId::IDLE, time_ns, cpu, id: id_of(0) },
                sorter,
            ),
            _ => Fact::from_probe(kind, whole).map(Body::Fact).into_iter().for_each(emit),
        }
        let task: lifecycle::Task = record.read()?;
        let id = |Ids { pid, tid }| TaskId { pid, tid };
        let kind = match kind {
            lifecycle::SEEN => TaskEventKind::Seen,
            lifecycle::FORK => TaskEventKind::Fork { parent: id(task.other) },
            lifecycle::RENAME => TaskEventKind::Rename,
            lifecycle::PROGRAM_START => TaskEventKind::ProgramStart,
            lifecycle::EXEC => {
                let filename = Bytes::copy_from_slice(until_nul(record.rest()));
                TaskEventKind::Exec(Arc::new(Exec { former_tid: task.other.tid, filename }))
            }
            lifecycle::EXIT => TaskEventKind::Exit { prio: task.prio as i16 },
            _ => return None,
        };
        let task_event = TaskEvent { task: id(task.ids), comm: Comm::new(&task.comm), kind };
        sorter.push(Event { time_ns, cpu, body: Body::TaskEvent(task_event) });
        Some(())
    }

    fn announce_modules(&mut self, origin: Origin, sorter: &mut Sorter) {
        let known = std::mem::replace(&mut self.modules, kernel::modules());
        for module in self.modules.iter().filter(|module| !known.contains(module)) {
            let mut bytes = Vec::new();
            module.encode_as_mapping(&mut bytes, &origin, &self.attrs[0]);
            let body = Body::Record(Record { bytes: bytes.into(), event: 0 });
            sorter.push(Event { time_ns: origin.time_ns, cpu: origin.cpu, body });
        }
    }

    fn decode_perf_run(
        &mut self,
        run: &PerfRun,
        mut records: BytesMut,
        sorter: &mut Sorter,
        task_info: &mut ProcTaskInfo,
    ) {
        let mut last_ns = 0;
        while let Some(header) = Header::of(&records)
            && (2 * HEADER_BYTES..=records.len()).contains(&header.size.into())
        {
            let record = records.split_to(header.size.into());
            if matches!(run.role, Role::OffCpu) && header.kind == kind::SAMPLE {
                last_ns = self.block_samples.push_copy(&record, sorter).unwrap_or(last_ns);
            } else if let Some(mut event) = self.decode_perf(header, record, run) {
                match &event.body {
                    Body::Change(Change::Map { task, mapping, is_wanted }) => {
                        task_info.note_mapping(task.pid, mapping.span, event.time_ns);
                        if *is_wanted || self.interest == Interest::Sampled {
                            task_info.find_runtime(task.pid, mapping, event.time_ns);
                        }
                    }
                    // The kernel stamps a loss with the time of its end, when a record (perhaps a smaller one) fitted
                    // again. The loss began just after the previous record, so the gap starts there.
                    Body::Gap(_) if last_ns != 0 => event.time_ns = last_ns,
                    _ => {}
                }
                last_ns = event.time_ns;
                sorter.push(event);
            }
        }
        // The kernel reports a loss only with the ring's next record, which is too late for the samples that follow. So
        // a gap without a count is noted as soon as the ring may have overflowed.
        if let (Role::SideBand, Some(until_ns)) = (&run.role, run.full_until_ns) {
            sorter.push(Event {
                time_ns: last_ns,
                cpu: run.cpu,
                body: Body::Gap(Gap { lane: Lane::SideBand, lost: 0, until_ns }),
            });
        }
    }

    fn decode_perf(&mut self, header: Header, mut bytes: BytesMut, run: &PerfRun) -> Option<Event> {
        let mut event = match &run.role {
            Role::SideBand | Role::DeferredChains | Role::OffCpu => 0,
            Role::Doorbell => return None,
            Role::Trigger => return self.decode_trigger(header, &bytes, run.cpu),
            Role::Sampler(event) => *event,
            // All of a ring's tracepoints have one sample layout, so any of their attrs can parse the record.
            Role::Tracepoints(events) => *events.values().next()?,
        };
        let attr = &self.attrs[event as usize];
        let done = |time_ns, body| Some(Event { time_ns, cpu: run.cpu, body });
        let claim = |mut bytes: BytesMut, id_at: usize, event| {
            bytes[id_at..][..8].copy_from_slice(&id_of(event).to_le_bytes());
            Body::Record(Record { bytes: bytes.freeze(), event })
        };
        if header.kind == kind::SAMPLE {
            let sample = Sample::parse(&bytes, attr)?;
            if let Role::Tracepoints(events) = &run.role {
                event = *events.get(&Cursor::new(sample.raw).read()?)?;
                if self.interest == Interest::Marked && !self.tables.is_marked(sample.origin.task) {
                    return None;
                }
            }
            return done(sample.origin.time_ns, claim(bytes, HEADER_BYTES, event));
        }

        if header.kind == kind::KSYMBOL {
            trim_kernel_symbol(&mut bytes, attr)?;
        }
        let (time_ns, trailer_id_at) =
            (Origin::from_trailer(&bytes, attr)?.time_ns, bytes.len() - 8);
        match (header.kind, &run.role) {
            (kind::LOST, role) => {
                let lost = Cursor::new(&bytes[HEADER_BYTES + 8..]).u64()?;
                let lane = match role {
                    Role::SideBand => Lane::SideBand,
                    Role::OffCpu => Lane::OffCpu,
                    _ => Lane::Samples(event),
                };
                done(time_ns, Body::Gap(Gap { lane, lost, until_ns: time_ns }))
            }
            (kind::THROTTLE | kind::UNTHROTTLE, _) => {
                // A throttle record holds the event's id twice more, in its `id` and `stream_id` fields.
                let ids = bytes.get_mut(HEADER_BYTES + 8..HEADER_BYTES + 24)?;
                ids.copy_from_slice([id_of(event).to_le_bytes(); 2].as_flattened());
                done(time_ns, claim(bytes, trailer_id_at, event))
            }
            (kind::KSYMBOL | kind::CALLCHAIN_DEFERRED, _) => {
                done(time_ns, claim(bytes, trailer_id_at, 0))
            }
            (_, Role::SideBand) => {
                // The recorder asks for no build ids, but another perf session that does can leave the build-id flag
                // set on our records.
                bytes[4..6].copy_from_slice(&(header.misc & !misc::MMAP_BUILD_ID).to_le_bytes());
                let record = SideBand::parse(&bytes, attr)?;
                // Tasks outside our pid namespace all have pid 0 in the side-band. Their records are dropped, and the
                // probes report those tasks instead.
                let task = record.task();
                if matches!(task.pid, 0 | TaskId::NO_ID) || task.tid == TaskId::NO_ID {
                    return None;
                }
                let SideBand::Mmap(mmap) = record else {
                    return done(time_ns, Body::Change(Change::from_record(record)));
                };
                let is_wanted = match self.interest {
                    Interest::Everyone => true,
                    Interest::Marked => self.tables.is_marked(task),
                    Interest::Sampled => false,
                };
                let may_be_target = is_wanted || self.interest == Interest::Sampled;
                self.probed_files.iter().for_each(|listener| listener.note(&mmap, may_be_target));
                if !self.follows_mappings {
                    return done(time_ns, is_wanted.then(|| claim(bytes, trailer_id_at, 0))?);
                }
                let mapping = Arc::new(match &self.binaries {
                    Some(binaries) => self.recent_binaries.identify(&mmap, time_ns, binaries)?,
                    None => Mapping::from_record(&mmap),
                });
                done(time_ns, Body::Change(Change::Map { task, mapping, is_wanted }))
            }
            _ => None,
        }
    }

    /// Turns a sample of `--switch-output-event` into a trigger. The recorder's own samples are ignored, because
    /// writing one file would otherwise trigger the next.
    fn decode_trigger(&self, header: Header, bytes: &[u8], cpu: u32) -> Option<Event> {
        let sample =
            Sample::parse(bytes, &Attr::new(0, 0)).filter(|_| header.kind == kind::SAMPLE)?;
        let Origin { task, time_ns, .. } = sample.origin;
        let is_wanted = self.interest != Interest::Marked || self.tables.is_marked(task);
        (is_wanted && task.pid != self.own_pid).then_some(Event {
            time_ns,
            cpu,
            body: Body::Trigger(Trigger::Event),
        })
    }
}

/// Cuts a KSYMBOL record down to its true length. Older kernels lengthen the record by a trailer for each perf session
/// that received it before ours. Our trailer follows the name, and the rest is whatever the ring held.
fn trim_kernel_symbol(record: &mut BytesMut, attr: &Attr) -> Option<()> {
    const NAME_AT: usize = HEADER_BYTES + 16;
    let name_bytes = (until_nul(record.get(NAME_AT..)?).len() + 1).next_multiple_of(8);
    record.truncate(NAME_AT + name_bytes + Origin::trailer_bytes(attr));
    let size = record.len() as u16;
    record[6..8].copy_from_slice(&size.to_le_bytes());
    Some(())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::events::cpus::CpuSet;
    use crate::events::perf_data::attr;
    use crate::events::perf_data::attr::field;
    use crate::events::perf_data::record::Builder;
    use crate::events::perf_data::side_band::encode_lost;
    use crate::fuzzing::in_memory;
    use crate::host::process::WantedMaps;
    use crate::host::sys::memory::SharedMemory;
    use crate::live::capture::looks::Looks;

    fn decoder() -> Decoder {
        let memory = || SharedMemory::map(in_memory(&[0; 4096]).as_fd(), 4096).unwrap();
        let attr = Attr::new(attr::kind::TRACEPOINT, 0);
        Decoder {
            attrs: vec![Attr { sample_type: attr.sample_type | field::RAW, ..attr }; 4],
            own_pid: 1,
            interest: Interest::Everyone,
            facts: FactLookup::new(CpuSet::default(), false),
            hits: HitDecoder::default(),
            probed_files: None,
            block_samples: BlockSamples::default(),
            runtime_tasks: None,
            tables: Arc::new(BpfMaps {
                program_starts: memory(),
                marks: memory(),
                looks: Looks::new(memory()),
            }),
            binaries: None,
            follows_mappings: true,
            recent_binaries: RecentBinaries::default(),
            modules: Vec::new(),
        }
    }

    #[test]
    fn a_loss_begins_at_the_record_before_it() {
        let (mut decoder, mut records, task) = (decoder(), Vec::new(), TaskId::main_thread(7));
        let (attr, at) = (&decoder.attrs[0], |time_ns| Origin { task, time_ns, cpu: 0, id: 1 });
        let rename = SideBand::Comm { task, comm: Comm::new(b"name"), is_exec: false };
        rename.encode(&mut records, &at(10), attr);
        encode_lost(&mut records, 3, &at(50), attr);
        rename.encode(&mut records, &at(50), attr);

        let (role, bytes, mut sorter) = (Role::SideBand, records.len(), Sorter::default());
        let run = PerfRun { role, cpu: 0, bytes, full_until_ns: Some(90) };
        let mut task_info = ProcTaskInfo::new(decoder.tables.clone(), None, WantedMaps::CODE);
        decoder.decode_perf_run(&run, records[..].into(), &mut sorter, &mut task_info);
        let gaps = sorter.release(u64::MAX).filter_map(|event| match event.body {
            Body::Gap(gap) => Some((event.time_ns..gap.until_ns, gap.lost)),
            _ => None,
        });
        assert_eq!(gaps.collect::<Vec<_>>(), [(10..50, 3), (50..90, 0)]);
    }

    #[test]
    fn a_kernel_symbol_loses_what_follows_its_trailer() {
        let attr = Attr::new(attr::kind::SOFTWARE, 0);
        let origin = Origin { task: TaskId::main_thread(7), time_ns: 5, cpu: 1, id: 1 };
        for (name, stale_bytes) in [("bpf_prog", 32), ("program", 64), ("program", 0)] {
            let mut whole = Vec::new();
            let code = KernelCode { name: name.into(), start: 0x1000, end: 0x1100 };
            code.encode_as_bpf_symbol(&mut whole, &origin, &attr);
            let mut record = BytesMut::from(&whole[..]);
            record.resize(whole.len() + stale_bytes, 0xee);
            record[6] += stale_bytes as u8;
            trim_kernel_symbol(&mut record, &attr).unwrap();
            assert_eq!(record, whole);
        }
    }

    #[test]
    fn a_samples_event_comes_from_its_ring_and_payload_and_never_from_the_kernels_id() {
        let (mut decoder, attr) = (decoder(), Attr::new(attr::kind::TRACEPOINT, 0));
        let mut decode = |ring: &[(u16, u32)], tracepoint: u32| {
            let (mut bytes, wrong_id) = (Vec::new(), id_of(0));
            Builder::new(&mut bytes, kind::SAMPLE, 0)
                .put(&[wrong_id, 0, 0, 0, 0])
                .put(&[4, tracepoint])
                .finish();
            let role = Role::Tracepoints(Arc::new(ring.iter().copied().collect()));
            let run = PerfRun { role, cpu: 0, bytes: bytes.len(), full_until_ns: None };
            let Body::Record(record) =
                decoder.decode_perf(Header::of(&bytes)?, bytes[..].into(), &run)?.body
            else {
                return None;
            };
            Some((record.event, Sample::parse(&record.bytes, &attr)?.origin.id))
        };
        assert_eq!(decode(&[(70, 1), (71, 2)], 71), Some((2, id_of(2))));
        assert_eq!(decode(&[(71, 3)], 71), Some((3, id_of(3))));
        assert_eq!(decode(&[(71, 3)], 70), None);
    }
}
