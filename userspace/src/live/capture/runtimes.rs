//! Tells the probes which processes have a runtime, and how to read each.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::Thread;

use aya::maps::{HashMap, MapData};
use perfweave_abi::runtime::{DESCRIBED_ENTRIES, Recipe, Serving, kind};

use super::bpf_maps::BpfMaps;
use crate::events::Mapping;
use crate::host::sys::memory::SharedMemory;
use crate::programs::runtimes::RUNTIMES;
use crate::programs::runtimes::builds::{Builds, LoadedRuntime};

pub type RecipeMap = HashMap<MapData, u32, [u8; size_of::<Recipe>()]>;

/// The probes' tables for runtimes. Any of the recorder's threads may use them.
pub struct RuntimeTables {
    pub builds: Arc<Builds>,
    pub tasks: Arc<BpfMaps>,
    recipes: Mutex<RecipeMap>,
    described: SharedMemory,
    serving: SharedMemory,
    /// Whether any process has had a runtime that schedules tasks of its own, and the thread that waits for the first.
    has_schedulers: AtomicBool,
    task_watcher: OnceLock<Thread>,
}

impl RuntimeTables {
    pub fn new(
        tasks: Arc<BpfMaps>,
        recipes: RecipeMap,
        described: SharedMemory,
        serving: SharedMemory,
    ) -> Self {
        Self {
            builds: Arc::new(Builds::new(&RUNTIMES)),
            tasks,
            recipes: Mutex::new(recipes),
            described,
            serving,
            has_schedulers: false.into(),
            task_watcher: OnceLock::new(),
        }
    }

    /// Has the probes read the process, if it has mapped a runtime. This is done as soon as a mapping is known, and not in
    /// the pipeline's order of time, because the samples that are taken meanwhile lack their frames.
    pub fn note_mapping(&self, pid: u32, mapping: &Mapping, time_ns: u64) {
        if let Some(loaded) = self.builds.in_mapping(mapping) {
            self.follow(pid, &loaded, time_ns);
        }
    }

    pub fn follow(&self, pid: u32, loaded: &LoadedRuntime, time_ns: u64) {
        let is_same_program = || self.tasks.program_start_ns(pid) <= time_ns;
        let Some(recipe) = loaded.recipe().filter(|_| is_same_program()) else { return };
        let mut recipes = self.recipes.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes: [u8; size_of::<Recipe>()] = zerocopy::transmute!(recipe);
        if let Err(error) = recipes.insert(pid, bytes, 0) {
            log::debug!("the probes cannot read the runtime of process {pid}: {error}");
        }
        if recipe.kind == kind::TASKS && !self.has_schedulers.swap(true, Ordering::SeqCst) {
            self.task_watcher.get().inspect(|thread| thread.unpark());
        }
        // The probes remove a recipe at an exec or an exit, but one may have come just before this recipe did.
        if !is_same_program() || !std::path::Path::new(&format!("/proc/{pid}")).exists() {
            let _ = recipes.remove(&pid);
        }
    }

    /// Returns the runtime that the probes read in the process.
    pub fn runtime_of(&self, pid: u32) -> Option<LoadedRuntime> {
        let bytes =
            self.recipes.lock().unwrap_or_else(PoisonError::into_inner).get(&pid, 0).ok()?;
        let recipe: Recipe = zerocopy::transmute!(bytes);
        Some(LoadedRuntime { binary: self.builds.numbered(recipe.build)?, bias: recipe.bias })
    }

    pub fn has_schedulers(&self) -> bool {
        self.has_schedulers.load(Ordering::SeqCst)
    }

    pub fn wake_at_first_scheduler(&self, thread: Thread) {
        let _ = self.task_watcher.set(thread);
    }

    /// Returns the entries of the table of the tasks that have a request to answer.
    pub fn serving(&self) -> impl Iterator<Item = Serving<&AtomicU64>> {
        let entries = self.serving.as_slice::<AtomicU64>().as_chunks().0.iter();
        entries.map(|[since_ns, pid, task_address, task_id]| Serving {
            since_ns,
            pid,
            task_address,
            task_id,
        })
    }

    pub fn describe_again(&self, key: Option<u64>) {
        let all = self.described.as_slice::<AtomicU64>();
        let place = key.map(|key| (key as u32 % DESCRIBED_ENTRIES) as usize);
        let words = place.map_or(all, |place| &all[place..=place]);
        words.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }
}
