//! The output of `explain --json`. A key that does not apply, or whose value is not known, is left out.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::cause::CauseKeys;
use super::cgroup;
use super::finding::Finding;
use super::resource::{KnownWait, Resource, Task};
use crate::analysis::explain::parts::{ExplainedDelay, Subject};
use crate::analysis::explain::{RequestWait, StackFrame, parts};
use crate::analysis::findings;
use crate::events::{NO_REQUEST, RequestId, TaskWaitKind};
use crate::programs::symbols::MissingFile;
use crate::recording::read::{BlindSpot, Omissions};
use crate::text::for_json;
use crate::timeline::{Cause, CauseName, describe};
use crate::views::shown_frames;
use crate::{events, timeline};

#[derive(Serialize)]
pub struct Report<'a> {
    pub incomplete: &'a Omissions,
    pub delays: Delays<'a>,
    pub cannot_show: Vec<BlindSpot>,
    pub missing_symbols: Vec<MissingFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_ns: Option<u64>,
}

/// The list of delays. There can be millions, so each is converted only when it is about to be written.
pub struct Delays<'a> {
    pub all: &'a [ExplainedDelay],
    /// How many frames of each stack to write. If this is `None`, stacks are written whole.
    pub depth: Option<usize>,
}

impl Serialize for Delays<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.all.iter().map(|explained| delay(explained, self.depth)))
    }
}

#[derive(Serialize)]
pub struct Delay {
    #[serde(flatten)]
    thread: Thread,
    #[serde(flatten)]
    request: Option<RequestKeys>,
    start_ns: u64,
    duration_ns: u64,
    wait_ns: u64,
    cut_short: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    idle: bool,
    /// Whether the recording cannot tell that a block which counts as idle was no stall.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    undecided: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    began_earlier: bool,
    finding: Finding,
    parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_cpu: Option<IdleCpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority_inversion: Option<Inversion>,
}

#[derive(Serialize)]
struct Thread {
    /// A culprit that stands for several tasks has no tid.
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    several: bool,
    comm: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<&'static str>,
    priority: i16,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<String>,
    #[serde(flatten)]
    names: Map<String, Value>,
}

#[derive(Serialize)]
struct RequestKeys {
    id: RequestId,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<RequestId>,
    #[serde(skip_serializing_if = "String::is_empty")]
    label: String,
    ending: events::Ending,
    overlaps_loss: bool,
    server: String,
    queued_ns: u64,
    calls: Vec<Calls>,
    #[serde(flatten)]
    socket: Option<SocketKeys>,
}

#[derive(Serialize)]
struct SocketKeys {
    /// The key is text, because not every reader of JSON keeps 64 bits of a number.
    key: String,
    request_bytes: u64,
    reply_bytes: u64,
}

/// The calls that have one peer and one label.
#[derive(Serialize)]
pub struct CallSums {
    pub peer: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
}

/// A group of a request's calls.
#[derive(Serialize)]
struct Calls {
    #[serde(flatten)]
    sums: CallSums,
    waited_ns: u64,
    /// The request that the longest call caused.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Delay>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum WaitKeys {
    Queue {
        #[serde(skip_serializing_if = "Option::is_none")]
        behind: Option<Behind>,
    },
    Calls {
        peer: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        label: String,
        count: u64,
    },
    Doubt {
        in_doubt: bool,
    },
    Parked {
        kind: TaskWaitKind,
        reason: String,
        task_id: u64,
        meanwhile: Vec<OtherRequests>,
    },
}

#[derive(Serialize)]
struct OtherRequests {
    #[serde(skip_serializing_if = "String::is_empty")]
    label: String,
    doing: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    count: u32,
    ns: u64,
}

impl From<(&timeline::OtherRequests, u64)> for OtherRequests {
    fn from((others, ns): (&timeline::OtherRequests, u64)) -> Self {
        let (doing, reason) = match &others.doing {
            timeline::Doing::Working => ("working", None),
            timeline::Doing::Calling => ("calling", None),
            timeline::Doing::Parked(_, reason) => ("parked", Some(for_json(reason))),
        };
        Self { label: for_json(&others.label), doing, reason, count: others.count, ns }
    }
}

