//! Findings: what is wrong, as data. Text, JSON, the HTML report and incidents all present these same values.

use std::sync::Arc;

use serde::Serialize;

use super::explain::{ExplainedDelay, RequestWait, Subject};
use super::latency::Row;
use crate::events::ResourceKind;
use crate::programs::known::KnownWait;
use crate::timeline::{Behind, CallGroup, Cause, CauseName, IdleCpu, Segment, State, Thread};

/// At most this many threads get a finding for all of their waiting.
const THREADS_NAMED: usize = 3;
/// A thread gets a finding only if it waited for more than the first thread's waiting time divided by this number.
const LEAST_SHARE_DIVISOR: u64 = 20;

/// A request that makes this many calls of one kind makes repeated calls.
const REPEATED_CALLS: u64 = 10;

/// One problem: who suffered it, what it cost, and why.
pub struct Finding {
    pub problem: Problem,
    pub victim: Arc<Thread>,
    pub lost_ns: u64,
    /// Whether the end of the problem was not seen, as when the recording ended first. It may then have cost more.
    pub is_lower_bound: bool,
    /// The largest cause of the lost time. It is `None` if the recording does not show a cause.
    pub cause: Option<LargestCause>,
    /// If a request lost most time in a queue or in calls, this is that wait and its length. For a queue, `cause` is then
    /// what the thread that it waited for was doing.
    pub request_wait: Option<(RequestWait, u64)>,
}

pub enum Problem {
    /// The problem is a single wait, stall, idle block, span or request.
    Single(Subject),
    /// The problem is the sum of a thread's waits for a CPU.
    AllWaits {
        run_ns: u64,
        /// A CPU that was idle during the longest wait, and that the thread's affinity did not allow.
        forbidden_cpu: Option<IdleCpu>,
    },
}

/// The cause of the largest part of the lost time.
pub struct LargestCause {
    /// One segment that has this cause. It supplies the culprit, the CPU and the resource.
    pub example: Segment,
    pub ns: u64,
    /// Whether `ns` includes other culprits of the same kind as the example's.
    pub has_others: bool,
    /// The innermost function of the culprit's commonest stack, or of the victim's own stack if it ran or was blocked.
    pub function: Option<String>,
    pub known_wait: Option<&'static KnownWait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cpu,
    Quota,
    Lock,
    Disk,
    Memory,
    /// The victim waited for another program.
    Dependency,
    /// The victim made many calls, none of which took most of the time.
    RepeatedCalls,
    /// The request waited for a thread to take it up.
    Queueing,
    /// The victim itself ran or slept.
    Code,
    Unknown,
}

impl LargestCause {
    fn new(example: Segment, ns: u64) -> Self {
        Self { example, ns, has_others: false, function: None, known_wait: None }
    }
}

impl Finding {
    pub fn of_delay(delay: &ExplainedDelay) -> Self {
        let largest = delay.parts.iter().max_by_key(|part| part.ns);
        let request_wait = largest.and_then(|part| Some((part.request_wait.clone()?, part.ns)));
        let largest = largest.and_then(|part| match part.request_wait {
            Some(_) => part.parts.iter().max_by_key(|part| part.ns),
            None => Some(part),
        });
        let cause = largest.and_then(|part| {
            Some(LargestCause {
                function: part.stack.first().map(|at| at.frame.name.clone()),
                known_wait: part.known_wait,
                ..LargestCause::new(part.segment.clone()?, part.ns)
            })
        });
        Self {
            cause,
            request_wait,
            ..Self::unexplained(
                delay.subject,
                &delay.thread,
                delay.duration_ns(),
                delay.cut.is_some(),
            )
        }
    }

    /// Creates the finding for a stall as the live model saw it. The saved file may hold only a part of the stall, so
    /// `saved`, which is the delay as explained from that file, supplies only the known wait that its stack shows.
    pub fn of_stall(victim: &Arc<Thread>, stall: &Segment, saved: Option<&ExplainedDelay>) -> Self {
        let (ns, may_go_on) = (
            stall.span.end - stall.span.start,
            matches!(stall.cause, Cause::Unknown | Cause::Sleep),
        );
        let known_wait = saved.and_then(|saved| Self::of_delay(saved).cause?.known_wait);
        let cause = LargestCause { known_wait, ..LargestCause::new(stall.clone(), ns) };
        Self { cause: Some(cause), ..Self::unexplained(Subject::Stall, victim, ns, may_go_on) }
    }

