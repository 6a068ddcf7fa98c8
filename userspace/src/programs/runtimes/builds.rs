//! Finds the runtimes among the binaries that processes map. Each binary is examined once, by its contents.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use perfweave_abi::runtime::{Recipe, kind};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

use super::executable::Executable;
use super::seam::{Build, Runtime, Unsupported};
use crate::events::Mapping;
use crate::programs::binaries::Binary;
use crate::programs::binaries::layout::Extent;

/// The examined binaries are forgotten when there are more than this many.
const REMEMBERED_LIMIT: usize = 1 << 12;

/// The main binary of a runtime.
pub struct RuntimeBinary {
    pub runtime: &'static Runtime,
    pub build: Result<Build, Unsupported>,
    /// The number by which the probes know the binary.
    pub number: u32,
    code_segments: Vec<Extent>,
}

/// A runtime's binary in one process.
#[derive(Clone)]
pub struct LoadedRuntime {
    pub binary: Arc<RuntimeBinary>,
    /// How far the binary lies from the linker's addresses.
    pub bias: u64,
}

pub struct Builds {
    runtimes: &'static [&'static Runtime],
    examined: Mutex<Examined>,
    next_number: AtomicU32,
}

#[derive(Default)]
struct Examined {
    by_contents: FxHashMap<u64, Option<Arc<RuntimeBinary>>>,
    by_number: FxHashMap<u32, Weak<RuntimeBinary>>,
}

impl Builds {
    pub fn new(runtimes: &'static [&'static Runtime]) -> Self {
        Self { runtimes, examined: Mutex::default(), next_number: 0.into() }
    }

    /// Returns the runtime whose main binary has its code in `mapping`.
    pub fn in_mapping(&self, mapping: &Mapping) -> Option<LoadedRuntime> {
        let file = Binary::of(&mapping.file).filter(|_| mapping.span.is_code())?;
        let binary = self.examine(file)?;
        let (offset, bytes) = (mapping.span.file_offset, mapping.span.end - mapping.span.start);
        let segment = binary.code_segments.iter().find(|segment| {
            segment.file_offset < offset.saturating_add(bytes)
                && offset < segment.file_offset.saturating_add(segment.bytes)
        })?;
        let start = mapping.span.start.wrapping_add(segment.file_offset.wrapping_sub(offset));
        Some(LoadedRuntime { bias: start.wrapping_sub(segment.address), binary })
    }

    pub fn numbered(&self, number: u32) -> Option<Arc<RuntimeBinary>> {
        self.examined().by_number.get(&number)?.upgrade()
    }

    fn examine(&self, binary: &Binary) -> Option<Arc<RuntimeBinary>> {
        if let Some(known) = self.examined().by_contents.get(&binary.contents_key()) {
            return known.clone();
        }
        // Reading a binary takes milliseconds, for which the other threads must not have to wait.
        let (file, number) =
            (binary.open().ok()?, self.next_number.fetch_add(1, Ordering::Relaxed));
        let found =
            Executable::new(&file).and_then(|executable| self.recognise(&executable, number));
        let Examined { by_contents, by_number } = &mut *self.examined();
        if by_contents.len() >= REMEMBERED_LIMIT {
            by_contents.clear();
            by_number.retain(|_, binary| binary.strong_count() > 0);
        }
        let found = by_contents.entry(binary.contents_key()).or_insert(found).clone()?;
        by_number.insert(found.number, Arc::downgrade(&found));
        Some(found)
    }

    fn recognise(&self, executable: &Executable, number: u32) -> Option<Arc<RuntimeBinary>> {
        let (runtime, build) = self
            .runtimes
            .iter()
            .find_map(|&runtime| Some((runtime, (runtime.inspect)(executable)?)))?;
        let code = executable.layout.segments.iter().filter(|(_, is_code)| *is_code);
        let code_segments = code.map(|&(segment, _)| segment).collect();
        Some(Arc::new(RuntimeBinary { runtime, build, number, code_segments }))
    }

    fn examined(&self) -> MutexGuard<'_, Examined> {
        self.examined.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LoadedRuntime {
    /// Returns what the probes need to read the process, or `None` if they have no part in reading it.
    pub fn recipe(&self) -> Option<Recipe> {
        let empty = Recipe { build: self.binary.number, bias: self.bias, ..Recipe::new_zeroed() };
        match self.binary.build.as_ref().ok()? {
            Build::Interpreter(it) => {
                Some(Recipe { kind: kind::FRAMES, frames: it.recipe(), ..empty })
            }
            Build::Scheduler(it) => Some(Recipe { kind: kind::TASKS, tasks: it.recipe(), ..empty }),
            Build::Compiler(_) => None,
        }
    }
}