#[derive(Serialize)]
struct Behind {
    /// The id is left out if either of two requests may have had the thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<RequestId>,
    #[serde(skip_serializing_if = "String::is_empty")]
    label: String,
    held_ns: u64,
    ns: u64,
}

impl From<&RequestWait> for WaitKeys {
    fn from(wait: &RequestWait) -> Self {
        match wait {
            RequestWait::Queue(behind) => Self::Queue {
                behind: behind.as_ref().map(|of| Behind {
                    id: Some(of.id).filter(|&id| id != NO_REQUEST),
                    label: for_json(&of.label),
                    held_ns: of.held_ns,
                    ns: of.ns,
                }),
            },
            RequestWait::Calls(_, group) => Self::Calls {
                peer: for_json(&group.peer),
                label: for_json(&group.label),
                count: group.count,
            },
            RequestWait::Doubt => Self::Doubt { in_doubt: true },
            RequestWait::Parked(parking) => Self::Parked {
                kind: parking.kind,
                reason: for_json(&parking.reason),
                task_id: parking.task_id,
                meanwhile: parking.meanwhile().map(OtherRequests::from).collect(),
            },
        }
    }
}

#[derive(Serialize)]
struct IdleCpu {
    cpu: u32,
    idle_ns: u64,
    allowed: Option<bool>,
}

#[derive(Serialize)]
struct Inversion {
    holder_tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    culprit_tid: Option<u32>,
    ns: u64,
}

#[derive(Serialize)]
struct Part {
    cause: CauseName,
    ns: u64,
    #[serde(flatten)]
    thread: Option<Thread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    #[serde(flatten)]
    cause_keys: Option<CauseKeys>,
    /// The ids and names of the cgroup whose limit throttled the thread.
    #[serde(flatten)]
    cgroup_names: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<Resource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    known_wait: Option<KnownWait>,
    /// The task that ended the block, if another held the lock for longer.
    #[serde(skip_serializing_if = "Option::is_none")]
    passed_on_by: Option<Task>,
    #[serde(flatten)]
    request_wait: Option<WaitKeys>,
    /// How much of a run was work for a garbage collector, if any was.
    #[serde(skip_serializing_if = "Option::is_none")]
    collector_ns: Option<u64>,
    /// How many blocks the part sums, if it sums more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waker_stack: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waker_frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waker_label: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Part>,
}

#[derive(Serialize)]
struct Frame {
    function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    inlined: bool,
}

fn thread(thread: &timeline::Thread) -> Thread {
    Thread {
        tid: thread.single_tid(),
        several: thread.is_several,
        comm: for_json(thread.comm.bytes()),
        pid: thread.pid,
        policy: thread.facts.as_ref().map(|facts| facts.policy_name()),
        priority: describe::priority(thread),
        cgroup: thread.cgroup.as_ref().map(|cgroup| for_json(&cgroup.path)),
        names: cgroup::known_keys(thread.cgroup.as_deref()),
    }
}

pub fn delay(delay: &ExplainedDelay, depth: Option<usize>) -> Delay {
    Delay {
        thread: thread(&delay.thread),
        request: delay.request.as_ref().map(|request| RequestKeys {
            id: request.id,
            parent_id: request.parent_id,
            label: for_json(&request.label),
            ending: request.ending,
            overlaps_loss: request.overlaps_loss,
            server: describe::server(&request.server),
            queued_ns: request.queued_ns,
            calls: calls(delay, request, depth),
            socket: request.socket.as_ref().map(|socket| SocketKeys {
                key: format!("{:016x}", socket.key),
                request_bytes: socket.request_bytes,
                reply_bytes: socket.reply_bytes,
            }),
        }),
        start_ns: delay.span.start,
        duration_ns: delay.duration_ns(),
        wait_ns: delay.wait_ns,
        cut_short: delay.cut.is_some(),
        idle: matches!(delay.subject, Subject::Idle | Subject::Undecided),
        undecided: delay.subject == Subject::Undecided,
        began_earlier: delay.began_earlier,
        finding: (&findings::Finding::of_delay(delay)).into(),
        parts: delay.parts.iter().map(|of| part(of, depth)).collect(),
        idle_cpu: delay.idle_cpu.as_ref().map(|idle| IdleCpu {
            cpu: idle.cpu,
            idle_ns: idle.idle_ns,
            allowed: idle.affinity.is_allowed(),
        }),
        priority_inversion: delay.inversion().map(|found| Inversion {
            holder_tid: found.holder.tid,
            culprit_tid: found.culprit.single_tid(),
            ns: found.ns,
        }),
    }
}

