//! Adds to a block what only the running program can show: the variable that holds its futex, the holder of its lock, its
//! stack while it goes on, and whether that stack is a known lock's.

use std::sync::Arc;

use perfweave_abi::OUTSIDER;
use rustc_hash::FxHashMap;

use super::sink::{Curiosity, Sink};
use super::synthesize::{Frames, Synthesizer};
use super::task_info::TaskInfoSource;
use crate::events::perf_data::record::{Record, TaskId};
use crate::events::perf_data::sample::{Mode, Sample};
use crate::events::perf_data::user_stack::with_stack;
use crate::events::perfweave_events::{Blocked, Fact, KnownLock, ResourceName};
use crate::events::{Body, Purpose, ResourceKind};
use crate::host::blocked_thread::StackCopy;
use crate::programs::binaries::lock_functions::LockFunctions;
use crate::programs::binaries::variables::VariableNames;
use crate::programs::known::{PLAIN_LOCK_FUNCTIONS, known_wait, locks_in};

const REMEMBERED_PROCESSES: usize = 1 << 12;

#[derive(Default)]
pub struct BlockExaminer {
    variables: VariableNames,
    functions: LockFunctions,
    /// Whether each process maps a file that has known locks, with the start of its program and its number of mappings
    /// at the time.
    has_known_locks: FxHashMap<u32, ((u64, usize), bool)>,
    /// The block that the probes found last. Its stack and its resource follow it.
    found: Option<Blocked>,
}

impl BlockExaminer {
    pub fn note_found(&mut self, found: &Blocked) {
        self.found = Some(found.clone());
    }

    fn found(&self, tid: u32) -> Option<&Blocked> {
        self.found.as_ref().filter(|found| found.tid == tid)
    }

    /// Gives a futex the name of the static variable that holds it, which a report could not do because the file has no
    /// mappings of data. Gives a lock that is still awaited its holder, whom no wake-up has shown yet.
    pub fn complete(
        &mut self,
        named: &mut Arc<ResourceName>,
        synthesizer: &mut Synthesizer<impl TaskInfoSource, impl Sink>,
    ) -> Option<()> {
        let task = TaskId { pid: synthesizer.tasks.thread(named.tid)?.pid, tid: named.tid };
        if task.pid == TaskId::NO_ID || task.pid & OUTSIDER != 0 {
            return None;
        }
        if named.is_ongoing
            && self.found(task.tid).is_some_and(|found| found.class.purpose() == Purpose::Resource)
            && synthesizer.out.merger.sink.curiosity(task.tid) != Curiosity::None
            && let Some(holder) = synthesizer.source.holder(task, named)
        {
            let named = Arc::make_mut(named);
            (named.holder_tid, named.holder_comm) = holder;
        }
        (named.kind == ResourceKind::Futex).then_some(())?;
        synthesizer.verify_mappings(task);
        let code = synthesizer.tasks.process(task.pid)?.maps.nearest_below(named.address)?;
        let variable = self.variables.name_at(named.address, code)?;
        Arc::make_mut(named).name = format!("{variable} ({:#x})", named.address).into();
        Some(())
    }

    /// Reports the known lock that the sample of an ended block shows, if it shows one.
    pub fn preview(
        &mut self,
        mut record: Record,
        synthesizer: &mut Synthesizer<impl TaskInfoSource, impl Sink>,
    ) -> Option<()> {
        let task =
            Sample::parse(&record.bytes, synthesizer.out.merger.attrs.get(record.event as usize)?)?
                .origin
                .task;
        if self.has_known_locks(task, synthesizer) {
            synthesizer.unwind_uncounted(&mut record, Frames::Native);
            self.report_lock(&record, false, synthesizer);
        }
        Some(())
    }

