//! Puts one delay or request, and each of its parts, into words.

use indicatif::HumanCount;

use super::parking;
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait, Subject};
use crate::analysis::findings;
use crate::analysis::memory_cost::MemoryCost;
use crate::events::ResourceKind;
use crate::recording::read::Coverage;
use crate::text::{Printable, duration};
use crate::timeline::{
    Cause, CauseName, Cut, Resource, Segment, State, Thread, Transaction, describe,
};

/// How many parts are listed at each level before the rest are summed. JSON lists them all.
const PARTS_SHOWN: usize = 6;
/// Time under the whole delay divided by this number gets no line.
const SMALL_PART_DIVISOR: u64 = 100;
/// The least time that [`amount`] does not round to zero in its smallest unit.
const LEAST_AMOUNT_NS: u64 = 100;
const STATEMENTS_SHOWN: usize = 6;

/// Returns a clause such as `, woken by holder/3` or `, held by holder/3`. It is empty if no task ended the block or
/// holds its lock.
pub fn ending_of(block: &Segment, owner: &Thread) -> String {
    let Some(culprit) = block.culprit() else { return String::new() };
    let name = describe::ranked_thread(culprit) + &describe::of_another_cgroup(culprit, owner);
    let waker = block.cause.culprit();
    match waker.filter(|waker| waker.serial != culprit.serial) {
        _ if block.details().is_some_and(|details| details.transaction.is_some()) => {
            format!(", held by {name}, which was idle in a transaction")
        }
        Some(last) => format!(", held by {name} and passed on by {}", describe::thread(last)),
        None if waker.is_some() => format!(", woken by {name}"),
        None => format!(", held by {name}"),
    }
}

/// Returns a clause such as ` after: begin; update items set stock = ?`, or `None` if no statement is known. Of a long
/// transaction it has the first and the last statements.
pub fn statements_clause(transaction: &Transaction) -> Option<String> {
    let mut all = Vec::from_iter(transaction.statements.iter().map(|label| describe::label(label)));
    all.first()?;
    if all.len() > STATEMENTS_SHOWN + 1 {
        let left_out = STATEMENTS_SHOWN / 2..all.len() - STATEMENTS_SHOWN / 2;
        all.splice(left_out.clone(), [format!("({} more)", left_out.len())]);
    }
    Some(format!(" after: {}{}", if transaction.is_whole { "" } else { "…; " }, all.join("; ")))
}

/// Lists the parts of a memory limit's cost, as in `1.2 s of reclaim, 3.4 s of refaults`.
pub fn memory_cost(cost: &MemoryCost) -> String {
    let parts =
        [(cost.reclaim_ns, "reclaim"), (cost.refault_ns, "refaults"), (cost.read_ns, "disk reads")];
    Vec::from_iter(
        parts
            .iter()
            .filter(|(ns, _)| *ns > 0)
            .map(|(ns, what)| format!("{} of {what}", duration(*ns))),
    )
    .join(", ")
}

/// Returns a clause such as `, 40% of that for the garbage collector`, which is empty if that share is small.
pub fn collector_clause(collector_ns: u64, run_ns: u64) -> String {
    match collector_ns > run_ns / 10 {
        true => format!(
            ", {}% of that for the garbage collector",
            describe::percent(collector_ns, run_ns)
        ),
        false => String::new(),
    }
}

pub fn verb(subject: Subject) -> &'static str {
    match subject {
        Subject::Wait => "waited",
        Subject::Stall => "stalled",
        Subject::Idle => "was idle for",
        Subject::Undecided => "was blocked for",
        Subject::Span => "spent",
        Subject::Request => "took",
    }
}

/// Formats a time in the unit that suits a delay of `whole_ns`, so that the parts of one delay are easy to compare.
pub fn amount(ns: u64, whole_ns: u64) -> String {
    match whole_ns {
        ..1_000_000 => format!("{:.1} µs", ns as f64 / 1e3),
        1_000_000..10_000_000_000 => format!("{:.2} ms", ns as f64 / 1e6),
        _ => format!("{:.3} s", ns as f64 / 1e9),
    }
}

fn is_worth_a_line(ns: u64, whole_ns: u64) -> bool {
    ns >= (whole_ns / SMALL_PART_DIVISOR).max(LEAST_AMOUNT_NS)
}

/// Returns the parts that get a line in a delay of `whole_ns`, and the number and the sum of the others if that sum gets one.
pub fn listed_parts(parts: &[Part], whole_ns: u64) -> (&[Part], Option<(usize, u64)>) {
    let room = if parts.len() > PARTS_SHOWN + 1 { PARTS_SHOWN } else { parts.len() };
    let large = parts[..room].iter().take_while(|part| is_worth_a_line(part.ns, whole_ns));
    let (listed, others) = parts.split_at(large.count());
    let rest_ns = others.iter().map(|part| part.ns).sum();
    (listed, is_worth_a_line(rest_ns, whole_ns).then_some((others.len(), rest_ns)))
}

