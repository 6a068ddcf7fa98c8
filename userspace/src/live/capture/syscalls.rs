//! Lists this processor's system calls that can block, and what each one blocks on.

use perfweave_abi::block::kind::{CHILD, DISK, FILE_LOCK, FUTEX, OTHER, POLL, SOCKET, TIMER};
use perfweave_abi::block::purpose::{EVENT, IDLE, RESOURCE};
use perfweave_abi::block::syscall::{ENTRIES, HAS_DESCRIPTOR, HAS_TELLING_ARGUMENTS};

/// A system call's number, its name with libc's `SYS_` prefix, and its entry in the probes' table.
type Syscall = (libc::c_long, &'static str, u8);

macro_rules! syscalls {
    ($($entry:expr => $($name:ident)+;)*) => {
        &[$($((libc::$name, stringify!($name), $entry),)+)*]
    };
}

const EVERYWHERE: &[Syscall] = syscalls! {
    FUTEX | EVENT | HAS_TELLING_ARGUMENTS => SYS_futex;
    FUTEX | EVENT => SYS_futex_waitv;
    FILE_LOCK | RESOURCE | HAS_DESCRIPTOR => SYS_flock SYS_fcntl;
    DISK | RESOURCE | HAS_DESCRIPTOR => SYS_fsync SYS_fdatasync SYS_syncfs;
    DISK | RESOURCE => SYS_sync SYS_msync;
    DISK | EVENT => SYS_io_getevents;
    EVENT | HAS_DESCRIPTOR => SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_splice SYS_tee
        SYS_ioctl SYS_getdents64;
    RESOURCE | HAS_DESCRIPTOR => SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_pwritev2
        SYS_copy_file_range SYS_fallocate SYS_ftruncate;
    SOCKET | EVENT | HAS_DESCRIPTOR => SYS_recvfrom SYS_recvmsg SYS_recvmmsg;
    SOCKET | RESOURCE | HAS_DESCRIPTOR => SYS_sendto SYS_sendmsg SYS_sendmmsg SYS_connect;
    SOCKET | IDLE | HAS_DESCRIPTOR => SYS_accept SYS_accept4;
    POLL | EVENT => SYS_ppoll SYS_epoll_pwait SYS_epoll_pwait2 SYS_io_uring_enter;
    POLL | EVENT | HAS_TELLING_ARGUMENTS => SYS_pselect6;
    CHILD | EVENT => SYS_wait4 SYS_waitid SYS_clone SYS_clone3;
    TIMER | IDLE => SYS_nanosleep SYS_clock_nanosleep;
    OTHER | IDLE => SYS_rt_sigsuspend SYS_rt_sigtimedwait;
    // These calls have the default entry, and are listed only so that they have names.
    OTHER | EVENT => SYS_openat SYS_close SYS_unlinkat SYS_renameat2 SYS_mkdirat SYS_statx SYS_execve
        SYS_mmap SYS_munmap SYS_mprotect SYS_madvise SYS_semop SYS_semtimedop SYS_exit_group;
};

#[cfg(target_arch = "x86_64")]
const HERE: &[Syscall] = syscalls! {
    POLL | EVENT => SYS_poll SYS_epoll_wait;
    POLL | EVENT | HAS_TELLING_ARGUMENTS => SYS_select;
    CHILD | EVENT => SYS_vfork;
    OTHER | IDLE => SYS_pause;
    DISK | RESOURCE | HAS_DESCRIPTOR => SYS_sync_file_range;
    RESOURCE | HAS_DESCRIPTOR => SYS_sendfile;
    OTHER | EVENT => SYS_open SYS_unlink SYS_rename SYS_mkdir SYS_newfstatat;
};

/// The libc crate lacks the numbers of these calls on arm64.
#[cfg(not(target_arch = "x86_64"))]
const HERE: &[Syscall] = &[
    (84, "SYS_sync_file_range", DISK | RESOURCE | HAS_DESCRIPTOR),
    (71, "SYS_sendfile", RESOURCE | HAS_DESCRIPTOR),
];

/// Builds the table for [`perfweave_abi::settings::Settings::syscalls`].
pub fn table() -> [u8; ENTRIES] {
    let mut table = [OTHER | EVENT; _];
    EVERYWHERE.iter().chain(HERE).for_each(|&(number, _, entry)| table[number as usize] = entry);
    table
}

pub fn name(number: i32) -> Option<&'static str> {
    let mut all = EVERYWHERE.iter().chain(HERE);
    all.find(|syscall| syscall.0 == libc::c_long::from(number))?.1.strip_prefix("SYS_")
}
