//! Builds the samples that have the stacks of blocks: `offcpu-time`, as perf names it, and `perfweave:waker` for a block
//! that has ended, and `perfweave:blocked_stack` for one that goes on.

use bytes::BytesMut;
use perfweave_abi::lifecycle::{self, Frames, LongBlock, Stacks};
use perfweave_abi::resource;
use zerocopy::IntoBytes;

use super::sampling::with_user_stack;
use crate::events::catalog::{Catalog, PerfEvent, id_of};
use crate::events::perf_data::attr::{Attr, OFF_CPU_NAME, field, kind, software};
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record;
use crate::events::perf_data::record::{Builder, Record, misc};
use crate::events::perf_data::sample::{Sample, context};
use crate::events::perf_data::user_stack::abi;
use crate::events::perfweave_events::{BlockedStack, Waker};
use crate::events::tracepoint::{Payload, Tracepoint};
use crate::events::{Body, Event};
use crate::programs::unwind::Processor;
use crate::recording::pipeline::sorter::Sorter;

/// A block's preview is put this long after the block's start, by when the switch that began it has been reported.
const PREVIEW_AFTER_NS: u64 = 20_000;

/// Each event's index in the catalog is `None` if the recording lacks the event.
#[derive(Default)]
pub struct BlockSamples {
    block: Option<u32>,
    waker: Option<u32>,
    pub ongoing: Option<u32>,
    scratch: Vec<u8>,
    /// The buffer that finished samples are split from, so that few of them need an allocation.
    store: BytesMut,
}

fn used(frames: &Frames) -> &[u64] {
    frames.split(|&frame| frame == 0).next().unwrap_or_default()
}

fn with_chain(attr: Attr, more_fields: u64) -> Attr {
    Attr { sample_type: attr.sample_type | field::PERIOD | field::CALLCHAIN | more_fields, ..attr }
}

/// Adds one of our tracepoints whose samples have a period and a call chain, and returns its index.
pub fn add_with_chain(catalog: &mut Catalog, tracepoint: &Tracepoint) -> u32 {
    let attr = with_chain(Attr::new(kind::TRACEPOINT, tracepoint.id().into()), field::RAW);
    let format = tracepoint.format();
    catalog.add(&PerfEvent { name: format.full_name(), attr, format: Some(format) })
}

impl BlockSamples {
    pub fn add_to(catalog: &mut Catalog, has_ended_blocks: bool, has_ongoing_blocks: bool) -> Self {
        let attr = with_chain(Attr::new(kind::SOFTWARE, software::BPF_OUTPUT), 0);
        let block = has_ended_blocks
            .then(|| catalog.add(&PerfEvent { name: OFF_CPU_NAME.into(), attr, format: None }));
        let waker = has_ended_blocks.then(|| add_with_chain(catalog, &Waker::TRACEPOINT));
        let ongoing =
            has_ongoing_blocks.then(|| add_with_chain(catalog, &BlockedStack::TRACEPOINT));
        Self {
            block,
            waker,
            ongoing,
            scratch: Vec::new(),
            store: BytesMut::with_capacity(64 << 10),
        }
    }

    /// Returns the attr of the event through which the probes sample a task's registers and stack.
    pub fn probe_attr(stack_bytes: u32) -> Attr {
        let attr = Attr::new(kind::SOFTWARE, software::BPF_OUTPUT);
        let sample_type = attr.sample_type | field::CALLCHAIN | field::RAW;
        with_user_stack(Attr { sample_type, ..attr }, stack_bytes)
    }

    /// Pushes a sample of the frames that a probe collected itself.
    pub fn push_frames(&mut self, stacks: &Stacks, sorter: &mut Sorter) -> Option<()> {
        let (kernel, user) = (used(&stacks.kernel_frames), used(&stacks.user_frames));
        let user_marker: &[u64] = if user.is_empty() { &[] } else { &[context::USER] };
        let chain = [&[context::KERNEL], kernel, user_marker, user].map(IntoBytes::as_bytes);
        let record = self.sample(&stacks.block, stacks.kernel_frames[0], &chain, &[])?;
        push_ended(&stacks.block, record, sorter);
        Some(())
    }

