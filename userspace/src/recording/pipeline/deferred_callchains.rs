//! Merges deferred user call chains into their samples.
//!
//! A sample taken in the kernel may end its call chain with a cookie. The user frames then follow in a record of their
//! own when the thread returns to user space. Several samples can share one such record.
//!
//! A sample that waits for its user frames leaves the stream and rejoins it later with its original time, and the sink
//! is told to expect late events. A sample that can wait no longer is passed on with only its kernel frames.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::sink::{SchedEvent, Sink};
use super::task_table::TaskTable;
use crate::events::perf_data::attr::{Attr, field};
use crate::events::perf_data::record::{
    Builder, HEADER_BYTES, Header, Origin, RECORD_BYTES_LIMIT, Record, kind,
};
use crate::events::perf_data::sample::{CallChain, DeferredChain, Sample, context};
use crate::events::perf_data::side_band::SideBand;
use crate::events::{Body, Change, Event};

const WAITING_LIMIT: usize = 16_384;
/// The most events that may overtake a waiting sample. It is bounded because a reader must queue all of those events.
const OVERTAKING_LIMIT: u64 = 250_000;

pub struct CallchainMerger<S> {
    pub sink: S,
    pub attrs: Vec<Attr>,
    /// The samples that wait for their user frames, keyed by their position in the stream.
    waiting: BTreeMap<u64, Waiting>,
    places_by_tid: FxHashMap<u32, Vec<u64>>,
    place: u64,
    counts: MergeCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MergeCounts {
    pub merged: u64,
    /// The number of samples whose user frames never came.
    pub unmatched_samples: u64,
    /// The number of records of user frames that no sample was waiting for.
    pub unmatched_chains: u64,
}

struct Waiting {
    origin: Origin,
    cookie: u64,
    /// A copy of the sample, so that waiting does not keep a whole batch from a ring alive.
    bytes: Box<[u8]>,
    event: u32,
}

impl<S: Sink> CallchainMerger<S> {
    pub fn new(attrs: Vec<Attr>, sink: S) -> Self {
        let (waiting, places_by_tid) = Default::default();
        Self { sink, attrs, waiting, places_by_tid, place: 0, counts: MergeCounts::default() }
    }

    pub fn finish(mut self, tasks: &TaskTable) -> (S, MergeCounts) {
        while let Some((_, oldest)) = self.waiting.first_key_value() {
            self.release(oldest.origin.task.tid, None, tasks);
        }
        (self.sink, self.counts)
    }

    /// Returns `Some` if the record was taken out of the stream.
    fn intercept(&mut self, record: &Record, tasks: &TaskTable) -> Option<()> {
        let attr = self.attrs.get(record.event as usize)?;
        match record.kind() {
            kind::SAMPLE if attr.carries(field::CALLCHAIN) => {
                let sample = Sample::parse(&record.bytes, attr)?;
                let (origin, cookie) = (sample.origin, sample.chain.deferred_cookie()?);
                let waiting =
                    Waiting { origin, cookie, bytes: record.bytes[..].into(), event: record.event };
                self.waiting.insert(self.place, waiting);
                self.places_by_tid.entry(origin.task.tid).or_default().push(self.place);
                self.announce_oldest();
                Some(())
            }
            kind::CALLCHAIN_DEFERRED => {
                let tid =
                    Origin::from_trailer(&record.bytes, attr).map_or(0, |origin| origin.task.tid);
                let merged = self.counts.merged;
                self.release(tid, DeferredChain::parse(record.body()), tasks);
                self.counts.unmatched_chains += u64::from(self.counts.merged == merged);
                Some(())
            }
            kind::SAMPLE => None,
            _ => {
                if let SideBand::Exit { task, .. } | SideBand::Comm { task, is_exec: true, .. } =
                    SideBand::parse(&record.bytes, attr)?
                {
                    self.release(task.tid, None, tasks);
                }
                None
            }
        }
    }

    /// Passes on all of a thread's waiting samples, and adds the frames of `chain` to those that have its cookie. The
    /// thread has left the kernel or ended, or a limit on waiting was reached, so the other samples go on unmatched.
    fn release(&mut self, tid: u32, chain: Option<DeferredChain>, tasks: &TaskTable) {
        let Some(places) = self.places_by_tid.remove(&tid) else { return };
        for waiting in places.iter().filter_map(|place| self.waiting.remove(place)) {
            let frames = chain.as_ref().filter(|chain| chain.cookie == waiting.cookie);
            let frames = frames.map(|chain| chain.user_frames);
            self.counts.merged += u64::from(frames.is_some());
            self.counts.unmatched_samples += u64::from(frames.is_none());
            let attr = &self.attrs[waiting.event as usize];
            if let Some(bytes) = splice(&waiting.bytes, attr, frames.unwrap_or_default()) {
                let body = Body::Record(Record { bytes: bytes.into(), event: waiting.event });
                let Origin { time_ns, cpu, .. } = waiting.origin;
                self.sink.accept(Event { time_ns, cpu, body }, tasks);
            }
        }
        self.announce_oldest();
    }

