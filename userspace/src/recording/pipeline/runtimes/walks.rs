//! Keeps the interpreters' stacks that the probes have walked, until their samples come.
//!
//! A probe cannot add to a sample that perf_event takes, so its walk travels apart and is found by its thread and its time.

use std::collections::BTreeMap;

use perfweave_abi::lifecycle::{self, Ids};
use perfweave_abi::runtime::{
    FRAMES_LIMIT, Frame, Recipe, Source, Step, THREADS_LIMIT, Walk, lock,
};
use zerocopy::FromZeros;

use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record::Origin;

/// perf_event stamps a sample just before the walk, or in older kernels just after it. A walk that is further from a
/// sample than this is another sample's.
const SAME_SAMPLE_NS: u64 = 200_000;

/// Why a sample was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The sample is of a hardware or software event.
    OnCpu,
    Block,
    Waker,
    /// The sample is of a tracepoint, which no probe of ours sees.
    Other,
}

pub struct InterpreterStack {
    /// The frames, innermost first.
    pub frames: Vec<Frame>,
    pub is_whole: bool,
    pub holds_lock: Option<bool>,
    end_ns: u64,
}

impl InterpreterStack {
    /// Walks the frames of a blocked thread as the probes would. `visit` gets each function's key and address.
    pub fn read(
        recipe: &Recipe,
        memory: &impl Source,
        Origin { task, time_ns, .. }: Origin,
        thread_pointer: u64,
        mut visit: impl FnMut(u64, u64),
    ) -> Self {
        let (mut step, ids) = (Step::new_zeroed(), Ids { pid: task.pid, tid: task.tid });
        recipe.begin(memory, ids, thread_pointer, 0, &mut step);
        for _ in 0..THREADS_LIMIT {
            if step.is_searching != 0 {
                recipe.frames.threads.search(memory, &mut step);
            }
        }
        let frames = Vec::from_iter((0..FRAMES_LIMIT).map_while(|_| {
            let frame = recipe.frames.read_frame(memory, &mut step)?;
            visit(frame.key, step.function_address);
            Some(frame)
        }));
        Self { frames, is_whole: step.next == 0, holds_lock: None, end_ns: time_ns }
    }
}

/// The stacks, keyed by whether each is a block's or a waker's, by its thread, and by its time.
#[derive(Default)]
pub struct Walks(BTreeMap<(bool, u32, u64), InterpreterStack>);

impl Walks {
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let mut fields = Cursor::new(record);
        let Walk { header, ids, end_ns, is_whole, lock } = fields.read()?;
        let mut frames = Vec::with_capacity(record.len() / size_of::<Frame>());
        frames.extend(std::iter::from_fn(|| fields.read::<Frame>()));
        let holds_lock = (lock != lock::NONE && !frames.is_empty()).then_some(lock == lock::HELD);
        let stack = InterpreterStack { frames, is_whole: is_whole != 0, holds_lock, end_ns };
        self.0.insert((header.kind == lifecycle::WALK_AT_BLOCK, ids.tid, header.time_ns), stack);
        Some(())
    }

    pub fn insert(&mut self, block: Origin, stack: InterpreterStack) {
        self.0.insert((true, block.task.tid, block.time_ns), stack);
    }

    pub fn take(
        &mut self,
        Origin { task, time_ns, .. }: Origin,
        occasion: Occasion,
    ) -> Option<InterpreterStack> {
        let key = match occasion {
            Occasion::Block | Occasion::Waker => (true, task.tid, time_ns),
            Occasion::Other => return None,
            Occasion::OnCpu => {
                let own = (false, task.tid, time_ns);
                let before = self.0.range((false, task.tid, 0)..own).next_back();
                let after = self.0.range(own..=(false, task.tid, u64::MAX)).next();
                let distances = before.into_iter().chain(after).map(|(&key, stack)| {
                    (time_ns.saturating_sub(stack.end_ns).max(key.2.saturating_sub(time_ns)), key)
                });
                distances.min().filter(|&(ns, _)| ns <= SAME_SAMPLE_NS)?.1
            }
        };
        self.0.remove(&key)
    }

    /// Drops the walks whose samples were lost.
    pub fn forget_until(&mut self, time_ns: u64) {
        self.0.retain(|_, stack| stack.end_ns.saturating_add(SAME_SAMPLE_NS) > time_ns);
    }
}
