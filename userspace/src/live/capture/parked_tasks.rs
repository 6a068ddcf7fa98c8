//! Looks at the tasks of runtimes that have had a request for a while.
//!
//! A task parks inside its runtime, where no probe sees it. Its state stays in memory only while it is parked, which is less
//! time than events take to reach the pipeline. So a thread reads it, guided by the probes' table of unanswered requests.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use perfweave_abi::runtime::{SERVING_ENTRIES, Serving};
use rustc_hash::FxHashMap;

use super::runtimes::RuntimeTables;
use crate::events::TaskWaitKind;
use crate::events::perfweave_events::ParkedTask;
use crate::host::sys::monotonic_ns;
use crate::programs::runtimes::seam::{Build, TaskState};

/// The time between two rounds while requests are slow, which is also the least age of a request that is looked at.
const BUSY_GAP: Duration = Duration::from_millis(4);
/// The time between two rounds when no request has been slow for [`QUIET_AFTER_NS`].
const QUIET_GAP: Duration = Duration::from_millis(20);
const QUIET_AFTER_NS: u64 = 1_000_000_000;
/// A task that stays parked is looked at again once that time has grown by this fraction of itself.
const GROWTH_DIVISOR: u64 = 4;
/// The most tasks that one round reads. The oldest requests go first.
const LOOKS_PER_ROUND: usize = 8;

pub struct Sighting {
    pub time_ns: u64,
    pub task: ParkedTask,
    /// The return addresses, innermost first.
    pub frames: Vec<u64>,
    pub is_whole: bool,
}

#[derive(Clone, Copy, Default)]
struct Look {
    /// The start of the request, which tells it from the entry's others.
    request_ns: u64,
    /// The kind of the task's wait, and when a look first found that kind.
    wait: Option<(TaskWaitKind, u64)>,
    next_ns: u64,
}

enum Found {
    OnThread,
    Waiting(Sighting),
}

impl Look {
    /// Returns the look that has just `found` the task of the request that began at `request_ns`, or has failed to.
    fn after(self, found: Option<&Found>, request_ns: u64, now_ns: u64) -> Self {
        let former = self.wait.filter(|_| self.request_ns == request_ns);
        let (wait, steady_since_ns) = match found {
            Some(Found::Waiting(Sighting { task, .. })) if task.kind != TaskWaitKind::Ready => {
                let wait =
                    former.filter(|&(kind, _)| kind == task.kind).unwrap_or((task.kind, now_ns));
                (Some(wait), wait.1)
            }
            // A task that runs, or is about to, can park at any moment.
            Some(_) => (None, now_ns),
            None => (former, request_ns),
        };
        Self { request_ns, wait, next_ns: now_ns + (now_ns - steady_since_ns) / GROWTH_DIVISOR }
    }
}

struct Watcher {
    sightings: Sender<Sighting>,
    /// The last look at each entry of the table.
    looks: Vec<Look>,
    /// The memory of the processes that have been read since the table was last quiet, each with its program's start.
    memories: FxHashMap<(u32, u64), Option<File>>,
    last_look_ns: u64,
}

/// Starts the thread, which ends once the tables are gone. Nothing waits for it, since a process can hold a reader up.
pub fn watch(tables: &Arc<RuntimeTables>) -> std::io::Result<Receiver<Sighting>> {
    let ((sightings, receiver), tables) = (mpsc::channel(), Arc::downgrade(tables));
    let watcher = Watcher {
        sightings,
        looks: vec![Look::default(); SERVING_ENTRIES as usize],
        memories: FxHashMap::default(),
        last_look_ns: 0,
    };
    std::thread::Builder::new()
        .name("perfweave-tasks".into())
        .spawn(move || watcher.run(&tables))?;
    Ok(receiver)
}

impl Watcher {
    fn run(mut self, tables: &Weak<RuntimeTables>) -> Option<()> {
        tables.upgrade()?.wake_at_first_scheduler(std::thread::current());
        loop {
            if !tables.upgrade()?.has_schedulers() {
                std::thread::park();
                continue;
            }
            let is_quiet = monotonic_ns() - self.last_look_ns > QUIET_AFTER_NS;
            if is_quiet || self.memories.len() > LOOKS_PER_ROUND * LOOKS_PER_ROUND {
                self.memories.clear();
            }
            std::thread::sleep(if is_quiet { QUIET_GAP } else { BUSY_GAP });
            self.round(&*tables.upgrade()?);
        }
    }

    fn round(&mut self, tables: &RuntimeTables) {
        let (now_ns, least_ns) = (monotonic_ns(), BUSY_GAP.as_nanos() as u64);
        let ages =
            tables.serving().map(|serving| serving.since_ns.load(Ordering::Acquire)).enumerate();
        let mut due = Vec::from_iter(ages.filter(|&(place, since_ns)| {
            since_ns != 0
                && since_ns + least_ns <= now_ns
                && (self.looks[place].request_ns != since_ns || self.looks[place].next_ns <= now_ns)
        }));
        due.sort_unstable_by_key(|&(_, since_ns)| since_ns);
        for (place, since_ns) in due.into_iter().take(LOOKS_PER_ROUND) {
            let found = tables
                .serving()
                .nth(place)
                .and_then(|serving| self.look(&serving, since_ns, tables));
            self.looks[place] = self.looks[place].after(found.as_ref(), since_ns, now_ns);
            self.last_look_ns = now_ns;
            if let Some(Found::Waiting(sighting)) = found {
                let _ = self.sightings.send(sighting);
            }
        }
    }

    fn look(
        &mut self,
        serving: &Serving<&AtomicU64>,
        since_ns: u64,
        tables: &RuntimeTables,
    ) -> Option<Found> {
        let [pid, address, task] = [serving.pid, serving.task_address, serving.task_id]
            .map(|word| word.load(Ordering::Acquire));
        let (pid, start_ns) = (pid as u32, tables.tasks.program_start_ns(pid as u32));
        let loaded = tables.runtime_of(pid)?;
        let Ok(Build::Scheduler(scheduler)) = &loaded.binary.build else { return None };
        let memory = self
            .memories
            .entry((pid, start_ns))
            .or_insert_with(|| File::open(format!("/proc/{pid}/mem")).ok());
        // The time is read first, so that whatever the task does after it is read comes later.
        let time_ns = monotonic_ns();
        let TaskState::Waiting { kind, reason, frames, is_whole } =
            scheduler.task(memory.as_ref()?, address, task, loaded.bias)?
        else {
            return Some(Found::OnThread);
        };
        let task = ParkedTask { reason: reason.as_bytes().into(), pid, kind, task };
        (serving.since_ns.load(Ordering::Acquire) == since_ns).then_some(Found::Waiting(Sighting {
            time_ns,
            task,
            frames,
            is_whole,
        }))
    }
}
