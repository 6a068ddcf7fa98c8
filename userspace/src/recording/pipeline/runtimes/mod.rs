//! Adds the functions of a program that a language's runtime runs to the program's call chains.
//!
//! ```text
//! probes ─► walks ─────┐
//!       └─► functions ─┴─► splice ─┐
//!                                  ├─► the chain, with made-up addresses for the program's functions
//! unwinder ─────────► generated ───┘
//! ```

mod counts;
mod functions;
mod generated;
mod source;
mod splice;
mod walks;

use std::sync::Arc;

pub use counts::RuntimeCounts;
use functions::Functions;
use generated::GeneratedFrames;
use perfweave_abi::lifecycle::{self, Header};
use rustc_hash::FxHashMap;
pub use source::RuntimeSource;
use source::TaskMemory;
use splice::Splice;
pub use walks::Occasion;
use walks::{InterpreterStack, Walks};

use super::task_table::Process;
use crate::events::Mapping;
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record::Origin;
use crate::programs::runtimes::builds::{Builds, LoadedRuntime};
use crate::programs::runtimes::code::ProgramCode;
use crate::programs::runtimes::seam::{Build, FrameReader};
use crate::programs::unwind::{Guide, Outcome};

const REMEMBERED_PROCESSES: usize = 1 << 12;
/// The most processes that have a reader of generated code at once, since each keeps a cache.
const READERS_LIMIT: usize = 64;
/// A process is forgotten when it has had no sample for this long.
const UNSAMPLED_NS: u64 = 30_000_000_000;
/// How long to wait before asking again a runtime that has not started yet.
const ATTACH_GAP_NS: u64 = 20_000_000;

pub struct Runtimes {
    builds: Arc<Builds>,
    source: Box<dyn RuntimeSource>,
    processes: FxHashMap<u32, RuntimeProcess>,
    walks: Walks,
    functions: Functions,
    /// The made-up binary of each runtime, keyed by the runtime's title.
    code: FxHashMap<&'static str, ProgramCode>,
    /// The memory for the functions that the probes have described, and as much again for each made-up binary.
    limit_bytes: usize,
    pub counts: RuntimeCounts,
}

#[derive(Default)]
struct RuntimeProcess {
    /// The start of the process's program, and its number of mappings when those were last searched for a runtime.
    program_start_ns: u64,
    mappings: usize,
    loaded: Option<LoadedRuntime>,
    /// Whether the process has had a sample of its own. A waker need not be a target, and only targets are read.
    is_target: bool,
    reader: Option<Box<dyn FrameReader>>,
    attach_ns: u64,
    sampled_ns: u64,
}

/// What a sample has gained from its process's runtime.
#[derive(Default)]
pub struct Gain {
    /// The made-up binary that the sample's new frames lie in.
    pub mapping: Option<Mapping>,
    /// Whether the thread held its interpreter's lock, if the interpreter has one.
    pub holds_lock: Option<bool>,
}

impl Runtimes {
    pub fn new(
        builds: Arc<Builds>,
        source: impl RuntimeSource + 'static,
        limit_bytes: usize,
    ) -> Self {
        let (processes, walks, functions, code, counts) = Default::default();
        let (source, limit_bytes) = (Box::new(source), limit_bytes / 2);
        Self { builds, source, processes, walks, functions, code, limit_bytes, counts }
    }

    /// Takes a walk or a function's description from the probes. Those come ahead of the samples that need them.
    pub fn push(&mut self, record: &[u8]) -> Option<()> {
        match Cursor::new(record).read::<Header>()?.kind {
            lifecycle::FUNCTION => self.functions.add(record, &self.builds, &*self.source),
            lifecycle::WALK_AT_SAMPLE | lifecycle::WALK_AT_BLOCK => self.walks.add(record),
            _ => None,
        }
    }

    /// Drops what no sample after `time_ns` can need.
    pub fn forget_until(&mut self, time_ns: u64) {
        self.walks.forget_until(time_ns);
        self.processes.retain(|_, known| known.sampled_ns.saturating_add(UNSAMPLED_NS) > time_ns);
        self.functions.make_room(self.limit_bytes, &*self.source);
    }

    /// Reads the interpreter's frames of a thread that is blocked, for the sample of [`Occasion::Block`] that follows.
    pub fn read_blocked(
        &mut self,
        origin: Origin,
        process: &Process,
        thread_pointer: u64,
    ) -> Option<()> {
        let loaded = self.meet(origin, process).loaded.clone()?;
        let Ok(Build::Interpreter(interpreter)) = &loaded.binary.build else { return None };
        let memory = TaskMemory::new(&*self.source, origin);
        let stack = InterpreterStack::read(
            &loaded.recipe()?,
            &memory,
            origin,
            thread_pointer,
            |key, address| {
                self.functions
                    .add_missing(key, || interpreter.function(&memory, address, loaded.bias));
            },
        );
        self.walks.insert(origin, stack);
        Some(())
    }

