//! The messages of Perfetto's trace format that the export writes. A trace is a series of packets, each encoded as
//! field 1.

use prost::Message;

/// Values of [`Packet::sequence_flags`].
pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
/// Values of [`TrackEvent::kind`].
pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;

#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = "1")]
    pub ftrace: Option<FtraceBundle>,
    #[prost(message, optional, tag = "2")]
    pub process_tree: Option<ProcessTree>,
    #[prost(uint64, optional, tag = "8")]
    pub time_ns: Option<u64>,
    #[prost(uint32, optional, tag = "10")]
    pub sequence_id: Option<u32>,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<Interned>,
    #[prost(uint32, optional, tag = "13")]
    pub sequence_flags: Option<u32>,
    #[prost(message, optional, tag = "45")]
    pub system: Option<SystemInfo>,
    #[prost(message, optional, tag = "60")]
    pub track: Option<TrackDescriptor>,
    #[prost(message, optional, tag = "66")]
    pub sample: Option<PerfSample>,
}

#[derive(Message)]
pub struct SystemInfo {
    #[prost(message, optional, tag = "1")]
    pub uname: Option<Uname>,
}

#[derive(Message)]
pub struct Uname {
    #[prost(string, required, tag = "1")]
    pub system: String,
    /// The kernel's release, from which Perfetto decides what the bits of a task's state mean.
    #[prost(string, required, tag = "3")]
    pub release: String,
}

#[derive(Message)]
pub struct FtraceBundle {
    #[prost(uint32, required, tag = "1")]
    pub cpu: u32,
    #[prost(message, repeated, tag = "2")]
    pub events: Vec<FtraceEvent>,
}

#[derive(Message)]
pub struct FtraceEvent {
    #[prost(uint64, required, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
    #[prost(message, optional, tag = "4")]
    pub switch: Option<SchedSwitch>,
    #[prost(uint32, optional, tag = "5")]
    pub flags: Option<u32>,
    #[prost(message, optional, tag = "20")]
    pub waking: Option<SchedWaking>,
    #[prost(message, optional, tag = "240")]
    pub free: Option<SchedProcessFree>,
}

#[derive(Message)]
pub struct SchedSwitch {
    #[prost(string, required, tag = "1")]
    pub prev_comm: String,
    #[prost(uint32, required, tag = "2")]
    pub prev_tid: u32,
    #[prost(int32, required, tag = "3")]
    pub prev_prio: i32,
    #[prost(uint64, required, tag = "4")]
    pub prev_state: u64,
    #[prost(string, required, tag = "5")]
    pub next_comm: String,
    #[prost(uint32, required, tag = "6")]
    pub next_tid: u32,
    #[prost(int32, required, tag = "7")]
    pub next_prio: i32,
}

#[derive(Message)]
pub struct SchedWaking {
    #[prost(string, required, tag = "1")]
    pub comm: String,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
    #[prost(int32, required, tag = "3")]
    pub prio: i32,
    #[prost(uint32, required, tag = "5")]
    pub target_cpu: u32,
}

/// The event that ends a thread, so that another thread can have its tid.
#[derive(Message)]
pub struct SchedProcessFree {
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
}

#[derive(Message)]
pub struct ProcessTree {
    #[prost(message, optional, tag = "1")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "2")]
    pub thread: Option<Thread>,
}

#[derive(Message)]
pub struct Process {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(string, repeated, tag = "3")]
    pub command_line: Vec<String>,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, required, tag = "1")]
    pub tid: u32,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(uint32, required, tag = "3")]
    pub pid: u32,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, required, tag = "1")]
    pub uuid: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = "5")]
    pub parent_uuid: Option<u64>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint32, required, tag = "9")]
    pub kind: u32,
    #[prost(uint64, optional, tag = "10")]
    pub name_id: Option<u64>,
    #[prost(uint64, required, tag = "11")]
    pub track_uuid: u64,
    #[prost(string, optional, tag = "22")]
    pub category: Option<String>,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    /// An arrow begins at the event that has the arrow's id here, and ends at the event that has the same id in
    /// `terminating_flow_id`.
    #[prost(fixed64, optional, tag = "47")]
    pub flow_id: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub terminating_flow_id: Option<u64>,
}

/// The data that later packets of the sequence refer to by id. Ids begin at one.
#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<Text>,
    #[prost(message, repeated, tag = "5")]
    pub function_names: Vec<Text>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub stacks: Vec<Stack>,
    #[prost(message, repeated, tag = "17")]
    pub paths: Vec<Text>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
}

#[derive(Message)]
pub struct Text {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    #[prost(string, required, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    #[prost(uint64, required, tag = "2")]
    pub function_name_id: u64,
    #[prost(uint64, required, tag = "3")]
    pub mapping_id: u64,
}

#[derive(Message)]
pub struct Stack {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    /// The ids of the frames, with the outermost first.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frame_ids: Vec<u64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, required, tag = "1")]
    pub id: u64,
    /// The ids of the parts of the mapped file's path.
    #[prost(uint64, repeated, packed = "false", tag = "7")]
    pub path_ids: Vec<u64>,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, required, tag = "1")]
    pub cpu: u32,
    #[prost(uint32, required, tag = "2")]
    pub pid: u32,
    #[prost(uint32, required, tag = "3")]
    pub tid: u32,
    #[prost(uint64, required, tag = "4")]
    pub stack_id: u64,
    /// The CPU's mode, which is 1 for the kernel and 2 for user space.
    #[prost(uint32, required, tag = "5")]
    pub mode: u32,
    /// The sampled event's total count on this CPU so far.
    #[prost(uint64, required, tag = "6")]
    pub count: u64,
}
