//! Wraps the system calls that no crate wraps safely. All of the recorder's unsafe code is in this module.

#![expect(unsafe_code, reason = "maps kernel memory and makes raw system calls")]

pub mod lease;
pub mod memory;
pub mod perf_event;
pub mod signals;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, Timespec, clock_gettime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn duration_ns(duration: std::time::Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Returns the time on the kernel's CLOCK_MONOTONIC, which is the clock of the probes and of every perf event that
/// perfweave opens.
pub fn monotonic_ns() -> u64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| time_namespace_offset_ns().unwrap_or(0));
    nanoseconds(clock_gettime(ClockId::Monotonic)).saturating_sub_signed(*OFFSET_NS)
}

/// Returns how far a time namespace shifts this process's monotonic clock. The kernel's own clock is not shifted.
fn time_namespace_offset_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets.lines().next()?.split_whitespace().skip(1).map(str::parse::<i64>);
    Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
}

pub fn wall_ns() -> u64 {
    nanoseconds(clock_gettime(ClockId::Realtime))
}

/// Returns the inode's generation, which distinguishes files that reuse an inode number. Returns `None` if the file
/// system does not keep generations.
pub fn inode_generation(file: &File) -> Option<u64> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the request writes at most a long, and the file is a regular one.
    let status =
        unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut generation) };
    (status == 0).then_some(u64::from(generation as u32))
}

/// Gives the command the limits that perfweave had before it raised its own.
pub fn restore_limits_in_child(
    command: &mut tokio::process::Command,
    limits: Vec<(Resource, Rlimit)>,
) {
    let restore =
        move || limits.iter().try_for_each(|&(resource, limit)| Ok(setrlimit(resource, limit)?));
    // SAFETY: between fork and exec the closure makes system calls and nothing else.
    unsafe { command.pre_exec(restore) };
}

pub fn watch_readable(fd: OwnedFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open and the same for as long as its owner lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Returns a path that leads to the open file, even if the file has been renamed or removed.
pub fn descriptor_path(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Creates a nameless file in memory that holds `contents`.
pub fn memory_file(contents: &[u8]) -> std::io::Result<File> {
    let mut file = File::from(memfd_create("perfweave", MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file)
}

/// Duplicates the descriptor that has this number. Fails if no such descriptor is open.
pub fn duplicate(number: i32) -> std::io::Result<OwnedFd> {
    // SAFETY: the call leaves the original descriptor untouched, and nothing else owns the new descriptor.
    unsafe {
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) {
            ..0 => Err(std::io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// Opens a cgroup by its id. `hierarchy` is any folder of the cgroup's hierarchy. The call needs CAP_DAC_READ_SEARCH.
pub fn open_cgroup(hierarchy: &File, id: u64) -> std::io::Result<OwnedFd> {
    #[repr(C)]
    struct Handle {
        bytes: u32,
        kind: i32,
        id: u64,
    }
    const FILEID_KERNFS: i32 = 0xfe;
    let handle = Handle { bytes: 8, kind: FILEID_KERNFS, id };
    let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC;
    // SAFETY: the kernel reads only the handle, and a descriptor that it returns is ours alone.
    unsafe {
        match libc::syscall(libc::SYS_open_by_handle_at, hierarchy.as_raw_fd(), &handle, flags) {
            ..0 => Err(std::io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

/// Fills `buffer` from another task's memory, as far as that is mapped, and returns how many bytes were read. The task is
/// not stopped, and the kernel lets go of its memory map while a page is brought in.
pub fn read_memory_of(tid: u32, address: u64, buffer: &mut [u8]) -> std::io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec {
        iov_base: std::ptr::without_provenance_mut(address as usize),
        iov_len: buffer.len(),
    };
    // SAFETY: the kernel writes only to `buffer`, and checks the other task's addresses itself.
    let bytes = unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) };
    bytes.try_into().map_err(|_| std::io::Error::last_os_error())
}

/// Makes glibc return freed memory to the kernel instead of keeping it.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Limits glibc to one arena, so that memory freed by one thread can be reused by the others. Call this function before
/// starting any thread.
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls only set limits.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}
