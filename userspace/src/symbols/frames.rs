//! Converts call chains to lists of frame ids, with one id for each distinct function.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::resolver::Resolver;
use crate::event::MappedFile;
use crate::format::features::Features;
use crate::format::sample::Mode;
use crate::format::side_band::KERNEL_NAME;
use crate::saved::samples::{Sampled, Source};
use crate::text::for_json;

/// Tracing and scheduler functions, which are dropped from the innermost end of a block's stack.
const SKIPPED_PREFIXES: [&str; 9] = [
    "bpf_",
    "__bpf_",
    "__traceiter_",
    "perf_trace_",
    "__schedule",
    "schedule",
    "io_schedule",
    "try_to_wake_up",
    "[kernel]",
];

const GUEST: &str = "[guest]";
const UNKNOWN: &str = "[unknown]";
/// The address cache is cleared when it reaches this size.
const ADDRESSES_LIMIT: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function, or failing that its file in brackets.
    pub name: String,
    /// Empty where there is none.
    pub file: String,
}

impl Frame {
    pub fn is_kernel(&self) -> bool {
        self.file.as_bytes() == KERNEL_NAME
    }
}

/// The pid (`None` for the kernel), the pointer to the `MappedFile`, and the address.
type AddressKey = (Option<u32>, usize, u64);

pub struct Symbols {
    resolver: Resolver,
    frames: Vec<Frame>,
    ids: FxHashMap<Frame, FrameId>,
    /// Each entry holds its `MappedFile`, so that the pointer in its key cannot be reused.
    by_address: FxHashMap<AddressKey, (FrameId, Option<Arc<MappedFile>>)>,
}

impl Symbols {
    pub fn new(features: &Features, kernel_start: Option<u64>, cache_root: PathBuf) -> Self {
        let resolver = Resolver::new(features, kernel_start, cache_root);
        Self {
            resolver,
            frames: Vec::new(),
            ids: Default::default(),
            by_address: Default::default(),
        }
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }

    /// In the order of their ids.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// A frame that stands for something other than code.
    pub fn label(&mut self, name: String) -> FrameId {
        self.intern(Frame { name, file: String::new() })
    }

    fn intern(&mut self, frame: Frame) -> FrameId {
        *self.ids.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    /// Innermost first, and never empty.
    pub fn stack(&mut self, sampled: &Sampled) -> Vec<FrameId> {
        let sample = &sampled.sample;
        let mut chain = sample.chain.frames(sample.mode).peekable();
        let own = sample.ip.filter(|_| chain.peek().is_none()).map(|ip| (sample.mode, ip));
        let (mut stack, mut inner_mode) = (Vec::new(), None);
        // The host's symbols say nothing of a guest's code. The chain may be the host's alone.
        if sample.mode == Mode::Guest {
            stack.push(self.label(GUEST.to_owned()));
        }
        for (mode, address) in own.into_iter().chain(chain).filter(|&(mode, _)| mode != Mode::Guest)
        {
            // A return address may lie in the next function, so the byte before it is looked up.
            let is_return = inner_mode.replace(mode) == Some(mode);
            let id = self.frame_at(sampled, mode, address.saturating_sub(is_return.into()));
            let may_be_noise =
                stack.is_empty() && sampled.source != Source::OnCpu && mode != Mode::User;
            if !(may_be_noise
                && SKIPPED_PREFIXES.iter().any(|start| self.frame(id).name.starts_with(start)))
            {
                stack.push(id);
            }
        }
        // Code without frame pointers ends a chain with junk.
        while stack.pop_if(|id| self.frame(*id).name == UNKNOWN).is_some() {}
        if stack.is_empty() {
            stack.push(self.label(UNKNOWN.to_owned()));
        }
        stack
    }

    fn frame_at(&mut self, sampled: &Sampled, mode: Mode, address: u64) -> FrameId {
        let pid = (mode == Mode::User).then_some(sampled.sample.origin.task.pid);
        let mapping = pid.and(sampled.maps).and_then(|maps| maps.find(address));
        let key = (pid, mapping.map_or(0, |mapping| Arc::as_ptr(&mapping.file).addr()), address);
        if let Some(&(id, _)) = self.by_address.get(&key) {
            return id;
        }
        let frame = match pid {
            Some(pid) => Frame {
                name: self.resolver.user(pid, mapping, address),
                file: mapping.map(|mapping| for_json(&mapping.file.path)).unwrap_or_default(),
            },
            None => Frame { name: self.resolver.kernel(address), file: for_json(KERNEL_NAME) },
        };
        let id = self.intern(frame);
        if self.by_address.len() >= ADDRESSES_LIMIT {
            self.by_address.clear();
        }
        self.by_address.insert(key, (id, mapping.map(|mapping| mapping.file.clone())));
        id
    }
}
