//! Builds the samples of `--off-cpu`, which have two events: `offcpu-time`, as perf names it, and `perfweave:waker`.

use bytes::BytesMut;
use perfweave_abi::lifecycle::{self, Frames, LongBlock, Stacks};
use zerocopy::IntoBytes;

use super::sampling::with_user_stack;
use crate::events::catalog::{Catalog, PerfEvent, id_of};
use crate::events::perf_data::attr::{Attr, OFF_CPU_NAME, field, kind, software};
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record;
use crate::events::perf_data::record::{Builder, Record, misc};
use crate::events::perf_data::sample::{Sample, context};
use crate::events::perfweave_events::Waker;
use crate::events::tracepoint::Payload;

pub struct OffCpuEvents {
    block: u32,
    waker: u32,
    scratch: Vec<u8>,
    /// The buffer that finished samples are split from, so that few of them need an allocation.
    store: BytesMut,
}

impl OffCpuEvents {
    pub fn add_to(catalog: &mut Catalog) -> Self {
        let with = |attr: Attr, fields| Attr {
            sample_type: attr.sample_type | field::PERIOD | field::CALLCHAIN | fields,
            ..attr
        };
        let attr = with(Attr::new(kind::SOFTWARE, software::BPF_OUTPUT), 0);
        let block = catalog.add(&PerfEvent { name: OFF_CPU_NAME.into(), attr, format: None });
        let (attr, format) = (
            with(Attr::new(kind::TRACEPOINT, Waker::TRACEPOINT.id().into()), field::RAW),
            Waker::TRACEPOINT.format(),
        );
        let waker =
            catalog.add(&PerfEvent { name: format.full_name(), attr, format: Some(format) });
        Self { block, waker, scratch: Vec::new(), store: BytesMut::with_capacity(64 << 10) }
    }

    /// Returns the attr of the event through which the probes sample a task's registers and stack.
    pub fn probe_attr(stack_bytes: u32) -> Attr {
        let attr = Attr::new(kind::SOFTWARE, software::BPF_OUTPUT);
        let sample_type = attr.sample_type | field::CALLCHAIN | field::RAW;
        with_user_stack(Attr { sample_type, ..attr }, stack_bytes)
    }

    /// Builds a sample from the frames that a probe collected itself.
    pub fn sample_of_frames(&mut self, stacks: &Stacks) -> Record {
        fn used(frames: &Frames) -> &[u64] {
            frames.split(|&frame| frame == 0).next().unwrap_or_default()
        }
        let (kernel, user) = (used(&stacks.kernel_frames), used(&stacks.user_frames));
        let user_marker: &[u64] = if user.is_empty() { &[] } else { &[context::USER] };
        let chain = [&[context::KERNEL], kernel, user_marker, user].map(IntoBytes::as_bytes);
        self.sample(&stacks.block, stacks.kernel_frames[0], &chain, &[])
    }

    /// Builds a sample from a record of the [`Self::probe_attr`] event, and returns the sample and its time. The sample
    /// keeps the record's registers and stack.
    pub fn sample_to_unwind(&mut self, record: &[u8]) -> Option<(Record, u64)> {
        let attr = Self::probe_attr(0);
        let sample = Sample::parse(record, &attr)?;
        let block: LongBlock = Cursor::new(sample.raw).read()?;
        let (ip, user_stack) = (sample.ip?, &record[sample.raw_end(&attr)..]);
        Some((self.sample(&block, ip, &[sample.chain.0], user_stack), block.header.time_ns))
    }

    /// Builds a sample whose period is the length of the block. The pieces in `chain` are joined to make its call
    /// chain.
    fn sample(&mut self, block: &LongBlock, ip: u64, chain: &[&[u8]], user_stack: &[u8]) -> Record {
        let LongBlock { header, ids, blocked_tid, blocked_ns } = *block;
        let is_waker = header.kind == lifecycle::WAKER_STACKS;
        let event = if is_waker { self.waker } else { self.block };
        let entries = chain.iter().map(|piece| piece.len() as u64 / 8).sum();

        self.scratch.clear();
        let sample = Builder::new(&mut self.scratch, record::kind::SAMPLE, misc::KERNEL)
            .put(&[id_of(event), ip])
            .put(&[ids.pid, ids.tid])
            .put(&[header.time_ns, header.cpu.into(), blocked_ns, entries]);
        let mut sample = chain.iter().fold(sample, |sample, piece| sample.put(*piece));
        if is_waker {
            let (common, fields, _) = Waker { blocked_tid: blocked_tid as u32 }.encode(ids.tid);
            let raw_bytes = (size_of_val(&common) + size_of_val(&fields)) as u32;
            sample = sample.put(&raw_bytes).put(&common).put(&fields);
        }
        sample.put(user_stack).finish();
        self.store.extend_from_slice(&self.scratch);
        Record { bytes: self.store.split().freeze(), event }
    }
}
