//! Finds where threads lost time outside any request, and which of those losses are more than a healthy machine has.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scope::Scope;
use super::suspect::{Program, Suspect};
use super::tallies::{LONG_NS, Loss, Size, Tallies, Tally};
use crate::analysis::explain::{ExplainedDelay, Subject};
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::SCHED_IDLE;
use crate::events::{Address, NORMAL_PRIO, ResourceKind};
use crate::timeline::{
    Activity, Block, Call, CallGroup, Cause, Cut, Interval, Kind, Segment, State, Thread, Verdict,
};

/// A shorter wait for a CPU is what any wake-up may take.
const LEAST_WAIT_NS: u64 = 100_000;
/// The most kinds of thread whose running time is summed, or that are known to serve requests.
const PROGRAMS_LIMIT: usize = 4096;
/// Long losses matter if they add up to the recording's length divided by this number. So do those to a quota or a memory
/// limit, however short each is.
const LONG_SHARE_DIVISOR: u64 = 100;
/// Shorter losses matter if those of one activity add up to the recording's length divided by this number, and to as
/// large a share of the time for which their victims ran.
const SHORT_SHARE_DIVISOR: u64 = 10;
/// A server is judged by its requests, which show any harm that its threads' delays do. Workers that all wake for one
/// request, for example, wait for each other at no cost. So its threads' other losses matter only if they are long, and
/// if they add up to the recording's length divided by this number. That share holds for its fellow targets too.
const SERVERS_SHARE_DIVISOR: u64 = 4;

/// All that the first pass can tell of the cause of a thread's loss.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    victim: Program,
    activity: Activity,
    source: Source,
    is_within_command: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Source {
    /// The task that had the CPU.
    Cpu(Option<Program>),
    /// The kind of resource, its disk, and the task that held it.
    Resource(Option<(ResourceKind, Comm)>, Option<Program>),
    MemoryLimit,
    /// The peer and the label.
    Calls(Address, Arc<[u8]>),
}

#[derive(Default)]
pub struct HeldUpThreads {
    tallies: Tallies<Signature>,
    /// For how long the threads with each digest have run.
    runs_ns: FxHashMap<u64, (Program, u64)>,
    /// The programs that have served requests.
    servers: FxHashSet<Program>,
    last_server_digest: u64,
}

impl HeldUpThreads {
    #[inline]
    pub fn note_server(&mut self, thread: &Thread) {
        if self.last_server_digest != thread.digest && self.servers.len() < PROGRAMS_LIMIT {
            self.last_server_digest = thread.digest;
            self.servers.insert(Program::of(thread));
        }
    }

    /// Adds an interval of a thread that the report is about.
    #[inline]
    pub fn add(&mut self, interval: &Interval, scope: &Scope) {
        let (filter, within) = (scope.filter, scope.filter.clip(interval.span.clone()));
        let ns = within.end - within.start;
        match (&interval.kind, interval.outline()) {
            _ if ns == 0 || interval.cpu().is_some_and(|cpu| !filter.admits_cpu(cpu)) => {}
            (Kind::Run { .. }, [run]) if matches!(run.cause, Cause::Running) => {
                self.add_run(interval.thread, ns)
            }
            (Kind::Run { .. }, [run]) => self.add_loss(interval, run, ns, scope),
            // On a whole machine, a thread that was given a low priority is meant to wait.
            (Kind::Delay(_), _) if !scope.is_chosen() && is_background(interval.thread) => {}
            (Kind::Delay(_), _) if ns >= LEAST_WAIT_NS => self.add_wait(interval, scope),
            (Kind::Block(block), [segment]) if is_loss(interval, block, segment, scope) => {
                self.add_loss(interval, segment, filter.judged_ns(block), scope)
            }
            _ => {}
        }
    }

