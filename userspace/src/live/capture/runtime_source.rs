//! Gives the pipeline the memory of the processes that have runtimes, a block at a time.

use std::cell::RefCell;
use std::fs::File;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::runtimes::RuntimeTables;
use crate::events::perf_data::record::TaskId;
use crate::host::blocked_thread::Reader;
use crate::host::sys::monotonic_ns;
use crate::programs::runtimes::builds::LoadedRuntime;
use crate::programs::runtimes::memory::Memory;
use crate::recording::pipeline::runtimes::RuntimeSource;

const BLOCK_BYTES: usize = 4096;
const BLOCKS_LIMIT: usize = 512;

pub struct LiveRuntimes {
    tables: Arc<RuntimeTables>,
    cache: RefCell<BlockCache>,
}

#[derive(Default)]
struct BlockCache {
    /// A process can hold up whoever reads its memory, so another thread reads.
    reader: Reader,
    /// Everything below was opened or read after this time.
    since_ns: u64,
    /// Each process's memory, keyed by pid. A file stays with the program that it was opened for.
    files: FxHashMap<u32, Option<Arc<File>>>,
    blocks: FxHashMap<(u32, u64), Option<Vec<u8>>>,
}

impl LiveRuntimes {
    pub fn new(tables: Arc<RuntimeTables>) -> Self {
        Self { tables, cache: RefCell::default() }
    }
}

impl BlockCache {
    /// Returns the block at `start`. `is_same_program` says whether the task still runs the program that is wanted.
    fn block(
        &mut self,
        task: TaskId,
        start: u64,
        is_same_program: impl Fn() -> bool,
    ) -> Option<&[u8]> {
        if self.blocks.len() >= BLOCKS_LIMIT {
            self.blocks.clear();
        }
        let read = || {
            let file = self.files.entry(task.pid).or_insert_with(|| {
                // Either the thread or the process's main thread may have ended.
                let open = move || {
                    [task.tid, task.pid]
                        .into_iter()
                        .find_map(|id| File::open(format!("/proc/{id}/mem")).ok())
                };
                self.reader.run(task, open)?.map(Arc::new)
            });
            let file = file.clone().filter(|_| is_same_program())?;
            self.reader.run(task, move || <dyn Memory>::bytes(&*file, start, BLOCK_BYTES))?
        };
        self.blocks.entry((task.pid, start)).or_insert_with(read).as_deref()
    }
}

impl RuntimeSource for LiveRuntimes {
    fn follow(&self, pid: u32, loaded: &LoadedRuntime, time_ns: u64) {
        self.tables.follow(pid, loaded, time_ns);
    }

    fn forget(&self, pid: u32, address: u64) {
        self.cache.borrow_mut().blocks.remove(&(pid, address - address % BLOCK_BYTES as u64));
    }

    fn now_ns(&self) -> u64 {
        monotonic_ns()
    }

    fn describe_again(&self, key: Option<u64>) {
        self.tables.describe_again(key);
    }

    fn read(
        &self,
        task: TaskId,
        time_ns: u64,
        mut address: u64,
        mut buffer: &mut [u8],
    ) -> Option<()> {
        let cache = &mut *self.cache.borrow_mut();
        if cache.since_ns < time_ns {
            cache.since_ns = monotonic_ns();
            cache.files.clear();
            cache.blocks.clear();
        }
        // Null pointers are common, and not worth a system call.
        (address >= BLOCK_BYTES as u64).then_some(())?;
        while !buffer.is_empty() {
            let offset = address as usize % BLOCK_BYTES;
            let is_same_program = || self.tables.tasks.program_start_ns(task.pid) <= time_ns;
            let block = cache.block(task, address - offset as u64, is_same_program)?;
            let piece = buffer.split_off_mut(..buffer.len().min(BLOCK_BYTES - offset))?;
            piece.copy_from_slice(&block[offset..][..piece.len()]);
            address = address.checked_add(piece.len() as u64)?;
        }
        Some(())
    }
}