    /// Pushes a sample for a record of the [`Self::probe_attr`] event, and returns its time. The sample keeps the record's
    /// registers and stack.
    pub fn push_copy(&mut self, record: &[u8], sorter: &mut Sorter) -> Option<u64> {
        let attr = Self::probe_attr(0);
        let sample = Sample::parse(record, &attr)?;
        let block: LongBlock = Cursor::new(sample.raw).read()?;
        let (ip, user_stack) = (sample.ip?, &record[sample.raw_end(&attr)..]);
        push_ended(&block, self.sample(&block, ip, &[sample.chain.0], user_stack)?, sorter);
        Some(block.header.time_ns)
    }

    /// Builds the sample of a block that goes on. It has the thread's registers, and the pipeline adds the stack.
    pub fn of_ongoing(&mut self, found: &resource::BlockedStack) -> Option<Body> {
        let user_stack = match Processor::THIS.filter(|_| found.has_registers != 0) {
            Some(processor) => {
                [&[abi::BITS_64][..], &processor.in_sampled_order(&found.registers), &[0]].concat()
            }
            None => vec![abi::NONE, 0],
        };
        let chain = [&[context::KERNEL], used(&found.kernel_frames)].map(IntoBytes::as_bytes);
        let sample =
            self.sample(&found.block, found.kernel_frames[0], &chain, user_stack.as_bytes())?;
        Some(Body::OngoingBlock {
            sample: sample.into(),
            may_be_lock: found.may_be_lock != 0,
            thread_pointer: found.thread_pointer,
        })
    }

    /// Builds a sample whose period is the length of the block. The pieces in `chain` are joined to make its call
    /// chain.
    fn sample(
        &mut self,
        block: &LongBlock,
        ip: u64,
        chain: &[&[u8]],
        user_stack: &[u8],
    ) -> Option<Record> {
        let LongBlock { header, ids, blocked_tid, blocked_ns } = *block;
        let blocked_tid = blocked_tid as u32;
        let event = match header.kind {
            lifecycle::WAKER_STACKS => self.waker,
            lifecycle::BLOCKED_STACK => self.ongoing,
            _ => self.block,
        }?;
        let entries = chain.iter().map(|piece| piece.len() as u64 / 8).sum();

        self.scratch.clear();
        let sample = Builder::new(&mut self.scratch, record::kind::SAMPLE, misc::KERNEL)
            .put(&[id_of(event), ip])
            .put(&[ids.pid, ids.tid])
            .put(&[header.time_ns, header.cpu.into(), blocked_ns, entries]);
        let sample = chain.iter().fold(sample, |sample, piece| sample.put(*piece));
        let sample = match header.kind {
            lifecycle::WAKER_STACKS => with_payload(sample, &Waker { blocked_tid }, ids.tid),
            lifecycle::BLOCKED_STACK => {
                with_payload(sample, &BlockedStack { blocked_tid }, ids.tid)
            }
            _ => sample,
        };
        sample.put(user_stack).finish();
        self.store.extend_from_slice(&self.scratch);
        Some(Record { bytes: self.store.split().freeze(), event })
    }
}

pub fn with_payload<'a>(sample: Builder<'a>, payload: &impl Payload, tid: u32) -> Builder<'a> {
    let (common, fields, _) = payload.encode(tid);
    let bytes = size_of_val(&common) + size_of_val(&fields);
    // The payload and its length must fill whole words.
    let padded_bytes = (4 + bytes).next_multiple_of(8) - 4;
    sample.put(&(padded_bytes as u32)).put(&common).put(&fields).pad()
}

/// Pushes the sample of a block that has ended. The blocked thread's own sample also gets a preview within the block,
/// because its stack may decide whether the block is a stall.
fn push_ended(
    &LongBlock { header, blocked_ns, .. }: &LongBlock,
    record: Record,
    sorter: &mut Sorter,
) {
    let (time_ns, cpu) = (header.time_ns, header.cpu);
    if header.kind != lifecycle::WAKER_STACKS {
        let early_ns = time_ns.saturating_sub(blocked_ns.saturating_sub(PREVIEW_AFTER_NS));
        let time_ns = early_ns.max(sorter.released_ns());
        sorter.push(Event { time_ns, cpu, body: Body::BlockPreview(record.clone()) });
    }
    sorter.push(Event { time_ns, cpu, body: Body::Record(record) });
}