    fn announce_oldest(&mut self) {
        let oldest = self.waiting.first_key_value();
        self.sink.expect_late_events(oldest.map(|(_, oldest)| oldest.origin.time_ns));
    }

    #[inline]
    pub fn accept(&mut self, event: Event, tasks: &TaskTable) {
        self.place += 1;
        while let Some((place, oldest)) = self.waiting.first_key_value()
            && (self.waiting.len() >= WAITING_LIMIT || self.place - place > OVERTAKING_LIMIT)
        {
            self.release(oldest.origin.task.tid, None, tasks);
        }
        match &event.body {
            Body::Record(record) if self.intercept(record, tasks).is_some() => return,
            Body::Change(Change::Exit { task, .. } | Change::Comm { task, is_exec: true, .. }) => {
                self.release(task.tid, None, tasks);
            }
            _ => {}
        }
        self.sink.accept(event, tasks);
    }

    #[inline(always)]
    pub fn accept_sched(&mut self, event: SchedEvent, tasks: &TaskTable) {
        if self.waiting.is_empty() {
            self.sink.accept_sched(event, tasks);
        } else {
            std::hint::cold_path();
            self.accept(event.to_event(), tasks);
        }
    }
}

/// Returns a copy of the sample in which `user_frames` replace the deferral marker and the cookie.
fn splice(record: &[u8], attr: &Attr, user_frames: CallChain) -> Option<Vec<u8>> {
    let sample = Sample::parse(record, attr)?;
    let kernel = &sample.chain.0[..sample.chain.0.len().checked_sub(16)?];
    let room_bytes = RECORD_BYTES_LIMIT.saturating_sub(record.len()) & !7;
    let user = &user_frames.0[..user_frames.0.len().min(room_bytes)];
    let marker: &[u64] = if user.is_empty() { &[] } else { &[context::USER] };
    let header = Header::of(record)?;
    let mut out = Vec::with_capacity(record.len() + user.len());
    Builder::new(&mut out, header.kind, header.misc)
        .put(&record[HEADER_BYTES..sample.chain_at])
        .put(&((kernel.len() + user.len()) / 8 + marker.len()))
        .put(kernel)
        .put(marker)
        .put(user)
        .put(&record[sample.chain_at + 8 + sample.chain.0.len()..])
        .finish();
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::perf_data::record::TaskId;
    use crate::events::perf_data::sample::context::{KERNEL, USER, USER_DEFERRED};
    use crate::testing::{chain_attr, record_event, sample};

    fn waiting(time_ns: u64, tid: u32, cookie: u64) -> Event {
        sample(time_ns, TaskId::main_thread(tid), 0, &[KERNEL, 7, USER_DEFERRED, cookie])
    }

    fn user_half(time_ns: u64, tid: u32, cookie: u64, frame: u64) -> Event {
        let origin = Origin { task: TaskId::main_thread(tid), time_ns, cpu: 0, id: 1 };
        let mut bytes = Vec::new();
        Builder::new(&mut bytes, kind::CALLCHAIN_DEFERRED, 0)
            .put(&[cookie, 1, frame])
            .finish_with_trailer(&origin, &chain_attr());
        record_event(time_ns, bytes)
    }

    fn feed(events: impl IntoIterator<Item = Event>) -> CallchainMerger<Vec<Event>> {
        let mut merger = CallchainMerger::new(vec![chain_attr()], Vec::new());
        events.into_iter().for_each(|event| merger.accept(event, &TaskTable::default()));
        merger
    }

    fn chains(events: &[Event]) -> Vec<(u64, Vec<u64>)> {
        let chain = |event: &Event| {
            let Body::Record(record) = &event.body else { return None };
            Some((
                event.time_ns,
                Sample::parse(&record.bytes, &chain_attr())?.chain.entries().collect(),
            ))
        };
        events.iter().filter_map(chain).collect()
    }

    #[test]
    fn one_chain_serves_every_sample_of_its_thread_and_cookie() {
        let merger = feed([
            waiting(1, 10, 5),
            waiting(2, 11, 5),
            waiting(3, 10, 5),
            user_half(4, 10, 5, 99),
        ]);
        let (events, counts) = merger.finish(&TaskTable::default());
        let whole = vec![KERNEL, 7, USER, 99];
        assert_eq!(chains(&events), [(1, whole.clone()), (3, whole), (2, vec![KERNEL, 7])]);
        assert_eq!(counts, MergeCounts { merged: 2, unmatched_samples: 1, unmatched_chains: 0 });
    }

    #[test]
    fn an_exit_flushes_the_kernel_half_before_itself() {
        let exit = Change::Exit { task: TaskId::main_thread(10), parent: TaskId::IDLE };
        let merger =
            feed([waiting(1, 10, 5), Event { time_ns: 2, cpu: 0, body: Body::Change(exit) }]);
        assert_eq!(chains(&merger.sink[..1]), [(1, vec![KERNEL, 7])]);
    }

    #[test]
    fn waiting_is_bounded() {
        let merger = feed((0..WAITING_LIMIT as u32 + 100).map(|tid| waiting(tid.into(), tid, 5)));
        assert_eq!((merger.waiting.len(), merger.sink.len()), (WAITING_LIMIT, 100));
    }
}
