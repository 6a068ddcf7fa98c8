//! The table of known locks, and the questions that are asked of it.

use super::description::{KnownWait, LockBuilder};
use super::mysql::MYSQL_LOCKS;
use super::postgres::{POSTGRES_LOCKS, has_postgres_login};
use crate::programs::runtimes::RUNTIMES;
use crate::text::file_name;

fn builders() -> impl Iterator<Item = &'static LockBuilder> {
    [&POSTGRES_LOCKS, &MYSQL_LOCKS].into_iter().chain(RUNTIMES.iter().filter_map(|of| of.locks))
}

/// The functions in which Rust's locks and glibc's rwlock wait. Their futexes look like those of condition variables in a
/// block that is older than the recording.
pub const PLAIN_LOCK_FUNCTIONS: [&str; 9] = [
    "lock_contended",
    "read_contended",
    "write_contended",
    "pthread_rwlock_rdlock",
    "pthread_rwlock_wrlock",
    "pthread_rwlock_timedrdlock",
    "pthread_rwlock_timedwrlock",
    "pthread_rwlock_clockrdlock",
    "pthread_rwlock_clockwrlock",
];

impl LockBuilder {
    fn has_file(&self, path: &[u8]) -> bool {
        self.files.iter().any(|start| file_name(path).starts_with(start.as_bytes()))
    }
}

/// Returns whether a function with the demangled `name` is `wanted`, or a part or a clone that the compiler made of it.
pub fn is_function(name: &str, wanted: &str) -> bool {
    let name = name.split(['.', ' ']).next().unwrap_or(name);
    name.strip_suffix(wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
}

/// Returns the known locks whose functions the file at `path` has.
pub fn locks_in(path: &[u8]) -> &'static [KnownWait] {
    builders().find(|builder| builder.has_file(path)).map_or(&[], |builder| builder.locks)
}

/// Returns the lock that a stack shows. Each frame is the path of a file and the name of a function in it.
pub fn known_wait<'a>(
    frames: impl Iterator<Item = (&'a [u8], &'a str)> + Clone,
) -> Option<&'static KnownWait> {
    builders().find_map(|builder| {
        let names = frames.clone().filter(|(path, _)| builder.has_file(path)).map(|(_, name)| name);
        let is_shown = |wanted: &&str| names.clone().any(|name| is_function(name, wanted));
        builder.locks.iter().find(|lock| lock.functions.iter().any(is_shown))
    })
}

/// Returns the lock that a recording knows by `function`.
pub fn lock_of_function(function: &[u8]) -> Option<&'static KnownWait> {
    let mut all = builders().flat_map(|builder| builder.locks);
    all.find(|lock| lock.functions.iter().any(|name| name.as_bytes() == function))
}

/// Returns whether a server is a database whose clients hold locks for as long as their transactions last, to judge by
/// its name or its address.
pub fn has_transactions(process_name: &[u8], address: &[u8]) -> bool {
    has_postgres_login(Some(process_name), address)
        || MYSQL_LOCKS.has_file(process_name)
        || address.ends_with(b":3306")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_known_by_its_most_telling_function_and_only_in_its_own_program() {
        let lock = |path: &str, names: &[&str]| {
            known_wait(names.iter().map(|&name| (path.as_bytes(), name)))
                .map(|lock| lock.description)
        };
        assert_eq!(
            lock("/bin/postgres", &["ProcSleep", "LockRelationOid"]),
            Some("a table lock of PostgreSQL")
        );
        assert_eq!(
            lock("postgres", &["LWLockAcquire", "LockRelationOid"]),
            Some("a lightweight lock of PostgreSQL")
        );
        assert_eq!(lock("/sbin/mariadbd", &["lock_wait.cold"]), Some("a row lock of InnoDB"));
        assert_eq!(
            lock("libjvm.so", &["ObjectMonitor::EnterI [clone .part.0]"]),
            Some("a monitor of the JVM")
        );
        assert_eq!(lock("mysqld", &["srv_lock_wait", "lock_wait_timeout_thread"]), None);
        assert_eq!(lock("shop", &["lock_wait"]), None);
    }
}