    /// Reads and unwinds the stack of a block that goes on. Returns the whole sample, unless the sink has no use for it or
    /// the block has ended since.
    pub fn examine(
        &mut self,
        mut record: Record,
        may_be_lock: bool,
        thread_pointer: u64,
        synthesizer: &mut Synthesizer<impl TaskInfoSource, impl Sink>,
    ) -> Option<Record> {
        let (task, stack_pointer) =
            synthesizer.unwinder.as_ref()?.task_and_stack_pointer(&record)?;
        let is_wanted = match synthesizer.out.merger.sink.curiosity(task.tid) {
            Curiosity::None => return None,
            curiosity => curiosity == Curiosity::Everything,
        };
        let may_be_known = self.found(task.tid)?.class.may_be_known_wait();
        if !(is_wanted || may_be_lock || (may_be_known && self.has_known_locks(task, synthesizer)))
        {
            return None;
        }
        // The copy of the native stack then shows that the thread has not moved meanwhile.
        if stack_pointer.is_some() && task.pid & OUTSIDER == 0 {
            synthesizer.read_interpreter_frames(&record, thread_pointer);
        }
        let frames = match stack_pointer
            .filter(|_| task.pid & OUTSIDER == 0)
            .map(|at| synthesizer.source.blocked_stack(task, at))
        {
            Some(StackCopy::Moved) => return None,
            Some(StackCopy::Read(stack)) => {
                record.bytes = with_stack(&record.bytes, &stack)?.into();
                Frames::All
            }
            _ => Frames::Native,
        };
        synthesizer.unwind_uncounted(&mut record, frames);
        let is_lock = may_be_known && self.report_lock(&record, may_be_lock, synthesizer).is_some();
        (is_wanted || is_lock).then_some(record)
    }

    fn has_known_locks(
        &mut self,
        task: TaskId,
        synthesizer: &mut Synthesizer<impl TaskInfoSource, impl Sink>,
    ) -> bool {
        if task.pid == 0 || task.pid & OUTSIDER != 0 {
            return false;
        }
        if self.has_known_locks.len() > REMEMBERED_PROCESSES {
            self.has_known_locks.clear();
        }
        synthesizer.verify_mappings(task);
        let process = synthesizer.tasks.process_entry(task.pid);
        let (version, known) = (
            (process.program_start_ns, process.maps.count()),
            self.has_known_locks.entry(task.pid).or_default(),
        );
        if known.0 != version {
            *known = (
                version,
                process.maps.iter().any(|mapping| !locks_in(&mapping.file.path).is_empty()),
            );
        }
        known.1
    }

    /// Reports the lock that an unwound sample shows. Returns `None` if it shows none.
    fn report_lock(
        &mut self,
        record: &Record,
        may_be_lock: bool,
        synthesizer: &mut Synthesizer<impl TaskInfoSource, impl Sink>,
    ) -> Option<()> {
        let sample =
            Sample::parse(&record.bytes, synthesizer.out.merger.attrs.get(record.event as usize)?)?;
        let TaskId { pid, tid } = sample.origin.task;
        let maps = &synthesizer.tasks.process(pid)?.maps;
        let frames = sample.chain.frames(sample.mode).filter(|&(mode, _)| mode == Mode::User);
        let functions = Vec::from_iter(frames.filter_map(|(_, address)| {
            // A return address may lie in the next function.
            let address = address.checked_sub(1)?;
            let code = maps
                .find(address)
                .filter(|code| may_be_lock || !locks_in(&code.file.path).is_empty())?;
            Some((&code.file.path[..], self.functions.at(address, code)?))
        }));
        let fact = match known_wait(functions.iter().copied()) {
            Some(lock) => Fact::KnownLock(KnownLock {
                function: lock.functions.first()?.as_bytes().into(),
                tid,
            }),
            None if may_be_lock
                && functions.iter().any(|(_, name)| PLAIN_LOCK_FUNCTIONS.contains(name)) =>
            {
                let found = self.found.as_mut()?;
                found.class = found.class.as_lock();
                Fact::Blocked(found.clone())
            }
            None => return None,
        };
        synthesizer.emit(Body::Fact(fact));
        Some(())
    }
}
