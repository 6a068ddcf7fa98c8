//! The samples of `--off-cpu`: `offcpu-time`, as perf names it, and `perfweave:waker`.

use bytes::BytesMut;
use perfweave_abi::lifecycle::{self, Frames, Stacks};

use crate::event::catalog::{Catalog, PerfEvent, id_of};
use crate::event::perfweave_events::Waker;
use crate::event::tracepoint::Payload;
use crate::format::attr::{Attr, OFF_CPU_NAME, field, kind, software};
use crate::format::record;
use crate::format::record::{Builder, Record, misc};
use crate::format::sample::context;

pub struct OffCpuEvents {
    block: u32,
    waker: u32,
    scratch: Vec<u8>,
    /// Samples are cut from this, so that few of them allocate.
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

    /// Its period is how long the block lasted.
    pub fn sample(&mut self, stacks: &Stacks) -> Record {
        fn used(frames: &Frames) -> &[u64] {
            frames.split(|&frame| frame == 0).next().unwrap_or_default()
        }
        let Stacks { header, ids, .. } = stacks;
        let is_waker = header.kind == lifecycle::WAKER_STACKS;
        let event = if is_waker { self.waker } else { self.block };
        let (kernel, user) = (used(&stacks.kernel_frames), used(&stacks.user_frames));
        let user_marker: &[u64] = if user.is_empty() { &[] } else { &[context::USER] };

        self.scratch.clear();
        let mut sample = Builder::new(&mut self.scratch, record::kind::SAMPLE, misc::KERNEL)
            .put(&[id_of(event), stacks.kernel_frames[0]])
            .put(&[ids.pid, ids.tid])
            .put(&[header.time_ns, header.cpu.into(), stacks.blocked_ns])
            .put(&[(1 + kernel.len() + user_marker.len() + user.len()) as u64, context::KERNEL])
            .put(kernel)
            .put(user_marker)
            .put(user);
        if is_waker {
            let (common, fields, _) =
                Waker { blocked_tid: stacks.blocked_tid as u32 }.encode(ids.tid);
            let raw_bytes = (size_of_val(&common) + size_of_val(&fields)) as u32;
            sample = sample.put(&raw_bytes).put(&common).put(&fields);
        }
        sample.finish();
        self.store.extend_from_slice(&self.scratch);
        Record { bytes: self.store.split().freeze(), event }
    }
}
