//! Who a task is. Scheduler records carry only ids; a description travels when the task is first met and
//! again whenever it differs from what was last sent, so a dropped record heals by itself.

use perfweave_abi::OUTSIDER;
use perfweave_abi::lifecycle::{self, Ids};
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, Typed, current_global_tid, offset, opaque, setting};
use crate::maps::{MEMO_ENTRIES_LOG2, MEMOS, Memo, NAMESPACE};
use crate::output::{Cpu, send_if_roomy};
use crate::target::{cgroup_id, cgroup_of};

const ID_BITS: u32 = 23;
const ID_MASK: u64 = (1 << ID_BITS) - 1;
/// `struct upid` is a number and a namespace pointer.
const UPID_BYTES: u32 = 16;
/// Real digests are odd, so after this one the next full check describes the task again.
const PROVISIONAL_DIGEST: u64 = 2;

#[derive(Clone, Copy)]
pub struct Known {
    pub ids: Ids,
    pub memo: &'static Memo,
}

impl Known {
    #[inline(always)]
    pub fn task(task: Typed) -> Option<Self> {
        Self::recall(task.read(offset!(task_tid)), || task.address())
    }

    #[inline(always)]
    pub fn at(task: Address) -> Option<Self> {
        Self::recall(task.read(offset!(task_tid)), || task)
    }

    #[inline(always)]
    pub fn current() -> Option<Self> {
        Self::recall(current_global_tid(), Address::current_task)
    }

    #[inline(always)]
    fn recall(global_tid: u32, task: impl FnOnce() -> Address) -> Option<Self> {
        let memo = memo_of(global_tid)?;
        let tag = u64::from(global_tid >> MEMO_ENTRIES_LOG2) + 1;
        let mut word = memo.ids.get();
        if word >> (2 * ID_BITS) != tag {
            let ids = visible_ids(task());
            word =
                opaque((tag << ID_BITS | u64::from(ids.pid)) << ID_BITS | u64::from(ids.tid), word);
            memo.digest.set(0);
            memo.run_delay_ns.set(0);
            memo.left_throttled.set(0);
            memo.miscounted_until_us.set(0);
            memo.last_call.set(0);
            memo.ids.set(word);
        }
        let ids = Ids { pid: (word >> ID_BITS & ID_MASK) as u32, tid: (word & ID_MASK) as u32 };
        Some(Self { ids, memo })
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.ids.tid == 0
    }

    /// Describes the task if it never has been.
    #[inline(always)]
    pub fn introduce(self, cpu: Cpu, task: impl FnOnce() -> Address) {
        if self.memo.digest.get() == 0 && !self.is_idle() {
            self.describe(cpu, task(), PROVISIONAL_DIGEST);
        }
    }

    /// Describes the task if it has changed since it last was.
    #[inline(always)]
    pub fn refresh(self, cpu: Cpu, task: Typed) {
        if self.is_idle() {
            return;
        }
        let comm = offset!(task_comm);
        let mut digest = mix(task.read::<u32>(offset!(task_policy)).into(), task.read(comm));
        digest = mix(digest, task.read(comm + 8));
        if offset!(task_css_set) != ABSENT {
            digest = mix(digest, task.follow(offset!(task_css_set)).distance_from(task));
        }
        for word in 0..lifecycle::AFFINITY_WORDS as u32 {
            if word == setting!(affinity_words) {
                break;
            }
            digest = mix(digest, task.read(offset!(task_affinity) + 8 * word));
        }
        if self.memo.digest.get() != digest | 1 {
            self.describe(cpu, task.address(), digest | 1);
        }
    }

    /// Reports a change to the policy or the priority of the task that has the CPU, which may keep it for long.
    #[inline(always)]
    pub fn check_scheduling(self, cpu: Cpu, task: Address) {
        let (policy, prio) = (task.load(offset!(task_policy)), task.load(offset!(task_prio)));
        let is_described = self.memo.digest.get() != 0;
        if is_described && !self.is_idle() && self.memo.scheduling.get() != scheduling(policy, prio)
        {
            send_if_roomy(&lifecycle::Priority {
                header: cpu.header(lifecycle::PRIORITY),
                ids: self.ids,
                policy,
                prio,
            });
            self.describe(cpu, task, PROVISIONAL_DIGEST);
        }
    }

