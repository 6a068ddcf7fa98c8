//! Puts a finding into one sentence: who did what, whom that held up, and what it cost.

use console::truncate_str;
use indicatif::HumanCount;

use super::delay::{collector_clause, ending_of, memory_cost, statements_clause};
use super::parking;
use crate::analysis::blame::precedence::comparison;
use crate::analysis::explain::StackFrame;
use crate::analysis::findings::{Actor, Chain, Effect, Finding, Link, Root, Segments, Victims};
use crate::analysis::overruns::Overruns;
use crate::events::{ResourceKind, TaskWaitKind};
use crate::text::{Printable, count, duration};
use crate::timeline::{
    CallGroup, Cause, DiskUser, Doing, Segment, Server, State, Thread, describe,
};

/// A sentence has room for this much of a label, and for twice as much of a transaction's statements.
const LABEL_COLUMNS: usize = 60;

/// Returns the finding as a sentence without a full stop.
pub fn summary(finding: &Finding) -> String {
    match &finding.effect {
        None => losses(finding),
        Some(Effect::Overruns(overruns @ Overruns { period_ns, periods, missed, .. })) => {
            let link = match overruns.count {
                ..=1 => ":".to_owned(),
                many => format!(" in {}, as when", count(many, "overrun")),
            };
            format!(
                "{} missed {} of its {} of {}{link} {}",
                thread(&overruns.thread),
                HumanCount(*missed),
                count(*periods, "period"),
                duration(*period_ns),
                example(finding)
            )
        }
        Some(Effect::Serial(step, length_ns)) => {
            let spare = step.spare_cpus().round().max(1.0);
            // On a busy machine, other programs take the CPUs that the command leaves.
            let state = if step.idle_cpus().round() >= spare { "idle" } else { "unused" };
            let times = match step.executions {
                ..=1 => String::new(),
                many => format!(", {} times in a row", HumanCount(many)),
            };
            let is_most = step.example.span.end - step.example.span.start > step.serial_ns / 2;
            let link = if is_most && step.executions <= 1 { ":" } else { ", as when" };
            format!(
                "{} held the command up for {} of its {}{times}, and left {spare} of its {} {state}{link} {}",
                Printable(step.program.bytes()),
                duration(step.serial_ns),
                duration(*length_ns),
                count(step.cpus.into(), "CPU"),
                example(finding)
            )
        }
    }
}

/// Says what held up the one thread that an effect's example is of, calling that thread `it`.
fn example(Finding { cause, .. }: &Finding) -> String {
    let did = root(cause, &duration(cause.ns), false);
    match cause.links.first() {
        None => format!("it {did}"),
        Some(link) => {
            let wait = link.resource().map_or("waiting".to_owned(), |of| describe::block(Some(of)));
            format!(
                "it was {wait} while {} {did}",
                actor(&cause.actor).replacen("A request", "a request", 1)
            )
        }
    }
}

/// Says who did what, whom that held up, and what they lost.
fn losses(finding: &Finding) -> String {
    let cause = &finding.cause;
    let bound = if finding.victims().any(|of| of.is_lower_bound) { " or more" } else { "" };
    let (lost, its_time) = (duration(finding.lost_ns()) + bound, duration(cause.ns));
    let is_single = finding.victims().map(|victims| victims.times).sum::<u64>() == 1;
    let what =
        |how_long: &str| format!("{} {}", actor(&cause.actor), root(cause, how_long, is_single));
    let all = |victims: &Victims| {
        let noun = if victims.are_requests() { "request" } else { "thread" };
        match finding.victims().map(|victims| victims.count).sum() {
            1 if !victims.are_requests() => describe::thread(&victims.example.thread),
            many => count(many, noun),
        }
    };
    let cycle =
        cause.root.segment().and_then(Segment::details).map(|details| &details.deadlock[..]);
    match (&finding.own, &finding.others) {
        (Some(own), None) if let Some(cycle @ [_, ..]) = cycle => {
            format!(
                "A deadlock held {} for {its_time}{bound}: {}",
                all(own),
                describe::deadlock(cycle)
            )
        }
        (own, Some((victims, links))) => {
            let start = what(&its_time) + &held_up(victims, links, cause);
            match (own, victims.count) {
                _ if is_single => format!("{start} for {lost}"),
                (None, 1) => format!("{start} for {lost} in all"),
                (None, _) => format!("{start}; they lost {lost} in all"),
                (Some(_), _) => format!("{start}; in all, {} lost {lost}", all(victims)),
            }
        }
        (Some(own), None) if is_single && cause.ns < own.lost_ns / 10 * 9 => {
            what(&format!("{its_time} of its {lost}"))
        }
        (Some(_), None) if is_single => what(&(its_time + bound)),
        // Many short delays of threads say more as a sum than by one example.
        (Some(own), None) if !own.are_requests() && own.times > own.count => {
            let others = (own.count > 1).then(|| format!(" of {}", all(own))).unwrap_or_default();
            match cause.root {
                Root::Calls { are_repeated: true, .. } => what(&lost),
                _ => format!("{}, over {}{others}", what(&lost), count(own.times, "delay")),
            }
        }
        (Some(own), None) => format!("{}; in all, {} lost {lost}", what(&its_time), all(own)),
        (None, None) => what(&its_time),
    }
}

