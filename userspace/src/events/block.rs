//! Describes what a task blocks on, as the probes classify it when the task is switched out.

use perfweave_abi::block::{self, kind, purpose};
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum ResourceKind {
    Futex = kind::FUTEX,
    FileLock = kind::FILE_LOCK,
    KernelLock = kind::KERNEL_LOCK,
    Disk = kind::DISK,
    Socket = kind::SOCKET,
    Pipe = kind::PIPE,
    Poll = kind::POLL,
    Child = kind::CHILD,
    Timer = kind::TIMER,
    PageFault = kind::PAGE_FAULT,
    Reclaim = kind::RECLAIM,
    Stopped = kind::STOPPED,
    Other = kind::OTHER,
}

impl ResourceKind {
    /// Every kind in the order of its number, with the name that it has in JSON and metrics.
    pub const ALL: [(Self, &str); 13] = [
        (Self::Futex, "futex"),
        (Self::FileLock, "file_lock"),
        (Self::KernelLock, "kernel_lock"),
        (Self::Disk, "disk"),
        (Self::Socket, "socket"),
        (Self::Pipe, "pipe"),
        (Self::Poll, "poll"),
        (Self::Child, "child"),
        (Self::Timer, "timer"),
        (Self::PageFault, "page_fault"),
        (Self::Reclaim, "reclaim"),
        (Self::Stopped, "stopped"),
        (Self::Other, "other"),
    ];

    #[inline(always)]
    fn index(self) -> usize {
        self as usize - 1
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self.index()].1
    }

    /// Returns whether a recording needs no sockets to find every stall of this kind.
    pub fn is_always_stall(self) -> bool {
        matches!(
            self,
            Self::FileLock
                | Self::KernelLock
                | Self::Disk
                | Self::PageFault
                | Self::Reclaim
                | Self::Stopped
        )
    }

    /// Returns whether a program can build a lock of its own on this kind. A block of another kind inside such a lock's
    /// function is not a wait for the lock.
    #[inline(always)]
    pub fn may_be_known_wait(self) -> bool {
        matches!(self, Self::Futex | Self::Poll | Self::Other)
    }
}

impl Serialize for ResourceKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Nanoseconds for each kind of resource. In JSON it is an object that has only the kinds whose time is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeByKind([u64; ResourceKind::ALL.len()]);

impl TimeByKind {
    #[inline(always)]
    pub fn add(&mut self, kind: ResourceKind, ns: u64) {
        self.0[kind.index()] = self.ns(kind).saturating_add(ns);
    }

    #[inline(always)]
    pub fn ns(&self, kind: ResourceKind) -> u64 {
        self.0[kind.index()]
    }

    /// Returns the kinds whose time is not zero, each with its time.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceKind, u64)> + use<> {
        let all = ResourceKind::ALL.into_iter().zip(self.0);
        all.filter(|&(_, ns)| ns > 0).map(|((kind, _), ns)| (kind, ns))
    }

    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        all.into_iter().flat_map(Self::iter).for_each(|(kind, ns)| sum.add(kind, ns));
        sum
    }
}

impl Serialize for TimeByKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// What a blocked task waits for. The constants in [`purpose`] describe each variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Event,
    Resource,
    Idle,
}

/// One byte that says what a task is blocked on. [`perfweave_abi::block`] describes its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockClass(pub u8);

impl BlockClass {
    /// The class of a task that does not block, and of every block in a file that has no classes.
    pub const NONE: Self = Self(kind::NONE);
    /// The class of a block whose switch-out was lost. Its purpose is idle, so that the block is not mistaken for a
    /// stall.
    pub const LOST: Self = Self(kind::NONE | purpose::IDLE);

    pub fn of_stall(kind: ResourceKind) -> Self {
        Self(kind as u8 | purpose::RESOURCE)
    }

    #[inline(always)]
    pub fn kind(self) -> Option<ResourceKind> {
        let index = usize::from(self.0 & kind::MASK).checked_sub(1)?;
        ResourceKind::ALL.get(index).map(|&(kind, _)| kind)
    }

    #[inline(always)]
    pub fn purpose(self) -> Purpose {
        match self.0 & purpose::MASK {
            purpose::EVENT => Purpose::Event,
            purpose::RESOURCE | purpose::CACHE_MISS => Purpose::Resource,
            _ => Purpose::Idle,
        }
    }

    /// Returns whether a thread in such a block may be waiting for work: in a poll, for input, for a connection or on a
    /// condition variable.
    #[inline(always)]
    pub fn may_be_for_work(self) -> bool {
        use ResourceKind::{Futex, Other, Pipe, Poll, Socket};
        matches!(self.kind(), Some(Futex | Socket | Pipe | Poll | Other))
            && self.purpose() != Purpose::Resource
    }

    /// Returns whether the thread reads a part of a file that is not in the page cache.
    #[inline(always)]
    pub fn is_cache_miss(self) -> bool {
        self.0 & purpose::MASK == purpose::CACHE_MISS
    }

    #[inline(always)]
    pub fn may_be_known_wait(self) -> bool {
        self.kind().is_some_and(ResourceKind::may_be_known_wait)
    }

    /// Returns the class of the same block, once it is known to be on a lock.
    pub fn as_lock(self) -> Self {
        Self(self.0 & !purpose::MASK | purpose::RESOURCE)
    }

    #[inline(always)]
    pub fn has_timeout(self) -> bool {
        self.0 & block::HAS_TIMEOUT != 0
    }

    #[inline(always)]
    pub fn is_repeat(self) -> bool {
        self.0 & block::IS_REPEAT != 0
    }
}