    /// Adds a call that belongs to no request. On a whole machine such calls are those of clients, which their servers'
    /// requests account for, and of daemons that poll.
    pub fn add_call(&mut self, call: &Call, scope: &Scope) {
        if scope.is_chosen() && self.servers.is_empty() && scope.filter.selects_call(call) {
            let (thread, ns) = (&call.thread, call.span.end - call.span.start);
            let source = Source::Calls(call.peer.clone(), call.label.clone());
            let signature = Signature {
                victim: Program::of(thread),
                activity: Activity::InCalls,
                source,
                is_within_command: false,
            };
            let example =
                || ExplainedDelay::unsplit(thread.clone(), call.span.clone(), Subject::Span);
            self.tallies.add(signature, Size::of(ns), Loss::of(thread, ns), example);
        }
    }

    #[inline]
    fn add_run(&mut self, thread: &Thread, ns: u64) {
        if let Some((_, run_ns)) = self.runs_ns.get_mut(&thread.digest) {
            *run_ns = run_ns.saturating_add(ns);
        } else if self.runs_ns.len() < PROGRAMS_LIMIT {
            self.runs_ns.insert(thread.digest, (Program::of(thread), ns));
        }
    }

    /// Adds the throttled part of a wait as one loss, and all the rest as another, for which the longest turn answers.
    fn add_wait(&mut self, interval: &Interval, scope: &Scope) {
        let window = &scope.filter.window;
        for is_throttled in [false, true] {
            let segments = interval.segments_in(window).iter().filter(|of| {
                of.state == State::Waiting
                    && matches!(of.cause, Cause::Throttled { .. }) == is_throttled
            });
            let ns = segments.clone().map(|segment| segment.within_ns(window)).sum();
            if ns >= LEAST_WAIT_NS
                && let Some(longest) = segments.max_by_key(|segment| segment.within_ns(window))
            {
                self.add_loss(interval, longest, ns, scope);
            }
        }
    }

    fn add_loss(&mut self, interval: &Interval, segment: &Segment, ns: u64, scope: &Scope) {
        let (thread, mut is_in_request) = (interval.thread, false);
        interval.cut_at_requests(interval.span.clone(), |_, request| {
            is_in_request |= request.is_some()
        });
        if is_in_request {
            return;
        }
        let mut loss = Loss::of(thread, ns);
        if let Kind::Block(block) = &interval.kind {
            (loss.length_ns, loss.is_continued) =
                (interval.span.end - block.first_try_ns, block.retries > 0);
        }
        let size = Size::of(loss.length_ns);
        self.tallies.add(Signature::of(thread, segment, scope), size, loss, || example(interval));
    }

    pub fn into_suspects(self, scope: &Scope, duration_ns: u64) -> Vec<Suspect> {
        let all = self.tallies.into_all();
        let (mut lost_ns, mut runs_ns) =
            (FxHashMap::<_, u64>::default(), FxHashMap::<_, u64>::default());
        let add = |sum_ns: &mut u64, ns| *sum_ns = sum_ns.saturating_add(ns);
        for (signature, _, tally) in &all {
            add(lost_ns.entry((signature.victim, signature.activity)).or_default(), tally.lost_ns);
        }
        self.runs_ns
            .values()
            .for_each(|&(program, ns)| add(runs_ns.entry(program).or_default(), ns));
        // On a whole machine, some daemon that nobody waits for always has a long moment.
        let least_size = if scope.is_chosen() { Size::LONG } else { Size::VERY_LONG };
        let matters = |&Signature { victim, activity, .. }: &Signature, size, tally: &Tally| {
            let is_limit = matches!(activity, Activity::Throttled | Activity::Reclaim);
            let divisor = if is_limit { LONG_SHARE_DIVISOR } else { SHORT_SHARE_DIVISOR };
            let run_ns = runs_ns.get(&victim).copied().unwrap_or(0);
            let least_ns = LONG_NS.max(duration_ns / divisor).max(run_ns / SHORT_SHARE_DIVISOR);
            let lost_ns = lost_ns[&(victim, activity)];
            let is_server = self.servers.contains(&victim);
            if is_server && size < Size::LONG {
                return false;
            }
            if is_server || scope.is_chosen() && !self.servers.is_empty() {
                let is_much = lost_ns >= least_ns.max(duration_ns / SERVERS_SHARE_DIVISOR);
                return is_much && activity != Activity::InCalls;
            }
            lost_ns >= least_ns
                || size >= least_size && tally.lost_ns >= duration_ns / LONG_SHARE_DIVISOR
        };
        let suspects =
            all.into_iter().filter(|(signature, size, tally)| matters(signature, *size, tally));
        suspects.map(|(signature, _, tally)| signature.into_suspect(tally)).collect()
    }
}

