//! Defines `perf_event_attr`, which says what an event is and which fields its records carry.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The first 128 bytes of the kernel's `perf_event_attr`. perf 6.1 refuses a longer structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attr {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub period_or_frequency: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_watermark: u32,
    pub breakpoint_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved_2: u16,
    pub aux_sample_size: u32,
    pub reserved_3: u32,
    pub sig_data: u64,
}

pub const ATTR_BYTES: usize = 128;
const _: () = assert!(size_of::<Attr>() == ATTR_BYTES);

pub const CLOCK_MONOTONIC: i32 = 1;

impl Attr {
    /// Returns the attr of an event that takes a sample at every occurrence, with the fields that all of perfweave's
    /// events share.
    pub fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config,
            size: ATTR_BYTES as u32,
            period_or_frequency: 1,
            sample_type: field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU,
            flags: flag::DISABLED | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID,
            clockid: CLOCK_MONOTONIC,
            ..Self::new_zeroed()
        }
    }

    #[inline]
    pub fn carries(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    #[inline]
    pub fn has_flag(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }
}

/// An event of a recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventDesc {
    pub attr: Attr,
    pub name: Vec<u8>,
    /// The ids that the event's records carry.
    pub ids: Vec<u64>,
}

/// The kernel's `PERF_TYPE_*` values, for [`Attr::kind`].
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HARDWARE_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
}

/// The kernel's `PERF_COUNT_SW_*` values, for the [`Attr::config`] of a software event.
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const DUMMY: u64 = 9;
    pub const BPF_OUTPUT: u64 = 10;
}

pub const OFF_CPU_NAME: &str = "offcpu-time";

/// The names that perf gives the hardware events, indexed by config. Each event's usual name comes first.
pub const HARDWARE_NAMES: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

/// The names that perf gives the software events, indexed by config. Each event's usual name comes first.
pub const SOFTWARE_NAMES: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// The kernel's `PERF_SAMPLE_*` bits, for [`Attr::sample_type`].
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SOURCE: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTERRUPT: u64 = 1 << 18;
    pub const PHYSICAL_ADDRESS: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
    pub const HIPERF_SERVER_PIDS: u64 = 1 << 31;
    pub const OF_PERF_6_1: u64 = (1 << 25) - 1;
}

/// The kernel's `PERF_FORMAT_*` bits, for [`Attr::read_format`].
pub mod read_format {
    pub const TIME_ENABLED: u64 = 1 << 0;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
    pub const OF_PERF_6_1: u64 = (1 << 5) - 1;

    /// Returns how many words the values of `counters` counters take in a sample. The word that holds a group's number
    /// of counters is not included.
    pub fn words(format: u64, counters: u64) -> Option<u64> {
        let count = |bits: u64| u64::from((format & bits).count_ones());
        counters.checked_mul(1 + count(ID | LOST))?.checked_add(count(TIME_ENABLED | TIME_RUNNING))
    }
}

/// The kernel's `PERF_SAMPLE_BRANCH_*` bits, for [`Attr::branch_sample_type`].
pub mod branch {
    pub const HARDWARE_INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
    pub const OF_PERF_6_1: u64 = COUNTERS - 1;
}

/// The bit-fields of `perf_event_attr`, as masks for [`Attr::flags`].
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    /// The lower of the two bits of `precise_ip`.
    pub const PRECISE_IP: u64 = 1 << 15;
    pub const MMAP_DATA: u64 = 1 << 17;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_HOST: u64 = 1 << 19;
    pub const EXCLUDE_GUEST: u64 = 1 << 20;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const KSYMBOL: u64 = 1 << 29;
    pub const BPF_EVENT: u64 = 1 << 30;
    pub const DEFER_CALLCHAIN: u64 = 1 << 38;
    pub const DEFER_OUTPUT: u64 = 1 << 39;
    pub const OF_PERF_6_1: u64 = DEFER_CALLCHAIN - 1;
}