/// Returns a label as it is if it has up to two words, as in `GET /cart`, and otherwise in quotes.
fn label(text: &[u8]) -> String {
    let text = truncate_str(&describe::label(text), LABEL_COLUMNS, "…").into_owned();
    if text.split(' ').count() > 2 { format!("\"{text}\"") } else { text }
}

fn label_in_brackets(text: &[u8]) -> String {
    if text.is_empty() { String::new() } else { format!(" ({})", label(text)) }
}

fn thread(thread: &Thread) -> String {
    describe::ranked_thread(thread) + &describe::of_its_cgroup(thread)
}

fn server(server: &Server, thread: &Thread) -> String {
    describe::server_by_port(server) + &describe::of_its_cgroup(thread)
}

fn actor(actor: &Actor) -> String {
    let many = count(actor.requests, "request");
    match (&actor.server, actor.label.is_empty(), actor.requests > 1) {
        (None, ..) => thread(&actor.thread),
        (Some(_), true, false) => format!("A request on {}", thread(&actor.thread)),
        (Some(_), true, true) => format!("{many} on {}", thread(&actor.thread)),
        (Some(to), false, false) => {
            format!("{} to {}", label(&actor.label), server(to, &actor.thread))
        }
        (Some(to), false, true) => {
            format!("{many}{} to {}", label_in_brackets(&actor.label), server(to, &actor.thread))
        }
    }
}

fn place(function: &Option<StackFrame>) -> String {
    let name = |frame: &StackFrame| Printable(frame.text().as_bytes()).to_string();
    let short = |frame| truncate_str(&name(frame), 2 * LABEL_COLUMNS, "…").into_owned();
    function.as_ref().map_or(String::new(), |frame| format!(" in {}", short(frame)))
}

/// Names the function of a run, after the library's function that it had called, as in ` in deflate < save (app.py:4)`.
fn place_of_run(Segments { function, callee, .. }: &Segments) -> String {
    let callee =
        callee.as_ref().map(|callee| format!(" in {} <", Printable(callee.frame.name.as_bytes())));
    place(function).replacen(" in", callee.as_deref().unwrap_or(" in"), 1)
}

fn was(number: u64) -> &'static str {
    if number > 1 { "were" } else { "was" }
}