impl Signature {
    fn of(victim: &Thread, segment: &Segment, scope: &Scope) -> Self {
        let (resource, culprit) = (segment.resource.as_ref(), segment.culprit());
        let disk = resource.map(|resource| (resource.kind, resource.name_and_disk().1));
        let (activity, source) = match Activity::of(segment) {
            _ if resource.is_some_and(|of| of.memory_limit().is_some()) => {
                (Activity::Reclaim, Source::MemoryLimit)
            }
            Activity::Waiting => {
                (Activity::Waiting, Source::Cpu(culprit.map(|of| Program::of(of))))
            }
            Activity::OnDisk => (Activity::OnDisk, Source::Resource(disk, None)),
            activity => (activity, Source::Resource(disk, culprit.map(|of| Program::of(of)))),
        };
        let is_shared =
            activity == Activity::Waiting || matches!(disk, Some((ResourceKind::Pipe, _)));
        let is_within_command =
            is_shared && culprit.is_some_and(|culprit| scope.is_commands(culprit));
        Self { victim: Program::of(victim), activity, source, is_within_command }
    }

    fn into_suspect(self, tally: Tally) -> Suspect {
        let is_within_command = self.is_within_command;
        let (count, total_ns, longest) = (tally.times, tally.lost_ns, (0, 0..tally.longest_ns()));
        let calls = match self.source {
            Source::Calls(peer, label) => {
                Some(CallGroup { peer, label, count, total_ns, waited_ns: total_ns, longest })
            }
            _ => None,
        };
        Suspect { calls, is_within_command, ..Suspect::new(self.activity, tally) }
    }
}

fn is_background(thread: &Thread) -> bool {
    thread.prio > NORMAL_PRIO
        || thread.facts.as_ref().is_some_and(|facts| facts.policy == SCHED_IDLE)
}

fn example(interval: &Interval) -> ExplainedDelay {
    let unsplit = |start_ns, subject| {
        ExplainedDelay::unsplit(interval.thread.clone(), start_ns..interval.span.end, subject)
    };
    match &interval.kind {
        Kind::Delay(_) => ExplainedDelay::of_interval(interval),
        Kind::Block(block) => ExplainedDelay {
            cut: interval.cut,
            began_earlier: block.began_earlier,
            ..unsplit(block.first_try_ns, Subject::Stall)
        },
        _ => unsplit(interval.span.start, Subject::Span),
    }
}

/// Returns whether the block is a stall that the recording can vouch for, and that no call accounts for.
#[inline]
fn is_loss(interval: &Interval, block: &Block, segment: &Segment, scope: &Scope) -> bool {
    if block.verdict != Verdict::Stall || scope.filter.cpus.is_some() {
        return false;
    }
    // In a file without the kinds of blocks, a wait for work looks like a wait for a lock.
    let Some(resource) = &segment.resource else { return block.is_uninterruptible };
    let is_for_reply = block.is_for_event
        && matches!(resource.kind, ResourceKind::Socket | ResourceKind::Poll)
        && scope.targets.has(interval.thread);
    // Any machine has a suspended job or a pager's full pipe that outlasts the recording.
    let is_standing = block.began_earlier
        && interval.cut == Some(Cut::End)
        && matches!(resource.kind, ResourceKind::Stopped | ResourceKind::Pipe);
    !is_for_reply && (scope.is_chosen() || !is_standing)
}
