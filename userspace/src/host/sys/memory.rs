//! Maps memory that is shared with the kernel, and handles this process's own mappings.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU8, AtomicU64};

use perfweave_abi::ring::Control;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::events::perf_data::side_band::Span;
use crate::host::process::Proc;

/// Mappings larger than this are not prefaulted, because that would delay the start.
const POPULATED_BYTES_LIMIT: usize = 32 << 20;

pub struct SharedMemory {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: the mapping belongs to no thread, and is reached through atomics or `copy_out`.
unsafe impl Send for SharedMemory {}
// SAFETY: threads can share the mapping, because it is reached only through atomics or `copy_out`.
unsafe impl Sync for SharedMemory {}

/// A type that may lie in memory which the kernel changes at any time.
///
/// # Safety
/// Every bit pattern must be a valid value, and all access through `&Self` must be atomic.
pub unsafe trait Atomics {}
// SAFETY: the type is an atomic integer.
unsafe impl Atomics for AtomicU8 {}
// SAFETY: the type is an atomic integer.
unsafe impl Atomics for AtomicU64 {}
// SAFETY: the array holds only atomic integers.
unsafe impl Atomics for [AtomicU64; 4] {}
// SAFETY: the structure holds only atomic integers.
unsafe impl Atomics for Control<AtomicU64> {}

impl SharedMemory {
    pub fn map(fd: BorrowedFd, bytes: usize) -> io::Result<Self> {
        // Faulting in each page on its first use would cost more than draining the page's events.
        let populate =
            if bytes <= POPULATED_BYTES_LIMIT { MapFlags::POPULATE } else { MapFlags::empty() };
        Self::map_with(fd, bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | populate)
    }

    fn map_with(
        fd: BorrowedFd,
        bytes: usize,
        protection: ProtFlags,
        flags: MapFlags,
    ) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let start = unsafe { mmap(null_mut(), bytes, protection, flags, fd, 0) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::Other)?, bytes })
    }

    #[inline]
    pub fn as_slice<T: Atomics>(&self) -> &[T] {
        // SAFETY: the memory is page-aligned and mapped while `self` lives, and `T` is atomic, so
        // the kernel may change it.
        unsafe {
            std::slice::from_raw_parts(self.start.as_ptr().cast(), self.bytes / size_of::<T>())
        }
    }

    /// Appends `range` of the memory to `out`.
    ///
    /// # Safety
    /// The kernel must not write to the range during the call.
    pub(super) unsafe fn copy_out(&self, range: std::ops::Range<usize>, out: &mut bytes::BytesMut) {
        assert!(range.start <= range.end && range.end <= self.bytes);
        // SAFETY: the range is in bounds, and the caller guarantees that nothing writes to it.
        out.extend_from_slice(unsafe {
            std::slice::from_raw_parts(self.start.as_ptr().add(range.start), range.len())
        });
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// Maps the file without any access rights, and calls `inspect` with the address of the mapping while it exists.
pub fn while_mapped<T>(fd: BorrowedFd, inspect: impl FnOnce(u64) -> T) -> io::Result<T> {
    let mapping = SharedMemory::map_with(fd, 1, ProtFlags::empty(), MapFlags::PRIVATE)?;
    Ok(inspect(mapping.start.as_ptr() as u64))
}

/// Returns this process's vdso, which is the same in every 64-bit process.
pub fn vdso() -> Option<&'static [u8]> {
    // SAFETY: the call has no preconditions.
    let address = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    let Span { start, end, .. } = Proc::mounted().own_mapping_at(address)?.span;
    // SAFETY: the kernel keeps the vdso readable and unchanged for as long as the process lives.
    Some(unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) })
}

/// Takes the pages of this program's code out of its resident set, until they are next run. Where the page cache has
/// large folios, a fault maps a whole folio, and parsing the command line alone leaves most of the code resident.
pub fn release_code_pages() {
    let code = Proc::mounted().own_mapping_at(release_code_pages as *const () as u64);
    if let Some(Span { start, end, .. }) =
        code.filter(|code| code.inode.number != 0).map(|code| code.span)
    {
        // SAFETY: the mapping is of a file and is never written, so the kernel maps the same bytes again on demand.
        let _ = unsafe { madvise(start as *mut _, (end - start) as usize, Advice::LinuxDontNeed) };
    }
}