/// Says what the chain's actor did for the time `how_long`.
fn root(chain: &Chain, how_long: &str, is_single: bool) -> String {
    let was = was(chain.actor.requests);
    match &chain.root {
        Root::Segments(of) if of.example.state == State::Blocked => {
            block(of, &chain.actor, how_long)
        }
        Root::Segments(of) => match &of.example.cause {
            Cause::Running => {
                let collector = collector_clause(of.collector_ns, chain.ns);
                format!("ran for {how_long}{}{collector}", place_of_run(of))
            }
            Cause::Reclaim => format!("spent {how_long} in direct reclaim"),
            Cause::Steal => format!("lost {how_long} to the hypervisor"),
            Cause::Throttled { limit, cgroup, quota } => {
                let limit = describe::limit(*limit, cgroup.as_deref(), *quota);
                format!("{was} throttled for {how_long} by {limit}")
            }
            _ => wait(of, &chain.actor.thread, how_long),
        },
        Root::Memory(limit, cost) => {
            let parts = if is_single { format!(" ({})", memory_cost(cost)) } else { String::new() };
            format!("{was} held up for {how_long} by {}{parts}", describe::memory_limit(limit))
        }
        Root::IdleInTransaction(transaction) => {
            let short =
                |all: String| format!(" ({})", truncate_str(all.trim(), 2 * LABEL_COLUMNS, "…"));
            let statements = statements_clause(transaction).map(short).unwrap_or_default();
            format!("was idle in a transaction for {how_long}{statements}")
        }
        Root::Calls { group, callee, are_repeated, function } => {
            calls(group, callee.as_ref(), *are_repeated, how_long, &place(function))
        }
        Root::Task(Doing::Parked(TaskWaitKind::Sleep, _), function) => {
            format!("slept for {how_long}{}", place(function))
        }
        Root::Task(doing, function) => {
            format!("{was} {} for {how_long}{}", parking::state(doing), place(function))
        }
        Root::Unknown if !chain.links.is_empty() && chain.actor.server.is_none() => {
            format!("did many small things for {how_long}")
        }
        Root::Unknown if chain.actor.server.is_some() => format!(
            "spent {how_long} where no thread was seen to work on it, as in a wait inside its program"
        ),
        Root::Unknown => {
            format!("was held up for {how_long} by something that the recording does not show")
        }
    }
}

fn wait(of: &Segments, victim: &Thread, how_long: &str) -> String {
    let (segment, place) = (&of.example, place_of_run(of));
    let others = if of.has_other_culprits { " and others" } else { "" };
    let affinity = victim.facts.as_ref().and_then(|facts| facts.affinity.as_ref());
    let cpu = match segment.cpu {
        Some(cpu) if affinity.is_some_and(|allowed| allowed.0.len() == 1) => {
            format!("CPU {cpu}, to which it is pinned,")
        }
        Some(cpu) => format!("CPU {cpu}"),
        None => "a CPU".to_owned(),
    };
    match &segment.cause {
        Cause::Task(holder) if holder.comm.is_perfweave() => {
            format!("waited {how_long} for {cpu} behind perfweave itself{others}")
        }
        Cause::Task(holder) => {
            let name =
                describe::ranked_thread(holder) + &describe::of_another_cgroup(holder, victim);
            let weights = comparison(holder, victim).filter(|words| words.starts_with("weight"));
            let running = (!place.is_empty()).then(|| format!("running{place}"));
            let notes = Vec::from_iter(weights.into_iter().chain(running)).join(", ");
            let notes = if notes.is_empty() { notes } else { format!(" ({notes})") };
            format!("waited {how_long} for {cpu} behind {name}{notes}{others}")
        }
        cause @ Cause::Interrupt { .. } => {
            format!("waited {how_long} for {cpu} behind {}{others}", describe::cause(cause))
        }
        cause @ (Cause::Idle | Cause::Wakeup) => {
            format!("waited {how_long} for {}", describe::cause(cause))
        }
        _ => format!("waited {how_long} for {cpu} behind a task that the recording does not show"),
    }
}

