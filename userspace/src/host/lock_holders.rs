//! Finds who holds the lock that a thread is blocked on at this moment. Each lookup returns `None` if the thread is no
//! longer blocked on the lock.

use zerocopy::IntoBytes;

use super::blocked_thread::BlockedCall;
use super::process::Proc;
use super::{read_text, sys};
use crate::events::perf_data::record::TaskId;

/// The bits of a robust or priority-inheriting futex that hold its owner, and the bit that says that it has waiters.
const OWNER_MASK: u32 = (1 << 30) - 1;
const WAITERS: u32 = 1 << 31;

/// Returns the tid of the owner of the lock whose futex is at `address`. The owner is trusted only if it is a thread of
/// the waiter's process, because other kinds of lock keep something else in its place.
pub fn of_futex(waiter: TaskId, address: u64) -> Option<u32> {
    let mut words = [0_u32; 5];
    sys::read_memory_of(waiter.tid, address, words.as_mut_bytes()).ok()?;
    let call = BlockedCall::of(waiter.tid)?;
    (call.first_argument == address || call.number == libc::SYS_futex_waitv).then_some(())?;
    let (proc, owner) = (Proc::mounted(), owner_in(words)?);
    if proc.own_tid(waiter.tid)? == waiter.tid {
        return proc.task(owner).filter(|owner| owner.pid == waiter.pid).map(|owner| owner.tid);
    }
    // In a container, the lock has the tid of the container's pid namespace.
    proc.tids(waiter.pid).into_iter().find(|&tid| proc.own_tid(tid) == Some(owner))
}

/// Finds the owner in the words that begin with a lock's futex.
fn owner_in(words: [u32; 5]) -> Option<u32> {
    match words {
        [word, ..] if word & WAITERS != 0 => Some(word & OWNER_MASK),
        // glibc's mutex has its owner, and then its number of users.
        [2, _, owner @ (1..), (1..), _] => Some(owner),
        // glibc's rwlock has the futex of its readers, that of its writers, two unused words, and its writer.
        [3, 0, 0, writer @ (1..), _] | [3, _, 0, 0, writer @ (1..)] => Some(writer),
        _ => None,
    }
}

/// Returns the pid of the process that took the file lock for which `waiter_pid` is waiting.
pub fn of_file_lock(waiter_pid: u32) -> Option<u32> {
    holder_in(&read_text("/proc/locks")?, waiter_pid)
}

/// Finds the holder of the lock that `waiter_pid` waits for in `locks`, the text of /proc/locks.
///
/// Each lock's line is followed by the lines of its waiters, which have an arrow. The pid is the fourth word from the
/// end, and is -1 for a lock of an open file description.
pub fn holder_in(locks: &str, waiter_pid: u32) -> Option<u32> {
    let mut holder = None;
    for line in locks.lines() {
        let pid = line.split_whitespace().nth_back(3).and_then(|pid| pid.parse().ok());
        if !line.contains("->") {
            holder = pid;
        } else if pid == Some(waiter_pid) {
            return holder.filter(|&pid| pid != 0 && pid != waiter_pid);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_lock_gives_its_owner_and_a_lock_without_one_gives_none() {
        let owned =
            [[WAITERS | 77, 1, 77, 1, 16], [2, 0, 77, 1, 0], [3, 1, 0, 0, 77], [3, 0, 0, 77, 0]];
        assert_eq!(owned.map(owner_in), [Some(77); 4]);
        assert_eq!([[0, 0, 77, 1, 0], [2, 0, 0, 0, 0], [2, 0, 77, 0, 0]].map(owner_in), [None; 3]);
    }

    #[test]
    fn a_waiter_is_listed_below_its_holder() {
        let locks = "1: FLOCK  ADVISORY  WRITE 10 fe:00:77 0 EOF
            1: -> FLOCK  ADVISORY  WRITE 11 fe:00:77 0 EOF
            1:  -> FLOCK  ADVISORY  WRITE 12 fe:00:77 0 EOF
            2: OFDLCK ADVISORY  WRITE -1 fe:00:78 0 9
            2: -> POSIX  ADVISORY  WRITE 13 fe:00:78 0 9";
        assert_eq!(
            [10, 11, 12, 13].map(|pid| holder_in(locks, pid)),
            [None, Some(10), Some(10), None]
        );
    }
}
