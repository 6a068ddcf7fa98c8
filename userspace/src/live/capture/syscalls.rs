//! Lists this processor's system calls that can block, and what each one blocks on.
//!
//! A call that is not listed waits for an event if its sleep can be interrupted, and for a resource if it cannot.

use perfweave_abi::block::kind::{CHILD, DISK, FILE_LOCK, FUTEX, NONE, OTHER, POLL, SOCKET, TIMER};
use perfweave_abi::block::purpose::{EVENT, IDLE, RESOURCE};
use perfweave_abi::block::syscall::{ENTRIES, HAS_DESCRIPTOR, shape};

/// A system call's number, its name with libc's `SYS_` prefix, and its entry in the probes' table.
type Syscall = (libc::c_long, &'static str, u16);

/// Each row has a class, the flag and the shape that refine it, and the calls. A call is followed by its number where the
/// libc crate lacks that.
macro_rules! syscalls {
    ($($class:expr, $refinement:expr => $($name:ident $(= $number:literal)?)+;)*) => {
        &[$($((syscalls!(@ $name $($number)?), stringify!($name), ($class) as u16 | $refinement),)+)*]
    };
    (@ $name:ident) => { libc::$name };
    (@ $name:ident $number:literal) => { $number };
}

const EVERYWHERE: &[Syscall] = syscalls! {
    FUTEX | EVENT, shape::FUTEX => SYS_futex;
    FUTEX | EVENT, shape::FUTEX_WAIT => SYS_futex_wait = 455;
    FUTEX | EVENT, shape::FUTEX_WAITV => SYS_futex_waitv;
    FILE_LOCK | RESOURCE, HAS_DESCRIPTOR => SYS_flock SYS_fcntl;

    DISK | RESOURCE, HAS_DESCRIPTOR => SYS_fsync SYS_fdatasync SYS_syncfs SYS_readahead;
    DISK | RESOURCE, shape::PLAIN => SYS_sync SYS_msync SYS_io_submit SYS_open_by_handle_at;
    DISK | RESOURCE, shape::PATH => SYS_openat SYS_openat2 SYS_statx SYS_newfstatat SYS_statfs SYS_faccessat
        SYS_faccessat2 SYS_readlinkat SYS_unlinkat SYS_renameat2 SYS_mkdirat SYS_mknodat SYS_linkat SYS_symlinkat
        SYS_fchmodat SYS_fchmodat2 = 452 SYS_fchownat SYS_utimensat SYS_truncate SYS_chdir SYS_chroot SYS_execve
        SYS_execveat SYS_getxattr SYS_lgetxattr SYS_setxattr SYS_lsetxattr SYS_listxattr SYS_llistxattr SYS_removexattr
        SYS_lremovexattr SYS_setxattrat = 463 SYS_getxattrat = 464 SYS_listxattrat = 465 SYS_removexattrat = 466
        SYS_name_to_handle_at SYS_inotify_add_watch SYS_mount SYS_umount2;
    // A thread also waits here while no I/O has been submitted.
    DISK | EVENT, shape::PLAIN => SYS_io_getevents;

    NONE | EVENT, HAS_DESCRIPTOR => SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_ioctl;
    NONE | RESOURCE, HAS_DESCRIPTOR => SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_pwritev2
        SYS_getdents64 SYS_fstat SYS_fstatfs SYS_fchmod SYS_fchown SYS_fchdir SYS_ftruncate SYS_fallocate SYS_lseek
        SYS_fgetxattr SYS_fsetxattr SYS_flistxattr SYS_fremovexattr;
    NONE, HAS_DESCRIPTOR | shape::SPLICE => SYS_splice SYS_copy_file_range;
    NONE, HAS_DESCRIPTOR | shape::TEE => SYS_tee;
    NONE, HAS_DESCRIPTOR | shape::VMSPLICE => SYS_vmsplice;

    SOCKET | EVENT, HAS_DESCRIPTOR => SYS_recvfrom SYS_recvmsg SYS_recvmmsg;
    SOCKET | RESOURCE, HAS_DESCRIPTOR => SYS_sendto SYS_sendmsg SYS_sendmmsg SYS_connect;
    SOCKET | IDLE, HAS_DESCRIPTOR => SYS_accept SYS_accept4;

    POLL | EVENT, shape::PLAIN => SYS_epoll_pwait SYS_epoll_pwait2 SYS_io_uring_enter;
    POLL | EVENT, shape::POLL => SYS_ppoll;
    POLL | EVENT, shape::SELECT => SYS_pselect6;
    CHILD | EVENT, shape::PLAIN => SYS_wait4 SYS_waitid SYS_clone SYS_clone3;
    TIMER | IDLE, shape::PLAIN => SYS_nanosleep SYS_clock_nanosleep;

    OTHER | IDLE, shape::PLAIN => SYS_rt_sigsuspend SYS_rt_sigtimedwait;
    OTHER | EVENT, shape::PLAIN => SYS_semop SYS_semtimedop SYS_msgrcv SYS_restart_syscall SYS_exit_group;
    OTHER | EVENT, HAS_DESCRIPTOR => SYS_mq_timedreceive;
    // These wait for room in a queue, for a file's last writes, for the memory map or for entropy.
    OTHER | RESOURCE, HAS_DESCRIPTOR => SYS_mq_timedsend;
    OTHER | RESOURCE, shape::PLAIN => SYS_msgsnd SYS_close SYS_close_range SYS_dup3 SYS_mmap SYS_munmap SYS_mremap
        SYS_mprotect SYS_madvise SYS_mlock SYS_mlock2 SYS_mlockall SYS_brk SYS_getrandom;
};

#[cfg(target_arch = "x86_64")]
const HERE: &[Syscall] = syscalls! {
    DISK | RESOURCE, HAS_DESCRIPTOR => SYS_sync_file_range SYS_fadvise64;
    NONE | RESOURCE, HAS_DESCRIPTOR => SYS_getdents;
    DISK | RESOURCE, shape::PATH => SYS_open SYS_creat SYS_stat SYS_lstat SYS_access SYS_readlink SYS_unlink SYS_rmdir
        SYS_rename SYS_renameat SYS_mkdir SYS_mknod SYS_link SYS_symlink SYS_chmod SYS_chown SYS_lchown SYS_utime
        SYS_utimes SYS_futimesat;
    DISK | EVENT, shape::PLAIN => SYS_io_pgetevents = 333;
    NONE, HAS_DESCRIPTOR | shape::SENDFILE => SYS_sendfile;
    POLL | EVENT, shape::PLAIN => SYS_epoll_wait;
    POLL | EVENT, shape::POLL => SYS_poll;
    POLL | EVENT, shape::SELECT => SYS_select;
    CHILD | EVENT, shape::PLAIN => SYS_vfork SYS_fork;
    OTHER | IDLE, shape::PLAIN => SYS_pause;
    OTHER | RESOURCE, shape::PLAIN => SYS_dup2;
};

#[cfg(not(target_arch = "x86_64"))]
const HERE: &[Syscall] = syscalls! {
    DISK | RESOURCE, HAS_DESCRIPTOR => SYS_sync_file_range = 84 SYS_fadvise64 = 223;
    DISK | RESOURCE, shape::PATH => SYS_renameat = 38;
    DISK | EVENT, shape::PLAIN => SYS_io_pgetevents = 292;
    NONE, HAS_DESCRIPTOR | shape::SENDFILE => SYS_sendfile = 71;
};

/// Builds the table for [`perfweave_abi::settings::Settings::syscalls`].
pub fn table() -> [u16; ENTRIES] {
    let mut table = [(OTHER | EVENT).into(); _];
    EVERYWHERE.iter().chain(HERE).for_each(|&(number, _, entry)| table[number as usize] = entry);
    table
}

pub fn name(number: i32) -> Option<&'static str> {
    let mut all = EVERYWHERE.iter().chain(HERE);
    all.find(|syscall| syscall.0 == libc::c_long::from(number))?.1.strip_prefix("SYS_")
}