fn block(of: &Segments, actor: &Actor, how_long: &str) -> String {
    let (segment, place) = (&of.example, &*place(&of.function));
    let times =
        of.blocks.map_or(String::new(), |blocks| format!(" {} times", HumanCount(blocks as u64)));
    if segment.is_sleep() {
        return format!("slept{times} for {how_long}{place}");
    }
    let (resource, was) = (segment.resource.as_ref(), was(actor.requests));
    if let Some(details) = segment.details().filter(|details| !details.deadlock.is_empty()) {
        return format!(
            "{was} in a deadlock for {how_long}: {}",
            describe::deadlock(&details.deadlock)
        );
    }
    let is_on_disk =
        matches!(resource.map(|of| of.kind), Some(ResourceKind::Disk | ResourceKind::PageFault));
    let users = segment.details().map_or(&[][..], |details| &details.disk_users);
    let (own, others): (Vec<_>, Vec<_>) =
        users.iter().partition(|user| Some(user.pid) == actor.thread.pid);
    let bytes = |users: &[&DiskUser]| users.first().map(|user| user.bytes);
    let has_rival = bytes(&others) > bytes(&own).map(|own| own / 2);
    let why = match resource {
        Some(disk) if has_rival => {
            describe::disk_users(disk).map_or(String::new(), |users| format!(", while {users}"))
        }
        _ if is_on_disk => String::new(),
        Some(lock) if lock.known_wait().is_some() && segment.culprit().is_none() => {
            ", and the recording does not show who held it".to_owned()
        }
        _ => ending_of(segment, &actor.thread),
    };
    // The functions of a known lock only repeat its name.
    let place = if resource.is_some_and(|of| of.known_wait().is_some()) { "" } else { place };
    format!("{was} {}{times} for {how_long}{place}{why}", describe::block(resource))
}

fn calls(
    group: &CallGroup,
    callee: Option<&Server>,
    are_repeated: bool,
    how_long: &str,
    place: &str,
) -> String {
    let peer = callee.map_or_else(|| describe::peer(&group.peer), describe::server_by_port);
    let (many, which) = (count(group.count, "call"), label_in_brackets(&group.label));
    match group.count {
        _ if are_repeated && group.label.is_empty() => {
            format!("made {many} to {peer}{place}, which took {how_long}")
        }
        _ if are_repeated => {
            format!(
                "made {many} to {peer}{place}, all {}, which took {how_long}",
                label(&group.label)
            )
        }
        0 => format!("waited {how_long}{place} to connect to {peer}"),
        1 => format!("waited {how_long}{place} for a call to {peer}{which}"),
        _ => format!("waited {how_long}{place} for {many} to {peer}{which}"),
    }
}

/// Says who else was held up and how, as in `, and 6 other requests queued behind it`.
fn held_up(victims: &Victims, links: &[Link], cause: &Chain) -> String {
    let (example, was) = (&victims.example, was(victims.count));
    let who = match &example.server {
        Some(to) => {
            let is_same = cause.actor.server.as_ref() == Some(to);
            let which =
                if victims.share_label { label_in_brackets(&example.label) } else { String::new() };
            match is_same {
                true => count(victims.count, "other request") + &which,
                false => format!(
                    "{}{which} to {}",
                    count(victims.count, "request"),
                    server(to, &example.thread)
                ),
            }
        }
        None if victims.count == 1 => thread(&example.thread),
        None => format!("{} such as {}", count(victims.count, "thread"), thread(&example.thread)),
    };
    let it = if cause.actor.requests > 1 { "them" } else { "it" };
    let mut waits = links.iter().filter(|link| !matches!(link, Link::Call));
    let block = links.iter().rfind(|link| matches!(link, Link::Block(..) | Link::Parked(..)));
    match (waits.next(), block) {
        // The futex or the poll on which a database builds its lock would say nothing.
        (Some(Link::Block(resource, _)), _)
            if matches!(cause.root, Root::IdleInTransaction(_))
                && resource.as_ref().is_none_or(|of| of.known_wait().is_none()) =>
        {
            format!(", and {who} waited for its lock")
        }
        (_, Some(Link::Parked(doing, function))) => {
            format!(", while {who} {was} {}{}", parking::state(doing), place(function))
        }
        (Some(Link::Queue), Some(Link::Block(resource, _))) => {
            let block = describe::block(resource.as_ref());
            format!(", and held up {who}, which queued behind a thread that was {block}")
        }
        (_, Some(Link::Block(resource, function))) => {
            let is_known = resource.as_ref().is_some_and(|of| of.known_wait().is_some());
            let place = if is_known { String::new() } else { place(function) };
            format!(
                ", and held up {who}, which {was} {}{place}",
                describe::block(resource.as_ref())
            )
        }
        (Some(_), _) => format!(", and {who} queued behind {it}"),
        (None, _) => format!(", and {who} waited for {it} to reply"),
    }
}