    #[inline(always)]
    fn describe(self, cpu: Cpu, task: Address, digest: u64) {
        let record = lifecycle::Seen {
            task: self.record(cpu, lifecycle::SEEN, task),
            policy: task.read::<u32>(offset!(task_policy)).into(),
            cgroup_id: cgroup_id(cgroup_of(task, setting!(cpu_css_offset))),
            affinity: task.read(offset!(task_affinity)),
        };
        if send_if_roomy(&record) {
            self.memo.digest.set(digest);
            self.memo.scheduling.set(scheduling(record.policy as u32, record.task.prio));
        }
    }

    #[inline(always)]
    pub fn record(self, cpu: Cpu, kind: u32, task: Address) -> lifecycle::Task {
        lifecycle::Task {
            header: cpu.header(kind),
            ids: self.ids,
            other: Ids::default(),
            comm: task.read(offset!(task_comm)),
            prio: task.read(offset!(task_prio)),
            padding: 0,
        }
    }
}

#[inline(always)]
fn scheduling(policy: u32, prio: i32) -> u16 {
    u16::from_le_bytes([policy as u8, prio as u8])
}

#[inline(always)]
pub fn mix(digest: u64, word: u64) -> u64 {
    let product = (digest ^ word).wrapping_mul(0x1e37_79b9);
    product ^ product >> 32
}

#[inline(always)]
fn memo_of(global_tid: u32) -> Option<&'static Memo> {
    MEMOS.get(global_tid & ((1 << MEMO_ENTRIES_LOG2) - 1))
}

/// Drops what is remembered under the task's tid, which has passed to it from another task.
#[inline(always)]
pub fn forget(task: Typed) {
    if let Some(memo) = memo_of(task.read(offset!(task_tid))) {
        memo.ids.set(0);
    }
}

/// The visible tid that went with `global_tid` when it was last met.
#[inline(always)]
pub fn former_tid(global_tid: u32) -> u32 {
    match memo_of(global_tid) {
        Some(memo) if setting!(pid_namespace_inode) != 0 => (memo.ids.get() & ID_MASK) as u32,
        _ => global_tid,
    }
}

#[inline(always)]
fn visible_ids(task: Address) -> Ids {
    let global = Ids { pid: task.read(offset!(task_pid)), tid: task.read(offset!(task_tid)) };
    if setting!(pid_namespace_inode) == 0 || global.tid == 0 {
        return global;
    }
    match (visible_tid(task.follow(offset!(task_leader))), visible_tid(task)) {
        (0, _) | (_, 0) => Ids { pid: global.pid | OUTSIDER, tid: global.tid | OUTSIDER },
        (pid, tid) => Ids { pid, tid },
    }
}

/// Zero for an outsider. An `Option` would leave a register unset, which the verifier refuses.
#[inline(always)]
fn visible_tid(task: Address) -> u32 {
    let Some(ours) = NAMESPACE.get(0) else { return 0 };
    let level = ours.level.get() as u32;
    let pid = task.follow(offset!(task_thread_pid));
    let upid = offset!(pid_numbers) + level * UPID_BYTES;
    let is_inside = pid.read::<u32>(offset!(pid_level)) >= level
        && pid.follow(upid + 8).0 == ours.address.get();
    if is_inside { pid.read(upid) } else { 0 }
}

/// Learns the depth of the recorder's pid namespace if `task` lives directly in it, and says
/// whether it is known. No file shows the depth from inside, so the recorder renames itself once.
#[inline(always)]
pub fn learn_namespace(task: Address) -> bool {
    let inode = setting!(pid_namespace_inode);
    if inode == 0 {
        return true;
    }
    let Some(ours) = NAMESPACE.get(0) else { return false };
    if ours.address.get() == 0 {
        let pid = task.follow(offset!(task_thread_pid));
        let level: u32 = pid.read(offset!(pid_level));
        let namespace = pid.follow(offset!(pid_numbers) + level * UPID_BYTES + 8);
        if namespace.read::<u32>(offset!(pid_namespace_inode)) != inode {
            return false;
        }
        ours.level.set(level.into());
        ours.address.set(namespace.0);
    }
    true
}
