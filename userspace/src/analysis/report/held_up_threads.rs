//! Finds where threads lost time outside any request, and which of those losses are more than a healthy machine has.

use rustc_hash::{FxHashMap, FxHashSet};

use super::suspect::{Program, Suspect};
use super::tallies::{LONG_NS, Loss, Size, Tallies};
use crate::analysis::Filter;
use crate::analysis::explain::{ExplainedDelay, Subject};
use crate::events::ResourceKind;
use crate::events::perf_data::side_band::Comm;
use crate::timeline::{
    Activity, Block, Cause, Cut, Interval, Kind, Segment, State, Thread, Verdict,
};

/// A shorter wait for a CPU is what any wake-up may take.
const LEAST_WAIT_NS: u64 = 100_000;
/// The most kinds of thread whose running time is summed.
const RUNNERS_LIMIT: usize = 4096;
/// Long losses matter if they add up to the recording's length divided by this number.
const LONG_SHARE_DIVISOR: u64 = 100;
/// Shorter losses matter if those of one activity add up to the recording's length divided by this number, and to as
/// large a share of the time for which their victims ran.
const SHORT_SHARE_DIVISOR: u64 = 10;
/// The threads of a server are judged by its requests, which show any harm that they do. Their other losses matter only
/// if they add up to the recording's length divided by this number.
const SERVERS_SHARE_DIVISOR: u64 = 4;

/// All that the first pass can tell of the cause of a thread's loss.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    victim: Program,
    activity: Activity,
    /// The task that had the CPU, or that held the lock.
    culprit: Option<Program>,
    resource: Option<(ResourceKind, Comm)>,
}