    /// Calls `unwind` with the guide for the sample's stack, if its process has a runtime that can be read.
    pub fn unwind(
        &mut self,
        (origin, occasion): (Origin, Occasion),
        process: &Process,
        unwind: impl FnOnce(Option<&mut dyn Guide>) -> Option<Outcome>,
    ) -> (Option<Outcome>, Gain) {
        let known = self.meet(origin, process);
        known.is_target |= occasion != Occasion::Waker;
        let Some(LoadedRuntime { binary, bias }) = known.loaded.clone() else {
            return (unwind(None), Gain::default());
        };
        let is_target = known.is_target;
        if let Ok(Build::Compiler(_)) = binary.build
            && is_target
        {
            self.attach(origin);
        }
        let code = self
            .code
            .entry(binary.runtime.title)
            .or_insert_with(|| ProgramCode::new(binary.runtime));
        code.make_room(self.limit_bytes);
        let reader =
            self.processes.get_mut(&origin.task.pid).and_then(|it| it.reader.as_deref_mut());
        let (outcome, has_frames, holds_lock) = match (&binary.build, reader) {
            (Ok(Build::Interpreter(interpreter)), _) => {
                let stack = self.walks.take(origin, occasion);
                let mut guide =
                    Splice::new(&**interpreter, bias, stack.as_ref(), &self.functions, code);
                let outcome = unwind(Some(&mut guide));
                guide.unnamed_keys.iter().for_each(|&key| self.source.describe_again(Some(key)));
                if let Some(is_whole) =
                    guide.is_whole.filter(|_| is_target && occasion != Occasion::Other)
                {
                    self.counts.add(binary.runtime, is_whole);
                }
                (outcome, guide.has_frames, stack.and_then(|stack| stack.holds_lock))
            }
            (Ok(Build::Compiler(_)), Some(reader)) => {
                let memory = TaskMemory::new(&*self.source, origin);
                let mut guide = GeneratedFrames::new(reader, &memory, code);
                (unwind(Some(&mut guide)), guide.has_frames(), None)
            }
            (Err(unsupported), _) if is_target => {
                self.counts.note(unsupported);
                (unwind(None), false, None)
            }
            _ => (unwind(None), false, None),
        };
        (outcome, Gain { mapping: has_frames.then(|| code.mapping.clone()), holds_lock })
    }

    /// Returns what is known of the process, after looking for its runtime if its mappings have changed.
    fn meet(&mut self, origin: Origin, process: &Process) -> &mut RuntimeProcess {
        if self.processes.len() > REMEMBERED_PROCESSES {
            self.processes.retain(|_, known| known.reader.is_some());
        }
        let known = self.processes.entry(origin.task.pid).or_default();
        if known.program_start_ns != process.program_start_ns {
            *known =
                RuntimeProcess { program_start_ns: process.program_start_ns, ..Default::default() };
        }
        known.sampled_ns = origin.time_ns;
        let count = process.maps.count();
        if known.loaded.is_none() && std::mem::replace(&mut known.mappings, count) != count {
            // A runtime may map a part of its own code a second time, so the largest mapping is the loader's.
            let found = process.maps.iter().filter_map(|mapping| {
                Some((mapping.span.end - mapping.span.start, self.builds.in_mapping(mapping)?))
            });
            known.loaded = found.max_by_key(|&(bytes, _)| bytes).map(|(_, loaded)| loaded);
            // The probes have the recipe already, unless the process was forked before its parent got one.
            known
                .loaded
                .iter()
                .for_each(|loaded| self.source.follow(origin.task.pid, loaded, origin.time_ns));
        }
        known
    }

    /// Gives the process a reader of its generated code, unless it has one.
    fn attach(&mut self, origin: Origin) -> Option<()> {
        let known = self.processes.get_mut(&origin.task.pid)?;
        let LoadedRuntime { binary, bias } = known.loaded.as_ref()?;
        let Ok(Build::Compiler(compiler)) = &binary.build else { return None };
        (known.reader.is_none() && origin.time_ns >= known.attach_ns).then_some(())?;
        known.attach_ns = origin.time_ns + ATTACH_GAP_NS;
        match compiler.attach(&TaskMemory::new(&*self.source, origin), *bias)? {
            Ok(reader) => known.reader = Some(reader),
            Err(unsupported) => {
                known.attach_ns = u64::MAX;
                self.counts.note(&unsupported);
            }
        }
        let attached = Vec::from_iter(self.processes.values_mut().filter(|it| it.reader.is_some()));
        (attached.len() > READERS_LIMIT).then_some(())?;
        attached.into_iter().min_by_key(|it| it.sampled_ns)?.reader = None;
        Some(())
    }
}
