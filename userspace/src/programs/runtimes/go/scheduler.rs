//! Follows goroutines: which one a thread runs, and why one is on no thread. All that differs between releases of Go is
//! read from the program's own binary.

use perfweave_abi::runtime::{NO_FIELD, Path, TaskRecipe};

use super::code::Code;
use super::contents::Contents;
use super::function_table::Table;
use super::goroutine::{Goroutine, Status};
use super::landmarks::Landmarks;
use super::offsets::{self, Offsets};
use super::reasons::{self, Reasons};
use super::stack::{self, Walker};
use super::world::{self, Stop, World};
use crate::programs::runtimes::executable::Executable;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Scheduler, TaskState, TaskWaitKind, Unsupported};
use crate::programs::unwind::registers::Processor;

/// A function that begins by loading the current `g` from thread-local storage.
const LOADS_G: &str = "runtime.morestack";
/// The offset in arm64's `pt_regs` of x28, in which Go keeps the current `g`.
const ARM64_G_REGISTER: u16 = 28 * 8;
/// The recorder waits while a binary is inspected. About a fifth of a large binary has to be read.
const READ_BYTES_LIMIT: u64 = 256 << 20;

pub struct Goroutines {
    pub processor: Processor,
    /// The distance of the current `g` from the thread pointer, unless a register has it.
    pub thread_local: Option<i32>,
    pub offsets: Offsets,
    pub reasons: Reasons,
    pub world: Option<World>,
    pub table: Table,
    pub landmarks: Landmarks,
}

impl Goroutines {
    pub fn of(executable: &Executable) -> Result<Self, Unsupported> {
        let lacking = |what| Unsupported(format!("{what} cannot be found in this Go binary"));
        let Executable { file, layout, processor, .. } = executable;
        let (contents, table) = Contents::new(file, layout, READ_BYTES_LIMIT)
            .and_then(|contents| Table::find(&contents, layout).map(|table| (contents, table)))
            .ok_or_else(|| lacking("The table of functions"))?;
        let names = [LOADS_G, offsets::ALLOCATOR].into_iter().chain(reasons::landmarks());
        let names = names.chain(stack::LANDMARKS).chain(world::LANDMARKS);
        let landmarks = Landmarks::find(&contents, &table, names);
        let code = Code { memory: &contents, processor: *processor, landmarks: &landmarks };
        Ok(Self {
            processor: *processor,
            offsets: Offsets::find(&code).ok_or_else(|| lacking("The layout of a goroutine"))?,
            reasons: Reasons::find(&code).ok_or_else(|| lacking("The list of reasons to wait"))?,
            thread_local: (*processor == Processor::X86_64)
                .then(|| {
                    code.thread_local(LOADS_G)
                        .ok_or_else(|| lacking("A thread's current goroutine"))
                })
                .transpose()?,
            world: World::find(&code),
            table,
            landmarks,
        })
    }
}

impl Scheduler for Goroutines {
    fn recipe(&self) -> TaskRecipe {
        TaskRecipe {
            thread_local: self.thread_local.unwrap_or(0),
            register: if self.thread_local.is_some() { NO_FIELD } else { ARM64_G_REGISTER },
            id: self.offsets.id,
            // The current `g` may be the thread's own, on whose stack the runtime works for `m.curg`.
            task: Path { first: self.offsets.m, second: self.offsets.current_in_m },
            padding: 0,
        }
    }

    fn task(&self, memory: &dyn Memory, address: u64, id: u64, bias: u64) -> Option<TaskState> {
        let read = || Goroutine::read(memory, address, &self.offsets).filter(|it| it.id == id);
        let goroutine = read()?;
        if goroutine.status == Status::OnThread {
            return Some(TaskState::OnThread);
        }
        let (binary, table, landmarks) = (&Loaded { memory, bias }, &self.table, &self.landmarks);
        // On arm64, Go has adjusted the frame pointers in a stack that it moves only since 1.21.
        let has_stale_pointers = self.processor == Processor::Arm64 && !self.offsets.has_parent;
        let walker = Walker {
            memory,
            binary,
            bias,
            processor: self.processor,
            has_stale_pointers,
            table,
            landmarks,
        };
        let (frames, is_whole) = walker.walk(&goroutine)?;
        let (kind, reason) = match goroutine.status {
            Status::Parked => self.reasons.explain(goroutine.reason, &frames, &walker)?,
            Status::Preempted => (TaskWaitKind::Ready, "preempted".into()),
            _ => (TaskWaitKind::Ready, "runnable".into()),
        };
        let world = self.world.as_ref().filter(|_| kind == TaskWaitKind::Ready);
        let (kind, reason) = match world.and_then(|world| world.stop(binary)) {
            Some(Stop::ForCollector) => {
                (TaskWaitKind::GarbageCollection, "GC stopped the world".into())
            }
            Some(Stop::ForProgram) => (TaskWaitKind::Other, "the world is stopped".into()),
            None => (kind, reason),
        };
        // The goroutine may have run meanwhile, or the collector may have moved its stack.
        (read()? == goroutine).then_some(TaskState::Waiting { kind, reason, frames, is_whole })
    }
}

/// A process's memory, by the addresses that the linker gave its binary.
struct Loaded<'a> {
    memory: &'a dyn Memory,
    bias: u64,
}

impl Memory for Loaded<'_> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.memory.fill(address.wrapping_add(self.bias), buffer)
    }
}
