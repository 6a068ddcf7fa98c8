//! Findings: what is wrong, as data. Text, JSON, the HTML report and incidents all present these same values.

use std::sync::Arc;

use serde::Serialize;

use super::explain::frames::{applications_frame, programs_frame};
use super::explain::{ExplainedDelay, Part, RequestWait, StackFrame, Subject};
use super::latency::Row;
use super::memory_cost::MemoryCost;
use crate::events::{ResourceKind, TaskWaitKind};
use crate::timeline::{
    Behind, CallGroup, Cause, CauseName, IdleCpu, MemoryLimit, Segment, State, Thread,
};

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
    /// Whether the start or the end of the problem was not seen, as when the recording ended first. It may then have cost more.
    pub is_lower_bound: bool,
    /// The largest cause of the lost time. It is `None` if the recording does not show a cause.
    pub cause: Option<LargestCause>,
    /// If a request lost most time in a queue or in calls, this is that wait and its length. For a queue, `cause` is then
    /// what the thread that it waited for was doing.
    pub request_wait: Option<(RequestWait, u64)>,
    /// If that wait is in the request's runtime, the application's function that its task was parked in.
    pub parked_in: Option<String>,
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
    /// The innermost function of the culprit's commonest stack, or of the victim's own stack if it ran.
    /// Where a runtime runs a program, this is the program's own function with its line.
    pub function: Option<String>,
    /// How much of the time was work for a garbage collector.
    pub collector_ns: u64,
    /// The memory limit that is the cause, with all that it cost. `ns` is then the sum of that cost.
    pub memory: Option<(Arc<MemoryLimit>, MemoryCost)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cpu,
    Quota,
    Lock,
    Deadlock,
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
        Self { example, ns, has_others: false, function: None, collector_ns: 0, memory: None }
    }

    /// Finds the largest cause among `parts`. All the parts that one memory limit caused count together.
    fn among(parts: &[Part]) -> Option<Self> {
        let largest = parts.iter().max_by_key(|part| part.ns)?;
        let limited = parts.iter().filter_map(|part| {
            Some((part, part.resource.as_ref()?.kind, part.details()?.memory_limit.as_ref()?))
        });
        if let Some((example, _, limit)) = limited.clone().max_by_key(|(part, ..)| part.ns) {
            let mut cost = MemoryCost::default();
            limited
                .filter(|(.., other)| other.cgroup == limit.cgroup)
                .for_each(|(part, kind, _)| cost.add(kind, part.ns));
            if cost.total_ns() >= largest.ns {
                return Some(Self {
                    memory: Some((limit.clone(), cost)),
                    ..Self::new(example.segment.clone()?, cost.total_ns())
                });
            }
        }
        let innermost =
            largest.stack.first().filter(|_| !largest.is_block()).map(|at| at.frame.name.clone());
        let function = programs_frame(&largest.stack).map(StackFrame::text).or(innermost);
        Some(Self {
            function,
            collector_ns: largest.collector_ns,
            ..Self::new(largest.segment.clone()?, largest.ns)
        })
    }
}

impl Finding {
    pub fn of_delay(delay: &ExplainedDelay) -> Self {
        let waited = delay
            .parts
            .iter()
            .max_by_key(|part| part.ns)
            .filter(|part| part.request_wait.is_some());
        Self {
            cause: LargestCause::among(waited.map_or(&delay.parts, |part| &part.parts)),
            parked_in: waited
                .and_then(|part| applications_frame(&part.stack))
                .map(StackFrame::text),
            request_wait: waited.and_then(|part| Some((part.request_wait.clone()?, part.ns))),
            ..Self::unexplained(
                delay.subject,
                &delay.thread,
                delay.duration_ns(),
                delay.cut.is_some() || delay.began_earlier,
            )
        }
    }

    /// Creates the finding for a stall as the live model saw it, since a saved file may hold only a part of the stall.
    pub fn of_stall(victim: &Arc<Thread>, stall: &Segment, may_be_longer: bool) -> Self {
        let ns = stall.span.end - stall.span.start;
        Self {
            cause: Some(LargestCause::new(stall.clone(), ns)),
            ..Self::unexplained(Subject::Stall, victim, ns, may_be_longer)
        }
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
            parked_in: None,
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
            parked_in: None,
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
        if let Some((RequestWait::Parked(parking), _)) = &mut self.request_wait {
            parking.others.iter_mut().for_each(|others| others.label = Arc::default());
        }
        let details =
            self.cause.as_mut().and_then(|cause| cause.example.resource.as_mut()?.details.as_mut());
        if let Some(transaction) =
            details.and_then(|details| Arc::make_mut(details).transaction.as_mut())
        {
            Arc::make_mut(transaction).statements.clear();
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
            Some((RequestWait::Parked(parking), _)) => {
                return match parking.kind {
                    TaskWaitKind::Lock => Kind::Lock,
                    TaskWaitKind::Ready => Kind::Queueing,
                    TaskWaitKind::Task | TaskWaitKind::Network => Kind::Dependency,
                    TaskWaitKind::Sleep => Kind::Code,
                    TaskWaitKind::GarbageCollection => Kind::Memory,
                    TaskWaitKind::Other => Kind::Unknown,
                };
            }
            Some((RequestWait::Doubt, _)) | None => {}
        }
        let Some(LargestCause { example, ns, collector_ns, .. }) = &self.cause else {
            return Kind::Unknown;
        };
        match example.details() {
            Some(details) if !details.deadlock.is_empty() => return Kind::Deadlock,
            Some(details) if details.memory_limit.is_some() => return Kind::Memory,
            Some(details) if details.known_wait.is_some() || details.transaction.is_some() => {
                return Kind::Lock;
            }
            _ => {}
        }
        if example.state != State::Blocked {
            return match example.cause {
                Cause::Running if *collector_ns > ns / 2 => Kind::Memory,
                Cause::Running => Kind::Code,
                Cause::Reclaim => Kind::Memory,
                Cause::Throttled { .. } => Kind::Quota,
                Cause::Unknown => Kind::Unknown,
                _ => Kind::Cpu,
            };
        }
        match example.resource.as_ref().map(|resource| resource.kind) {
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
