//! Wraps `perf_event_open`, and reads the ring that an event writes its records to.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::BytesMut;
use perf_event_open_sys::bindings::{
    PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_mmap_page,
};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::memory::SharedMemory;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::record::{HEADER_BYTES, Header};

pub struct Counter(OwnedFd);

fn checked(status: i32) -> io::Result<i32> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

impl Counter {
    /// Opens an event on `cpu` that counts every task, or only the tasks of `cgroup` if one is given.
    pub fn open(attr: Attr, cpu: u32, cgroup: Option<BorrowedFd>) -> io::Result<Self> {
        let (pid, flags) = cgroup.map_or((-1, 0), |fd| (fd.as_raw_fd(), PERF_FLAG_PID_CGROUP));
        Self::open_for(attr, pid, cpu as i32, flags)
    }

    pub fn open_for_this_thread(attr: Attr) -> io::Result<Self> {
        Self::open_for(attr, 0, -1, 0)
    }

    /// Opens a uprobe on `cpu` that fires in every process that maps `file`. `attr` must be complete except for the
    /// file's path.
    pub fn open_uprobe(attr: Attr, file: &File, cpu: u32) -> io::Result<Self> {
        let path = CString::new(super::descriptor_path(file).into_os_string().into_vec())?;
        Self::open(Attr { config1: path.as_ptr() as u64, ..attr }, cpu, None)
    }

    fn open_for(mut attr: Attr, pid: i32, cpu: i32, flags: u32) -> io::Result<Self> {
        attr.size = size_of::<Attr>() as u32;
        let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: the kernel touches only the `attr.size` bytes that the structure has, and reads a uprobe's path.
        let fd = checked(unsafe { perf_event_open((&raw mut attr).cast(), pid, cpu, -1, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is a perf event's, and the argument is not a pointer.
        checked(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn redirect_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event's, and the argument is another descriptor, not a pointer.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Stores this event in `map`, a perf event array, so that it receives what BPF programs on `cpu` write through the
    /// map.
    pub fn receive_from(&self, map: BorrowedFd, cpu: u32) -> io::Result<()> {
        const BPF_MAP_UPDATE_ELEM: i32 = 2;
        let fd = self.0.as_raw_fd();
        // The request's four words are the map, a pointer to the key, a pointer to the value, and the flags.
        let request = [map.as_raw_fd() as u64, (&raw const cpu) as u64, (&raw const fd) as u64, 0];
        // SAFETY: the kernel reads only the request, and the four bytes at each of its pointers.
        let status = unsafe {
            libc::syscall(libc::SYS_bpf, BPF_MAP_UPDATE_ELEM, &request, size_of_val(&request))
        };
        checked(status as i32).map(drop)
    }

    /// Lets a BPF program decide which samples are written.
    pub fn filter_by(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event's, and the argument is a program's descriptor, not a pointer.
        checked(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })
            .map(drop)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A perf event's ring buffer, which is mapped as one control page followed by the data.
pub struct Ring {
    memory: SharedMemory,
    data_bytes: usize,
}

impl Ring {
    /// Maps the ring of `owner`. `data_bytes` must be a power of two, and at least a page.
    pub fn map(owner: &Counter, data_bytes: usize) -> io::Result<Self> {
        let memory = SharedMemory::map(owner.as_fd(), rustix::param::page_size() + data_bytes)?;
        Ok(Self { memory, data_bytes })
    }

    fn head_and_tail(&self) -> [&AtomicU64; 2] {
        [offset_of!(perf_event_mmap_page, data_head), offset_of!(perf_event_mmap_page, data_tail)]
            .map(|offset| &self.memory.as_slice::<AtomicU64>()[offset / 8])
    }

    pub fn unread_bytes(&self) -> usize {
        let [head, tail] = self.head_and_tail().map(|end| end.load(Ordering::Relaxed));
        (head - tail) as usize
    }

    pub fn room_bytes(&self) -> usize {
        self.data_bytes.saturating_sub(self.unread_bytes())
    }

    pub fn discard(&mut self) {
        let [head, tail] = self.head_and_tail();
        tail.store(head.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Moves all whole records to `out`. Returns the least free space that the ring may have had.
    pub fn drain_into(&mut self, out: &mut BytesMut) -> usize {
        self.drain_by(|all| all.copy_out(0..all.bytes, out))
    }

    /// Drains the ring like [`Self::drain_into`], but calls `take` on each record to copy the parts that it wants to
    /// `out`.
    pub fn drain_each(
        &mut self,
        out: &mut BytesMut,
        mut take: impl FnMut(Unread, &mut BytesMut),
    ) -> usize {
        self.drain_by(|mut rest| {
            while rest.bytes >= HEADER_BYTES {
                let start = out.len();
                rest.copy_out(0..HEADER_BYTES, out);
                let size = Header::of(&out[start..]).map_or(0, |header| header.size.into());
                out.truncate(start);
                let bytes = size.clamp(HEADER_BYTES, rest.bytes);
                take(Unread { bytes, ..rest }, out);
                (rest.start, rest.bytes) = (rest.start + bytes, rest.bytes - bytes);
            }
        })
    }

    fn drain_by(&mut self, take: impl FnOnce(Unread)) -> usize {
        let [head, tail] = self.head_and_tail();
        // The acquire and the release pair with the barriers of perf_output_put_handle in kernel/events/ring_buffer.c.
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        take(Unread { ring: self, start: from as usize, bytes: (to - from) as usize });
        tail.store(to, Ordering::Release);
        self.data_bytes.saturating_sub((head.load(Ordering::Relaxed) - from) as usize)
    }
}

/// A run of unread bytes, which lies between a ring's tail and its head.
#[derive(Clone, Copy)]
pub struct Unread<'a> {
    ring: &'a Ring,
    start: usize,
    bytes: usize,
}

impl Unread<'_> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Appends `range` of these bytes to `out`.
    pub fn copy_out(&self, range: Range<usize>, out: &mut BytesMut) {
        assert!(range.start <= range.end && range.end <= self.bytes);
        let (Ring { memory, data_bytes }, data) = (self.ring, rustix::param::page_size());
        let (start, length) = ((self.start + range.start) % data_bytes, range.len());
        let before_wrap = length.min(data_bytes - start);
        // SAFETY: the kernel leaves what lies between tail and head alone until the tail moves.
        unsafe {
            memory.copy_out(data + start..data + start + before_wrap, out);
            memory.copy_out(data..data + length - before_wrap, out);
        }
    }
}
