//! Puts one delay or request, with its parts, into lines of text.

use console::measure_text_width;
use indicatif::HumanCount;

use super::parking;
use crate::analysis::explain::frames::{Owner, owners};
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait, StackFrame, Subject};
use crate::analysis::findings::Finding;
use crate::analysis::memory_cost::MemoryCost;
use crate::events::ResourceKind;
use crate::programs::symbols::TRUNCATED;
use crate::recording::read::Coverage;
use crate::text::{Printable, count, duration};
use crate::timeline::{
    Cause, CauseName, Cut, Resource, Segment, State, Thread, Transaction, describe,
};
use crate::views::shown_frames;

/// How many parts are listed at each level before the rest are summed. JSON lists them all.
const PARTS_SHOWN: usize = 6;
/// A request or a waker has many small parts. Those shorter than the whole delay divided by this number are only
/// summed.
const SMALL_PART_DIVISOR: u64 = 200;
const STATEMENTS_SHOWN: usize = 6;

#[derive(Clone, Copy, Default)]
pub struct Style {
    /// How many frames of a stack to show.
    pub depth: Option<usize>,
    /// The width at which a stack continues on another line.
    pub columns: Option<usize>,
}

struct Printer {
    lines: Vec<String>,
    /// The length of the whole delay, which sets the unit for all of its parts.
    whole_ns: u64,
    is_request: bool,
    coverage: Coverage,
    style: Style,
}

/// Returns a heading for the delay, and then the lines of its parts, indented by their depth.
pub fn lines(delay: &ExplainedDelay, coverage: Coverage, style: Style) -> Vec<String> {
    let (whole_ns, is_request) = (delay.duration_ns(), delay.request.is_some());
    let mut printer = Printer { lines: Vec::new(), whole_ns, is_request, coverage, style };
    printer.delay(delay);
    printer.lines
}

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

impl Printer {
    fn amount(&self, ns: u64) -> String {
        match self.whole_ns {
            ..1_000_000 => format!("{:.1} µs", ns as f64 / 1e3),
            1_000_000..10_000_000_000 => format!("{:.2} ms", ns as f64 / 1e6),
            _ => format!("{:.3} s", ns as f64 / 1e9),
        }
    }

    /// Returns the name for the owner of a part. In a request the name includes the tid, because a server's threads
    /// often share one name.
    fn name_of(&self, thread: &Thread) -> String {
        if self.is_request {
            describe::thread(thread)
        } else {
            Printable(thread.comm.bytes()).to_string()
        }
    }

