//! Puts threads into the groups that a report's rows stand for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::events::perf_data::side_band::Comm;
use crate::recording::read::Coverage;
use crate::timeline::Thread;

/// The key of the group for summed tasks that have no name or no cgroup in common.
const MIXED: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    Thread,
    Process,
    Cgroup,
    Cpu,
    Comm,
}

impl Grouping {
    /// Returns the title of the column that names the rows.
    pub fn title(self) -> &'static str {
        ["THREAD", "PROCESS", "CGROUP", "CPU", "NAME"][self as usize]
    }

    pub fn check_against(self, coverage: Coverage) -> anyhow::Result<()> {
        match self {
            Self::Cgroup => coverage.require_cgroups(),
            Self::Cpu => coverage.require_cpus(),
            Self::Thread | Self::Process | Self::Comm => Ok(()),
        }
    }

    /// Returns whether all the threads of a group are normally in the same cgroup.
    pub fn has_cgroup(self) -> bool {
        matches!(self, Self::Thread | Self::Process | Self::Cgroup)
    }
}

#[derive(Clone)]
pub struct Group {
    /// The thread that the group is named after, as it was last seen. For a process, this is the main thread if that
    /// thread ran.
    pub thread: Arc<Thread>,
    pub cpu: u32,
    /// The key that identifies the group. Reports also use it to order groups that would otherwise tie.
    pub key: u64,
    /// Whether the group has been named after one of its own threads' intervals, and not only after a culprit.
    pub is_noted: bool,
}

pub struct Groups {
    pub grouping: Grouping,
    /// Set if each state of a thread is a group of its own, whatever the grouping.
    is_by_state: bool,
    /// The groups, in the order in which they were first met.
    pub all: Vec<Group>,
    indices: FxHashMap<u64, usize>,
    comm_keys: FxHashMap<Comm, u64>,
    /// The index of the group for each cgroup path. A service that is restarted gets a new cgroup at the old path, and
    /// so keeps its group.
    cgroup_indices: FxHashMap<Vec<u8>, usize>,
    /// A cache of recent keys and their groups' indices, in which a key's low bits choose the slot. It saves a hash
    /// lookup for most intervals.
    recent: [Option<(u64, usize)>; 32],
}

impl Groups {
    pub fn new(grouping: Grouping) -> Self {
        let (all, indices, comm_keys, cgroup_indices, recent) = Default::default();
        Self { grouping, is_by_state: false, all, indices, comm_keys, cgroup_indices, recent }
    }

    /// Makes a group for each state of a thread, which is each distinct `Arc<Thread>`. A state has one name, priority
    /// and cgroup, so these groups can later be combined into any grouping of threads.
    pub fn by_state() -> Self {
        Self { is_by_state: true, ..Self::new(Grouping::Thread) }
    }

    /// Returns the index of the thread's group, and adds the group if it is new. When grouping by CPU, it returns
    /// `None` for time on no CPU.
    #[inline(always)]
    pub fn index_of(&mut self, thread: &Arc<Thread>, cpu: Option<u32>) -> Option<usize> {
        let key = match self.grouping {
            // The group keeps the `Arc` alive, so no other thread can get the same address.
            _ if self.is_by_state => (Arc::as_ptr(thread).addr() / size_of::<Thread>()) as u64,
            Grouping::Thread => thread.serial,
            Grouping::Process => {
                thread.pid.or(thread.single_tid()).map_or(thread.serial, u64::from)
            }
            Grouping::Cgroup if thread.is_several && thread.cgroup.is_none() => MIXED,
            Grouping::Comm if thread.is_several && thread.comm.bytes().is_empty() => MIXED,
            Grouping::Cgroup => thread.cgroup.as_ref().map_or(0, |cgroup| cgroup.id),
            Grouping::Cpu => cpu?.into(),
            Grouping::Comm => {
                let next_key = self.comm_keys.len() as u64;
                *self.comm_keys.entry(thread.comm).or_insert(next_key)
            }
        };
        let slot = key as usize % self.recent.len();
        if self.recent[slot].is_none_or(|(found, _)| found != key) {
            let index = self.indices.get(&key).copied();
            self.recent[slot] = Some((key, index.unwrap_or_else(|| self.add(key, thread, cpu))));
        }
        self.recent[slot].map(|(_, index)| index)
    }

    /// Does the same as [`Self::index_of`] for a thread's current state, and may also rename the group after that
    /// state.
    #[inline(always)]
    pub fn note(&mut self, thread: &Arc<Thread>, cpu: Option<u32>) -> Option<usize> {
        let index = self.index_of(thread, cpu)?;
        let Group { thread: known, is_noted, .. } = &mut self.all[index];
        *is_noted = true;
        let cgroup = |of: &Thread| of.cgroup.as_ref().map(Arc::as_ptr);
        let is_newer = match self.grouping {
            Grouping::Cgroup => cgroup(known) != cgroup(thread),
            Grouping::Comm | Grouping::Cpu => false,
            _ => known.serial == thread.serial || thread.pid == Some(thread.tid),
        };
        if (is_newer || known.is_several) && !Arc::ptr_eq(known, thread) {
            *known = thread.clone();
        }
        Some(index)
    }

    #[cold]
    fn add(&mut self, key: u64, thread: &Arc<Thread>, cpu: Option<u32>) -> usize {
        let index = match thread.cgroup.as_ref().filter(|_| self.grouping == Grouping::Cgroup) {
            Some(cgroup) => {
                *self.cgroup_indices.entry(cgroup.path.clone()).or_insert(self.all.len())
            }
            None => self.all.len(),
        };
        if index == self.all.len() {
            self.all.push(Group {
                thread: thread.clone(),
                cpu: cpu.unwrap_or(0),
                key,
                is_noted: false,
            });
        }
        *self.indices.entry(key).or_insert(index)
    }
}
