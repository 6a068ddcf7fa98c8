//! Defines the header of every record, and the `sample_id` trailer of the records that are not samples.

use bytes::Bytes;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::attr::{Attr, field, flag};
use super::cursor::Cursor;

/// The `PERF_RECORD_*` values, for [`Header::kind`].
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const NAMESPACES: u32 = 16;
    pub const KSYMBOL: u32 = 17;
    pub const BPF_EVENT: u32 = 18;
    pub const TEXT_POKE: u32 = 20;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    pub const ATTR: u32 = 64;
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONVERSION: u32 = 79;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const FINISHED_INIT: u32 = 82;
    pub const COMPRESSED2: u32 = 83;
    pub const SIMPLEPERF_FIRST: u32 = 32_768;
    pub const SIMPLEPERF_SPLIT: u32 = 32_772;
    pub const SIMPLEPERF_SPLIT_END: u32 = 32_773;
    pub const SIMPLEPERF_EVENT_IDS: u32 = 32_774;
    pub const SIMPLEPERF_TRACING_DATA: u32 = 32_777;
    pub const SIMPLEPERF_LAST: u32 = 32_895;
    pub const HIPERF_FIRST: u32 = 0x7fff_ffff;
    pub const HIPERF_LAST: u32 = 0x8000_007f;
}

/// The `PERF_RECORD_MISC_*` bits, for [`Header::misc`].
pub mod misc {
    pub const MODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    /// Marks a LOST_SAMPLES record that counts samples which a BPF filter dropped on purpose.
    pub const LOST_SAMPLES_FILTERED: u16 = 1 << 15;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub misc: u16,
    pub size: u16,
}

pub const HEADER_BYTES: usize = size_of::<Header>();
/// The largest size that a header can state and that is a multiple of eight.
pub const RECORD_BYTES_LIMIT: usize = u16::MAX as usize & !7;

impl Header {
    #[inline]
    pub fn of(record: &[u8]) -> Option<Self> {
        Cursor::new(record).read()
    }
}

/// A whole record, header included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub bytes: Bytes,
    /// The event that the record belongs to, as an index into the recording's events.
    pub event: u32,
}

impl Record {
    #[inline]
    pub fn header(&self) -> Header {
        Header::of(&self.bytes).unwrap_or(Header { kind: 0, misc: 0, size: 0 })
    }

    #[inline]
    pub fn kind(&self) -> u32 {
        self.header().kind
    }

    /// Returns a copy that has its own allocation, so that the shared read buffer can be freed.
    pub fn detached(&self) -> Self {
        Self { bytes: Bytes::copy_from_slice(&self.bytes), event: self.event }
    }

    pub fn body(&self) -> Cursor<'_> {
        Cursor::new(self.bytes.get(HEADER_BYTES..).unwrap_or_default())
    }
}

/// A process and one of its threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

impl TaskId {
    pub const IDLE: Self = Self { pid: 0, tid: 0 };
    /// The id -1, which stands for the kernel in a mapping, and elsewhere for a task that has lost its ids.
    pub const NO_ID: u32 = u32::MAX;
    pub const UNKNOWN: Self = Self { pid: Self::NO_ID, tid: Self::NO_ID };

    pub fn main_thread(pid: u32) -> Self {
        Self { pid, tid: pid }
    }
}

pub const NO_CPU: u32 = u32::MAX;

/// Where and when a record was made. Fields that the record's event does not carry keep their values from `NONE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub task: TaskId,
    pub time_ns: u64,
    pub cpu: u32,
    pub id: u64,
}

impl Origin {
    pub const NONE: Self = Self { task: TaskId::UNKNOWN, time_ns: 0, cpu: NO_CPU, id: 0 };

    pub fn trailer_bytes(attr: &Attr) -> usize {
        const FIELDS: u64 = field::TID
            | field::TIME
            | field::ID
            | field::STREAM_ID
            | field::CPU
            | field::IDENTIFIER;
        let words = (attr.sample_type & FIELDS).count_ones() as usize;
        if attr.has_flag(flag::SAMPLE_ID_ALL) { words * 8 } else { 0 }
    }

    /// Reads the trailer of a record that is not a sample.
    pub fn from_trailer(record: &[u8], attr: &Attr) -> Option<Self> {
        let body = record.get(HEADER_BYTES..)?;
        let mut trailer = Cursor::new(&body[body.len().checked_sub(Self::trailer_bytes(attr))?..]);
        let mut origin = Self::NONE;
        if attr.has_flag(flag::SAMPLE_ID_ALL) {
            if attr.carries(field::TID) {
                origin.task = trailer.read()?;
            }
            if attr.carries(field::TIME) {
                origin.time_ns = trailer.u64()?;
            }
            if attr.carries(field::ID) {
                origin.id = trailer.u64()?;
            }
            if attr.carries(field::STREAM_ID) {
                trailer.u64()?;
            }
            if attr.carries(field::CPU) {
                origin.cpu = trailer.u64()? as u32;
            }
            if attr.carries(field::IDENTIFIER) {
                origin.id = trailer.u64()?;
            }
        }
        Some(origin)
    }

    fn put_trailer(&self, out: &mut Vec<u8>, attr: &Attr) {
        let task = u64::from(self.task.tid) << 32 | u64::from(self.task.pid);
        let words = [
            (field::TID, task),
            (field::TIME, self.time_ns),
            (field::ID, self.id),
            (field::STREAM_ID, self.id),
            (field::CPU, self.cpu.into()),
            (field::IDENTIFIER, self.id),
        ];
        for (field, word) in words {
            if attr.has_flag(flag::SAMPLE_ID_ALL) && attr.carries(field) {
                out.extend(word.to_le_bytes());
            }
        }
    }
}

/// Appends one record to a buffer. The caller must keep the record within [`RECORD_BYTES_LIMIT`].
pub struct Builder<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Builder<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, kind: u32, misc: u16) -> Self {
        let start = out.len();
        out.extend_from_slice(Header { kind, misc, size: 0 }.as_bytes());
        Self { out, start }
    }

    #[inline]
    pub fn put<T: IntoBytes + Immutable + ?Sized>(self, value: &T) -> Self {
        self.out.extend_from_slice(value.as_bytes());
        self
    }

    #[inline]
    pub fn pad(self) -> Self {
        let size = (self.out.len() - self.start).next_multiple_of(8);
        self.out.resize(self.start + size, 0);
        self
    }

    /// Appends the text, a NUL and padding.
    pub fn text(self, text: &[u8]) -> Self {
        self.put(text).put(&0_u8).pad()
    }

    #[inline]
    pub fn finish(self) {
        let size = (self.out.len() - self.start) as u16;
        self.out[self.start + 6..self.start + 8].copy_from_slice(&size.to_le_bytes());
    }

    pub fn finish_with_trailer(self, origin: &Origin, attr: &Attr) {
        origin.put_trailer(self.out, attr);
        self.finish();
    }
}