    pub fn unexplained(
        subject: Subject,
        victim: &Arc<Thread>,
        lost_ns: u64,
        is_lower_bound: bool,
    ) -> Self {
        Self {
            problem: Problem::Single(subject),
            victim: victim.clone(),
            lost_ns,
            is_lower_bound,
            cause: None,
            request_wait: None,
        }
    }

    /// Returns a finding for each of the threads that waited longest for a CPU. `rows` must be grouped by thread, and
    /// have the longest total wait first.
    pub fn of_waiting_threads(rows: &[Row]) -> Vec<Self> {
        let least_ns = rows.first().map_or(0, |first| first.wait_ns / LEAST_SHARE_DIVISOR);
        let notable = rows.iter().take(THREADS_NAMED).filter(|row| row.wait_ns > least_ns);
        notable.filter_map(Self::of_all_waits).collect()
    }

    fn of_all_waits(row: &Row) -> Option<Self> {
        let main = row.main_cause()?;
        let (largest, ns) = main.leading()?;
        let forbidden_cpu = row.idle_cpu.clone().filter(|idle| {
            idle.affinity.is_allowed() == Some(false) && main.name != CauseName::Throttled
        });
        Some(Self {
            problem: Problem::AllWaits { run_ns: row.run_ns, forbidden_cpu },
            victim: row.thread.clone(),
            lost_ns: row.wait_ns,
            is_lower_bound: row.is_cut_short,
            request_wait: None,
            cause: Some(LargestCause {
                has_others: ns != largest.ns,
                ..LargestCause::new(largest.last.clone(), ns)
            }),
        })
    }

    /// Removes the labels of requests and calls, for a log.
    pub fn without_labels(mut self) -> Self {
        if let Some((
            RequestWait::Queue(Some(Behind { label, .. }))
            | RequestWait::Calls(_, CallGroup { label, .. }),
            _,
        )) = &mut self.request_wait
        {
            *label = Arc::default();
        }
        self
    }

    pub fn kind(&self) -> Kind {
        match &self.request_wait {
            Some((RequestWait::Queue(_), _)) => return Kind::Queueing,
            Some((RequestWait::Calls(_, group), ns))
                if group.count >= REPEATED_CALLS && group.longest_ns() < ns / 2 =>
            {
                return Kind::RepeatedCalls;
            }
            Some((RequestWait::Calls(..), _)) => return Kind::Dependency,
            Some((RequestWait::Doubt, _)) | None => {}
        }
        let Some(LargestCause { example, known_wait, .. }) = &self.cause else {
            return Kind::Unknown;
        };
        if example.state != State::Blocked {
            return match example.cause {
                Cause::Running => Kind::Code,
                Cause::Reclaim => Kind::Memory,
                Cause::Throttled { .. } => Kind::Quota,
                Cause::Unknown => Kind::Unknown,
                _ => Kind::Cpu,
            };
        }
        match example.resource.as_ref().map(|resource| resource.kind) {
            _ if known_wait.is_some() => Kind::Lock,
            Some(ResourceKind::Futex | ResourceKind::FileLock | ResourceKind::KernelLock) => {
                Kind::Lock
            }
            Some(ResourceKind::Disk | ResourceKind::PageFault) => Kind::Disk,
            Some(ResourceKind::Reclaim) => Kind::Memory,
            Some(
                ResourceKind::Socket
                | ResourceKind::Pipe
                | ResourceKind::Poll
                | ResourceKind::Child,
            ) => Kind::Dependency,
            Some(ResourceKind::Timer) => Kind::Code,
            None if matches!(example.cause, Cause::Sleep) => Kind::Code,
            Some(ResourceKind::Stopped | ResourceKind::Other) | None => Kind::Unknown,
        }
    }
}