/// Says who was delayed, for how long and when. `whole_ns` chooses the unit.
pub fn heading(delay: &ExplainedDelay, whole_ns: u64) -> String {
    let ending = match (&delay.request, delay.cut) {
        (Some(request), _) => {
            let address = &request.server.address;
            let place = if address.is_empty() {
                String::new()
            } else {
                format!(" on {}", Printable(address))
            };
            &format!(
                "{place}{}{}",
                describe::request_mark(request),
                describe::label_clause(&request.label)
            )
        }
        (_, Some(Cut::End)) if delay.began_earlier => ", for the whole recording",
        (_, Some(Cut::End)) => ", until the recording ended",
        (_, Some(Cut::BrokenChain)) => ", until events went unrecorded",
        (_, Some(Cut::Present)) => ", and goes on",
        (_, None) => "",
    };
    let verb = verb(delay.subject);
    let name = describe::ranked_thread(&delay.thread) + &describe::of_its_cgroup(&delay.thread);
    let at = describe::timestamp(delay.span.start);
    let began_earlier = delay.began_earlier && delay.cut != Some(Cut::End);
    let earlier = if began_earlier { ", from before the recording began" } else { "" };
    format!("{name} {verb} {} at {at}{earlier}{ending}", amount(delay.duration_ns(), whole_ns))
}

/// Describes a part of the delay. `depth` is 1 for the delay's own parts.
pub fn part(part: &Part, delay: &ExplainedDelay, depth: usize, coverage: Coverage) -> String {
    // In a request the owner's name includes the tid, because a server's threads often share one name.
    let name = || match delay.request {
        Some(_) => describe::thread(&part.owner),
        None => Printable(part.owner.comm.bytes()).to_string(),
    };
    let waker = (depth > 1 || part.owner.serial != delay.thread.serial).then(name);
    describe_request_wait(part, delay, depth)
        .unwrap_or_else(|| describe_part(part, waker, coverage, delay.cut))
}

pub fn is_of_several_calls(part: &Part) -> bool {
    matches!(&part.request_wait, Some(RequestWait::Calls(_, group)) if group.count > 1)
}

/// Returns what else is known of a part: who used its disk, and what its holder, its waker or other requests were doing.
pub fn remarks(part: &Part) -> Vec<String> {
    let mut remarks = Vec::from_iter(part.resource.as_ref().and_then(describe::disk_users));
    let culprit = part.thread().map(|thread| describe::thread(thread));
    let transaction = part.details().and_then(|details| details.transaction.as_ref());
    if let Some((holder, transaction)) = culprit.as_ref().zip(transaction) {
        let idle = duration(transaction.idle_ns);
        let statements = statements_clause(transaction).unwrap_or_default();
        remarks.push(format!("{holder} waited {idle} for its client{statements}"));
    }
    if let Some((waker, label)) = culprit.zip(part.waker_label()) {
        remarks.push(format!("{waker} was serving: {}", describe::label(label)));
    }
    if let Some(RequestWait::Parked(parked)) = &part.request_wait {
        remarks.extend(parking::meanwhile(parked));
    }
    remarks
}

/// Returns the cycle of threads and locks, if the delay's largest cause is a deadlock.
pub fn deadlock_note(delay: &ExplainedDelay) -> Option<String> {
    findings::deadlock(&delay.parts).map(|cycle| format!("Deadlock: {}", describe::deadlock(cycle)))
}

/// Returns the notes on a delay that no one part shows, apart from the [`deadlock_note`].
pub fn notes(delay: &ExplainedDelay) -> Vec<String> {
    let marked = delay.request.as_ref().filter(|request| request.socket.is_none());
    let queued = marked.filter(|request| request.queued_ns > delay.duration_ns() / 20).map(|it| {
        format!("Note: before this it was queued for {} in its socket", duration(it.queued_ns))
    });
    let idle =
        delay.idle_cpu.as_ref().map(|it| format!("Note: {}", describe::idle_cpu_at_length(it)));
    let inversion = delay.inversion().map(|found| {
        let [holder, culprit] = [found.holder, found.culprit].map(|it| describe::ranked_thread(it));
        format!(
            "Priority inversion: it outranks both {holder}, which it needed, and {culprit}, which had that thread's CPU."
        )
    });
    [queued, note_on_window(delay), note_on_memory(delay), idle, inversion]
        .into_iter()
        .flatten()
        .collect()
}

/// Sums what a memory limit cost, if that is spread over several parts.
fn note_on_memory(delay: &ExplainedDelay) -> Option<String> {
    let (limit, cost) = findings::memory_limit(&delay.parts)
        .filter(|(_, cost)| delay.parts.iter().all(|part| part.ns < cost.total_ns()))?;
    let (amount, limit) =
        (amount(cost.total_ns(), delay.duration_ns()), describe::memory_limit(&limit));
    Some(format!("Memory: {amount} went to {limit}: {}", memory_cost(&cost)))
}

/// Says how much of the delay `latency` counts, if the delay reaches beyond the window.
fn note_on_window(delay: &ExplainedDelay) -> Option<String> {
    (delay.counted != delay.span && delay.wait_ns > 0).then(|| {
        let counted = duration(delay.wait_ns);
        format!("Note: latency counts {counted} of this, the part of the wait within --time")
    })
}