    fn heading(&self, delay: &ExplainedDelay) -> String {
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
            (_, Some(Cut::End)) => ", until the recording ended",
            (_, Some(Cut::BrokenChain)) => ", until events went unrecorded",
            (_, Some(Cut::Present)) => ", and goes on",
            (_, None) => "",
        };
        let verb = verb(delay.subject);
        let name = describe::ranked_thread(&delay.thread) + &describe::of_its_cgroup(&delay.thread);
        let at = describe::timestamp(delay.span.start);
        let earlier = if delay.began_earlier { ", from before the recording began" } else { "" };
        format!("{name} {verb} {} at {at}{earlier}{ending}", self.amount(delay.duration_ns()))
    }

    fn delay(&mut self, delay: &ExplainedDelay) {
        self.lines.push(self.heading(delay));
        self.parts(delay, &delay.parts, 1, 1);
        if let Some(request) = delay.request.as_ref().filter(|request| request.socket.is_none())
            && request.queued_ns > self.whole_ns / 20
        {
            self.lines.push(format!(
                "  Note: before this it was queued for {} in its socket",
                duration(request.queued_ns)
            ));
        }
        self.note_what_latency_counts(delay);
        self.note_joint_cause(delay);
        if let Some(idle) = &delay.idle_cpu {
            self.lines.push(format!("  Note: {}", describe::idle_cpu_at_length(idle)));
        }
        if let Some(found) = delay.inversion() {
            let (holder, culprit) =
                (describe::ranked_thread(found.holder), describe::ranked_thread(found.culprit));
            self.lines
                .push(format!("  Priority inversion: it outranks both {holder}, which it needed,"));
            self.lines.push(format!("  and {culprit}, which had that thread's CPU."));
        }
    }

    /// Adds a line for a cause that no one part shows whole: a deadlock, or a memory limit that has several parts.
    fn note_joint_cause(&mut self, delay: &ExplainedDelay) {
        let Some(cause) = Finding::of_delay(delay).cause else { return };
        if let Some(details) =
            cause.example.details().filter(|details| !details.deadlock.is_empty())
        {
            self.lines.push(format!("  Deadlock: {}", describe::deadlock(&details.deadlock)));
        }
        if let Some((limit, cost)) =
            cause.memory.filter(|_| delay.parts.iter().all(|part| part.ns < cause.ns))
        {
            let (amount, limit) = (self.amount(cause.ns), describe::memory_limit(&limit));
            self.lines.push(format!("  Memory: {amount} went to {limit}: {}", memory_cost(&cost)));
        }
    }

    /// Adds a note of how much of the delay `latency` counts. The note appears if the delay reaches beyond the window,
    /// or if the parts that read as waiting add up to clearly more than that count.
    fn note_what_latency_counts(&mut self, delay: &ExplainedDelay) {
        let is_wait = |part: &&Part| part.wait().is_some() && part.cause != CauseName::Wakeup;
        let shown_ns: u64 = delay.parts.iter().filter(is_wait).map(|part| part.ns).sum();
        let why = match delay.counted != delay.span {
            true => "the part of the wait within --time",
            false if shown_ns > delay.wait_ns + self.whole_ns / 20 => "the part on a run queue",
            false => return,
        };
        self.lines
            .push(format!("  Note: latency counts {} of this, {why}", self.amount(delay.wait_ns)));
    }

    /// Returns the part's stack. A parked task's begins at the function that the application called, since the runtime's own
    /// frames inside that are always the same.
    fn telling_frames<'a>(&self, part: &'a Part) -> &'a [StackFrame] {
        let is_cut = part.cause == CauseName::Parked && self.style.depth.is_none();
        let own =
            is_cut.then(|| owners(&part.stack).iter().position(|&it| it == Owner::Application));
        &part.stack[own.flatten().map_or(0, |own| own.saturating_sub(1))..]
    }

    fn stack(&mut self, indent: &str, label: &str, stack: &[StackFrame]) {
        let (frames, has_more) = shown_frames::choose(stack, self.style.depth);
        let mut names: Vec<_> =
            frames.iter().map(|frame| Printable(frame.text().as_bytes()).to_string()).collect();
        if has_more {
            let is_marked = names.last().is_some_and(|last| last == TRUNCATED);
            names.insert(names.len() - usize::from(is_marked), "…".to_owned());
        }
        let mut line = format!("{indent}{label} {}", names[0]);
        for name in &names[1..] {
            let columns = measure_text_width(&line) + " < ".len() + measure_text_width(name);
            if self.style.columns.is_some_and(|limit| columns > limit) {
                self.lines.push(std::mem::replace(&mut line, indent.to_owned()));
            }
            line += &format!(" < {name}");
        }
        self.lines.push(line);
    }

    /// Adds the lines of some of the delay's parts. `depth` is 1 for its own parts, and `level` is their indentation.
    fn parts(&mut self, delay: &ExplainedDelay, parts: &[Part], depth: usize, level: usize) {
        let (indent, width) = ("  ".repeat(level), self.amount(self.whole_ns).chars().count());
        let listed = if parts.len() > PARTS_SHOWN + 1 { PARTS_SHOWN } else { parts.len() };
        let least_ns =
            if self.is_request || depth > 1 { self.whole_ns / SMALL_PART_DIVISOR } else { 0 };
        let is_large = |part: &&Part| part.ns >= least_ns;
        let (shown, others) = parts.split_at(parts[..listed].iter().take_while(is_large).count());
        for part in shown {
            self.lines.push(format!(
                "{indent}{:>width$}  {}",
                self.amount(part.ns),
                describe_request_wait(part, delay, depth).unwrap_or_else(|| describe_part(
                    part,
                    (depth > 1 || part.owner.serial != delay.thread.serial)
                        .then(|| self.name_of(&part.owner)),
                    self.coverage,
                    delay.cut,
                ))
            ));
            let users = part.resource.as_ref().and_then(describe::disk_users);
            self.lines.extend(users.map(|users| format!("{indent}{:width$}    {users}", "")));
            for (label, stack) in
                [("in", self.telling_frames(part)), ("woken from", &part.waker_stack[..])]
            {
                // A small part's stack would only distract.
                if !stack.is_empty() && part.ns >= self.whole_ns / 20 {
                    self.stack(&format!("{indent}{:width$}    ", ""), label, stack);
                }
            }
            if let Some((holder, transaction)) =
                part.thread().zip(part.details().and_then(|of| of.transaction.as_ref()))
            {
                let (holder, idle) = (describe::thread(holder), duration(transaction.idle_ns));
                let statements = statements_clause(transaction).unwrap_or_default();
                self.lines.push(format!(
                    "{indent}{:width$}    {holder} waited {idle} for its client{statements}",
                    ""
                ));
            }
            if let Some((waker, label)) = part.thread().zip(part.waker_label.as_ref()) {
                let (waker, label) = (describe::thread(waker), describe::label(label));
                self.lines.push(format!("{indent}{:width$}    {waker} was serving: {label}", ""));
            }
            if let Some(RequestWait::Parked(parked)) = &part.request_wait {
                self.lines.extend(
                    parking::meanwhile(parked)
                        .map(|line| format!("{indent}{:width$}    {line}", "")),
                );
            }
            if let Some(RequestWait::Calls(index, group)) = &part.request_wait
                && let Some(callee) = delay.callee(*index)
            {
                let which = if group.count > 1 { "the longest: " } else { "" };
                self.lines.push(format!(
                    "{indent}{:width$}    {which}{}",
                    "",
                    self.heading(callee)
                ));
                if callee.duration_ns() >= self.whole_ns / 20 {
                    self.parts(callee, &callee.parts, 1, level + 1);
                }
            }
            self.parts(delay, &part.parts, depth + 1, level + 1);
        }
        if !others.is_empty() && (level == 1 || !shown.is_empty()) {
            let amount = self.amount(others.iter().map(|part| part.ns).sum());
            self.lines.push(format!(
                "{indent}{amount:>width$}  {}",
                count(others.len() as u64, "smaller part")
            ));
        }
    }
}

