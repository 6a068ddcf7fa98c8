//! Finds who holds the lock that a thread is blocked on at this moment. Each lookup returns `None` if the thread is no
//! longer blocked on the lock.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::process::Proc;
use super::read_text;
use crate::events::perf_data::record::TaskId;

/// The offset of the owner's tid in glibc's `pthread_mutex_t`.
const OWNER_OFFSET: u64 = 8;

/// Returns the tid of the owner of the mutex at `address`. The four bytes of the owner field are read from the
/// process's memory. They are trusted only if they name another thread of the process, because other kinds of lock keep
/// something else there.
pub fn of_futex(waiter: TaskId, address: u64) -> Option<u32> {
    let call = read_text(format!("/proc/{}/syscall", waiter.tid))?;
    call.starts_with(&format!("{} {address:#x} ", libc::SYS_futex)).then_some(())?;
    let (memory, mut owner) = (File::open(format!("/proc/{}/mem", waiter.tid)).ok()?, [0; 4]);
    memory.read_exact_at(&mut owner, address.checked_add(OWNER_OFFSET)?).ok()?;
    let (proc, owner) = (Proc::mounted(), u32::from_ne_bytes(owner));
    let mut others =
        proc.tids(waiter.pid).into_iter().filter(|&tid| owner != 0 && tid != waiter.tid);
    // In a container, the mutex has the tid of the container's pid namespace.
    others.find(|&tid| proc.own_tid(tid) == Some(owner))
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