/// Returns the groups of the request's calls, with the longest total first. The time of connecting is in no group's count.
fn calls(of: &ExplainedDelay, request: &timeline::Request, depth: Option<usize>) -> Vec<Calls> {
    let groups = request.calls().iter().enumerate().filter(|(_, group)| group.count > 0);
    let mut all = Vec::from_iter(groups.map(|(index, group)| Calls {
        sums: CallSums {
            peer: for_json(&group.peer),
            label: for_json(&group.label),
            count: group.count,
            total_ns: group.total_ns,
            max_ns: group.longest_ns(),
        },
        waited_ns: group.waited_ns,
        request: of.callee(index).map(|callee| delay(callee, depth)),
    }));
    all.sort_by_key(|calls| std::cmp::Reverse(calls.sums.total_ns));
    all
}

/// Returns the names of the chosen frames, and the same frames in full. The second list is empty unless one of those
/// frames has a source line.
fn stack(frames: &[StackFrame], depth: Option<usize>) -> (Vec<String>, Vec<Frame>) {
    let (frames, _) = shown_frames::choose(frames, depth.or(Some(usize::MAX)));
    let has_lines = frames.iter().any(|frame| frame.line.is_some());
    let in_full = frames.iter().filter(|_| has_lines).map(|StackFrame { frame, line }| {
        let (file, line) = line.clone().unzip();
        let binary = Some(frame.file.clone()).filter(|binary| !binary.is_empty());
        Frame { function: frame.name.clone(), binary, file, line, inlined: frame.is_inlined }
    });
    (frames.iter().map(|at| at.frame.name.clone()).collect(), in_full.collect())
}

fn part(of: &parts::Part, depth: Option<usize>) -> Part {
    let [(stack, frames), (waker_stack, waker_frames)] =
        [&of.stack, &of.waker_stack].map(|frames| stack(frames, depth));
    let cause = of.wait().map(|(cause, _)| cause);
    let cgroup_names = match cause {
        Some(Cause::Throttled { cgroup, .. }) => cgroup::known_keys(cgroup.as_deref()),
        _ => Map::new(),
    };
    Part {
        collector_ns: Some(of.collector_ns).filter(|&ns| ns > 0),
        cause: of.cause,
        ns: of.ns,
        thread: of.thread().or(of.followed_thread()).map(|found| thread(found)),
        request_wait: of.request_wait.as_ref().map(WaitKeys::from),
        cpu: of.wait().map(|(_, cpu)| cpu),
        cause_keys: cause.map(CauseKeys::from),
        cgroup_names,
        resource: of.resource.as_ref().map(Resource::from),
        known_wait: of.details().and_then(|details| details.known_wait).map(KnownWait::from),
        passed_on_by: of
            .segment
            .as_ref()
            .and_then(|block| block.cause.culprit())
            .filter(|waker| of.thread().is_some_and(|holder| holder.serial != waker.serial))
            .map(|waker| (&**waker).into()),
        blocks: of.several_blocks(),
        stack,
        frames,
        waker_stack,
        waker_frames,
        waker_label: of.waker_label().map(|label| for_json(label)),
        parts: of.parts.iter().map(|of| part(of, depth)).collect(),
    }
}