/// Describes a part of a request on a socket in which no thread is known to have worked on it. Returns `None` for any
/// other part.
fn describe_request_wait(part: &Part, delay: &ExplainedDelay, depth: usize) -> Option<String> {
    let is_on_socket =
        depth == 1 && delay.request.as_ref().is_some_and(|request| request.socket.is_some());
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
        Some(RequestWait::Queue(_)) => format!("queued for {thread}"),
        Some(RequestWait::Parked(parked)) => parking::reason(parked),
        Some(RequestWait::Doubt) => format!(
            "unknown: {thread} was busy with either this request or something else that it had read"
        ),
        None if is_on_socket && part.is_unaccounted() => {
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
        (Some((cause, _)), _) => describe::cause(cause),
        (_, CauseName::Reclaim) => match part.resource.as_ref().and_then(Resource::memory_limit) {
            Some(limit) => format!("ran in direct reclaim for {}", describe::memory_limit(limit)),
            None => "ran in direct reclaim".to_owned(),
        },
        (_, CauseName::Steal) => "lost its CPU to the hypervisor".to_owned(),
        _ if is_run => "ran".to_owned() + &collector_clause(part.collector_ns, part.ns),
        (_, CauseName::Task) => return "unknown".to_owned(),
        (_, CauseName::Unknown) if !part.is_block() && part.resource.is_none() => {
            return "unknown".to_owned();
        }
        _ => describe_block(part, coverage, cut),
    };
    who + &what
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
