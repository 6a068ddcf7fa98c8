//! Builds the events, records and files that the unit tests share.

use std::fs::File;

use proptest::test_runner::{Config, RngSeed};

use crate::analysis::Filter;
use crate::analysis::profiles::ProfileKind;
use crate::events::perf_data::attr::{Attr, field, kind};
use crate::events::perf_data::record;
use crate::events::perf_data::record::{Builder, Record, TaskId, misc};
use crate::events::perf_data::side_band::{FileId, Inode, Mmap, PROT_READ_EXEC, Span};
use crate::events::perf_data::user_stack::abi;
use crate::events::perfweave_events::CgroupFacts;
use crate::events::{Body, Context, Enqueue, EnqueueKind, Event, Mapping, Switch, TaskState};
use crate::fuzzing::in_memory;
use crate::recording::pipeline::{Finished, LivePipeline};
use crate::recording::read::SavedFile;
use crate::recording::write::recording::Recording;
use crate::views::export::{ExportOptions, Format};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn mapping(start: u64, end: u64, path: &str) -> Mapping {
    Mapping::from_record(&Mmap {
        task: TaskId::IDLE,
        is_user: true,
        span: Span { start, end, file_offset: 0, protection: PROT_READ_EXEC, flags: 0 },
        file: FileId::Inode(Inode::default()),
        path: path.as_bytes(),
    })
}

/// Returns a cgroup that has no quota, weights or names.
pub fn cgroup(id: u64, path: &str) -> CgroupFacts {
    let (quota_ns, period_ns, weights, namespace, pod, container) = Default::default();
    CgroupFacts { id, path: path.into(), quota_ns, period_ns, weights, namespace, pod, container }
}

pub fn chain_attr() -> Attr {
    let attr = Attr::new(kind::SOFTWARE, 0);
    Attr { sample_type: attr.sample_type | field::CALLCHAIN, ..attr }
}

pub fn record_event(time_ns: u64, bytes: Vec<u8>) -> Event {
    Event { time_ns, cpu: 0, body: Body::Record(Record { bytes: bytes.into(), event: 0 }) }
}

/// Returns a user-mode sample of the event [`chain_attr`].
pub fn sample(time_ns: u64, task: TaskId, ip: u64, chain: &[u64]) -> Event {
    let mut bytes = Vec::new();
    Builder::new(&mut bytes, record::kind::SAMPLE, misc::USER)
        .put(&[1, ip])
        .put(&task)
        .put(&[time_ns, 0, chain.len() as u64])
        .put(chain)
        .finish();
    record_event(time_ns, bytes)
}

/// Returns an x86-64 event with room for 32 words of stack.
pub fn stack_attr() -> Attr {
    const BP_SP_IP: u64 = 0b111 << 6;
    chain_attr().with_user_stack(BP_SP_IP, 256)
}

/// Returns a sample of the event [`stack_attr`].
pub fn stack_sample([ip, sp, fp]: [u64; 3], words: &[u64], chain: &[u64]) -> Record {
    let (mut bytes, mut room) = (Vec::new(), [0; 32]);
    room[..words.len()].copy_from_slice(words);
    Builder::new(&mut bytes, record::kind::SAMPLE, misc::USER)
        .put(&[1, ip, 7 << 32 | 7, 5, 0, chain.len() as u64])
        .put(chain)
        .put(&[abi::BITS_64, fp, sp, ip, size_of_val(&room) as u64])
        .put(&room)
        .put(&size_of_val(words))
        .finish();
    Record { bytes: bytes.into(), event: 0 }
}

/// Returns a wake-up of `tid` by a timer that interrupts the idle task on CPU 0.
pub fn waking(time_ns: u64, tid: u32) -> Event {
    let (kind, context) = (EnqueueKind::Waking, Context::Timer);
    let enqueue = Enqueue { kind, current: TaskId::IDLE, tid, prio: 120, cpu: 0, context };
    Event { time_ns, cpu: 0, body: Body::Enqueue(enqueue) }
}

/// Returns a switch on CPU 0, in which the outgoing thread goes to sleep.
pub fn switch(time_ns: u64, prev_tid: u32, next_tid: u32) -> Event {
    switch_after_wait(time_ns, prev_tid, next_tid, 1)
}

/// Returns a switch like that of [`switch`], with `wait_ns` as the kernel's count of the incoming thread's wait.
pub fn switch_after_wait(time_ns: u64, prev_tid: u32, next_tid: u32, wait_ns: u64) -> Event {
    let plain = Switch::plain(TaskId::main_thread(prev_tid), TaskState::INTERRUPTIBLE, next_tid);
    let switch = Switch { kernel_wait_ns: Some(wait_ns), ..plain };
    Event { time_ns, cpu: 0, body: Body::Switch(switch) }
}

/// Returns the file that `record` would write for these events.
pub fn recording_of(events: &[Event], end_ns: u64) -> File {
    let file = in_memory(&[]);
    let (recording, catalog) =
        Recording::of_made_up_events(file.try_clone().unwrap(), Default::default()).unwrap();
    let mut pipeline = LivePipeline::new(catalog.attrs(), (), recording);
    events.iter().for_each(|event| pipeline.push(event.clone()));
    let Finished { sink, tasks, .. } = pipeline.finish();
    sink.finish(end_ns, &tasks).unwrap();
    file
}

pub fn export_options<'a>(
    file: &'a SavedFile,
    format: Format,
    filter: &Filter,
) -> ExportOptions<'a> {
    ExportOptions {
        table: Default::default(),
        file,
        format,
        profile: ProfileKind::Wait,
        event_name: None,
        filter: filter.clone(),
        shows_blocks: false,
        closing_notes: &[],
    }
}

/// Returns the data that an HTML report gives its scripts.
pub fn page_data(page: &str) -> serde_json::Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}