/// How much the report is about, which sets how large a loss has to be.
pub struct Scope {
    pub duration_ns: u64,
    /// Whether the report is about some tasks, and not about the whole machine.
    pub is_chosen: bool,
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
        if self.last_server_digest != thread.digest && self.servers.len() < RUNNERS_LIMIT {
            self.last_server_digest = thread.digest;
            self.servers.insert(Program::of(thread));
        }
    }

    /// Adds an interval of a thread that the report is about.
    #[inline]
    pub fn add(&mut self, interval: &Interval, filter: &Filter, is_chosen: bool) {
        let within = filter.clip(interval.span.clone());
        match (&interval.kind, interval.outline()) {
            _ if within.is_empty() || interval.cpu().is_some_and(|cpu| !filter.admits_cpu(cpu)) => {
            }
            (Kind::Run { .. }, [run]) if matches!(run.cause, Cause::Running) => {
                self.add_run(interval.thread, within.end - within.start)
            }
            (Kind::Run { .. }, [run]) => {
                self.add_loss(interval, run, within.end - within.start, None)
            }
            (Kind::Delay(_), _) if within.end - within.start >= LEAST_WAIT_NS => {
                self.add_wait(interval, filter)
            }
            (Kind::Block(block), [segment])
                if filter.cpus.is_none() && is_loss(interval, block, segment, is_chosen) =>
            {
                self.add_loss(interval, segment, filter.judged_ns(block), Some(block))
            }
            _ => {}
        }
    }

    #[inline]
    fn add_run(&mut self, thread: &Thread, ns: u64) {
        if let Some((_, run_ns)) = self.runs_ns.get_mut(&thread.digest) {
            *run_ns = run_ns.saturating_add(ns);
        } else if self.runs_ns.len() < RUNNERS_LIMIT {
            self.runs_ns.insert(thread.digest, (Program::of(thread), ns));
        }
    }

    /// Adds the throttled part of a wait as one loss, and all the rest as another, for which the longest turn answers.
    fn add_wait(&mut self, interval: &Interval, filter: &Filter) {
        let mut losses: [(u64, Option<(u64, &Segment)>); 2] = Default::default();
        for segment in
            interval.segments_in(&filter.window).iter().filter(|of| of.state == State::Waiting)
        {
            let ns = segment.within_ns(&filter.window);
            let (sum_ns, longest) =
                &mut losses[usize::from(matches!(segment.cause, Cause::Throttled { .. }))];
            *sum_ns += ns;
            if longest.is_none_or(|(longest_ns, _)| ns > longest_ns) {
                *longest = Some((ns, segment));
            }
        }
        for (ns, longest) in losses {
            if let Some((_, segment)) = longest.filter(|_| ns >= LEAST_WAIT_NS) {
                self.add_loss(interval, segment, ns, None);
            }
        }
    }

    fn add_loss(&mut self, interval: &Interval, segment: &Segment, ns: u64, block: Option<&Block>) {
        let (thread, mut is_in_request) = (interval.thread, false);
        interval.cut_at_requests(interval.span.clone(), |_, request| {
            is_in_request |= request.is_some()
        });
        if is_in_request {
            return;
        }
        let resource = segment.resource.as_ref();
        let signature = match resource.and_then(|resource| resource.memory_limit()) {
            Some(_) => Signature {
                victim: Program::of(thread),
                activity: Activity::Reclaim,
                culprit: None,
                resource: None,
            },
            None => {
                let activity = Activity::of(segment);
                let culprit = segment.culprit().filter(|_| activity != Activity::OnDisk);
                Signature {
                    victim: Program::of(thread),
                    activity,
                    culprit: culprit.map(|culprit| Program::of(culprit)),
                    resource: resource.map(|resource| (resource.kind, resource.name_and_disk().1)),
                }
            }
        };
        let span = block.map_or(interval.span.start, |block| block.first_try_ns)..interval.span.end;
        let length_ns = if block.is_some() { span.end - span.start } else { ns };
        let is_continued = block.is_some_and(|block| block.retries > 0);
        let loss = Loss { ns, length_ns, is_continued, thread_serial: thread.serial, label: None };
        let example = || match (&interval.kind, block) {
            (Kind::Delay(_), _) => ExplainedDelay::of_interval(interval),
            (_, None) => ExplainedDelay::unsplit(thread.clone(), span.clone(), Subject::Span),
            (_, Some(block)) => ExplainedDelay {
                cut: interval.cut,
                began_earlier: block.began_earlier,
                ..ExplainedDelay::unsplit(thread.clone(), span.clone(), Subject::Stall)
            },
        };
        self.tallies.add(signature, Size::of(length_ns), loss, example);
    }

    pub fn into_suspects(self, Scope { duration_ns, is_chosen }: Scope) -> Vec<Suspect> {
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
        let least_size = if is_chosen { Size::LONG } else { Size::VERY_LONG };
        let suspects =
            all.into_iter().filter(|(Signature { victim, activity, .. }, size, tally)| {
                let (lost_ns, run_ns) =
                    (lost_ns[&(*victim, *activity)], runs_ns.get(victim).copied());
                let is_server =
                    self.servers.contains(victim) || is_chosen && !self.servers.is_empty();
                let least_ns =
                    LONG_NS.max(duration_ns.max(run_ns.unwrap_or(0)) / SHORT_SHARE_DIVISOR);
                match is_server {
                    true => lost_ns >= least_ns.max(duration_ns / SERVERS_SHARE_DIVISOR),
                    false => {
                        lost_ns >= least_ns
                            || *size >= least_size
                                && tally.lost_ns >= duration_ns / LONG_SHARE_DIVISOR
                    }
                }
            });
        suspects
            .map(|(signature, _, tally)| Suspect { activity: signature.activity, tally })
            .collect()
    }
}

/// Returns whether the block is a stall that the recording can vouch for.
#[inline]
fn is_loss(interval: &Interval, block: &Block, segment: &Segment, is_chosen: bool) -> bool {
    let Some(resource) = segment.resource.as_ref().filter(|_| block.verdict == Verdict::Stall)
    else {
        // In a file without the kinds of blocks, a wait for work looks like a wait for a lock.
        return block.verdict == Verdict::Stall && block.is_uninterruptible;
    };
    // Any machine has a suspended job, a pager's full pipe or a standby's file lock that outlasts the recording.
    let is_standing = block.began_earlier
        && interval.cut == Some(Cut::End)
        && !block.is_uninterruptible
        && resource.details.as_ref().is_none_or(|details| details.deadlock.is_empty());
    is_chosen || !is_standing
}
