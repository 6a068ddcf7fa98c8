//! Waits that the kernel sees only as a poll or a semaphore, and that the stack shows to be for a server's own lock.

use super::parts::Part;

/// Each is a function that PostgreSQL exports, the most specific first.
const LOCKS: [(&str, &str); 4] = [
    ("XactLockTableWait", "a row lock"),
    ("LockRelationOid", "a table lock"),
    ("ProcSleep", "a lock"),
    ("LWLockAcquire", "a lightweight lock"),
];

/// As in `blocked on a row lock of PostgreSQL`.
pub fn in_words(block: &Part) -> Option<String> {
    let has = |function: &str| block.stack.iter().any(|at| *at.frame.name == *function);
    // Under those functions it may also fault or read the disk.
    (has("ProcSleep") && has("WaitLatch") || has("PGSemaphoreLock")).then_some(())?;
    let (_, lock) = LOCKS.iter().find(|(function, _)| has(function))?;
    Some(format!("blocked on {lock} of PostgreSQL"))
}