/// Describes a part of a request on a socket in which no thread is known to have worked on it. Returns `None` for any
/// other part.
fn describe_request_wait(part: &Part, delay: &ExplainedDelay, depth: usize) -> Option<String> {
    let may_be_on_no_thread = depth == 1
        && delay.request.as_ref().is_some_and(|it| it.socket.is_some() || it.activations.len() > 1);
    let thread = describe::thread(&part.owner);
    Some(match &part.request_wait {
        Some(RequestWait::Calls(_, group)) => {
            describe::calls(group) + &describe::label_clause(&group.label)
        }
        Some(RequestWait::Queue(Some(behind))) if behind.ns >= part.ns / 4 => {
            format!(
                "queued for {thread}, behind a request that had it for {}{}",
                duration(behind.held_ns),
                describe::label_clause(&behind.label)
            )
        }
        // Any thread of a pool or of a runtime might have taken the request, so the queue is not said to be this thread's.
        Some(RequestWait::Queue(_)) if part.ns >= delay.duration_ns() => {
            "queued, and no thread read it".to_owned()
        }
        Some(RequestWait::Queue(_)) => format!("queued until {thread} took it up"),
        Some(RequestWait::Parked(parked)) => parking::reason(parked),
        Some(RequestWait::Doubt) => format!(
            "unknown: {thread} was busy with either this request or something else that it had read"
        ),
        None if may_be_on_no_thread && part.is_unaccounted() => {
            "unknown: no thread was seen to work on it, as when it waits inside its program"
                .to_owned()
        }
        None => return None,
    })
}

/// Describes a part in words. `waker` is the owner's name, and is given if the part is a waker's time or belongs to a
/// thread other than the delayed one.
fn describe_part(
    part: &Part,
    waker: Option<String>,
    coverage: Coverage,
    cut: Option<Cut>,
) -> String {
    let (is_of_waker, who) = (waker.is_some(), waker.map_or(String::new(), |name| name + " "));
    let waited = if is_of_waker { "waited " } else { "" };
    let is_run = part.segment.as_ref().is_some_and(|segment| segment.state == State::Running);
    let what = match (part.wait(), part.cause) {
        (Some((cause @ Cause::Task(holder), cpu)), _) => {
            let group = holder.cgroup.as_deref().filter(|cgroup| cgroup.path != b"/");
            let group = group
                .map_or(String::new(), |cgroup| format!(" of {}", describe::cgroup(Some(cgroup))));
            format!("{waited}on CPU {cpu} behind {}{group}", describe::cause(cause))
        }
        (Some((cause @ Cause::Interrupt { .. }, cpu)), _) => {
            format!("{waited}on CPU {cpu} behind {}", describe::cause(cause))
        }
        (Some((cause @ (Cause::Idle | Cause::Wakeup), _)), _) if is_of_waker => {
            format!("waited for {}", describe::cause(cause))
        }
        (Some((Cause::Unknown, cpu)), _) => format!("{waited}on CPU {cpu} behind an unknown task"),
        (Some((cause, _)), _) => describe::cause(cause),
        (_, CauseName::Reclaim) => match part.resource.as_ref().and_then(Resource::memory_limit) {
            Some(limit) => format!("ran in direct reclaim for {}", describe::memory_limit(limit)),
            None => "ran in direct reclaim".to_owned(),
        },
        (_, CauseName::Steal) => "lost its CPU to the hypervisor".to_owned(),
        _ if is_run => "ran".to_owned() + &collector_clause(part.collector_ns, part.ns),
        (_, CauseName::Task) => return unknown(&part.owner),
        (_, CauseName::Unknown) if !part.is_block() && part.resource.is_none() => {
            return unknown(&part.owner);
        }
        _ => describe_block(part, coverage, cut),
    };
    who + &what
}

fn unknown(thread: &Thread) -> String {
    format!("unknown: the recording does not show what {} did", describe::thread(thread))
}

fn describe_block(part: &Part, coverage: Coverage, cut: Option<Cut>) -> String {
    let (resource, ending) =
        (part.resource.as_ref(), part.segment.as_ref().map(|block| ending_of(block, &part.owner)));
    let what = match (resource.map(|resource| resource.kind), part.cause) {
        (None, CauseName::Sleep) if !coverage.has_facts => "slept until an interrupt".to_owned(),
        (None, CauseName::Sleep) => "slept on a timer".to_owned(),
        (None, CauseName::Io) => "blocked for a device or the network".to_owned(),
        (Some(kind), CauseName::Sleep) if kind != ResourceKind::Timer => {
            describe::block(resource) + " until a timer"
        }
        _ => describe::block(resource),
    };
    let times = match part.several_blocks() {
        Some(tries) if part.is_retried => format!(", in {tries} tries"),
        Some(times) => format!(", {} times", HumanCount(times as u64)),
        None => String::new(),
    };
    match ending.as_deref() {
        None => what + ", briefly each time",
        Some("")
            if part.cause == CauseName::Unknown
                && !matches!(cut, Some(Cut::End | Cut::Present)) =>
        {
            what + &times + ", and no wake-up was recorded"
        }
        Some(ending) => what + &times + ending,
    }
}
