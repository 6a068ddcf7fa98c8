//! Says what the actor at the end of a chain did, as in `ran for 150 ms in render (shop.py:14)`.

use console::truncate_str;
use indicatif::HumanCount;

use super::names::{LABEL_COLUMNS, label, label_in_brackets, place, place_of_run, was};
use crate::analysis::blame::precedence::comparison;
use crate::analysis::findings::{Chain, Root, Segments};
use crate::events::{ResourceKind, TaskWaitKind};
use crate::text::count;
use crate::timeline::{CallGroup, Cause, DiskUser, Doing, Server, State, Thread, describe};
use crate::views::text::delay::{collector_clause, ending_of, memory_cost, statements_clause};
use crate::views::text::parking;

/// Says what the chain's actor did for the time `how_long`. `actors` is the number of the sentence's subject, and
/// `is_single` says whether the time is that of the chain's own example.
pub fn root(chain: &Chain, how_long: &str, actors: u64, is_single: bool) -> String {
    let was = was(actors);
    match &chain.root {
        Root::Segments(of) if of.example.state == State::Blocked => {
            block(of, &chain.actor.thread, was, how_long)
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

fn block(of: &Segments, thread: &Thread, was: &str, how_long: &str) -> String {
    let (segment, place) = (&of.example, &*place(&of.function));
    let times =
        of.blocks.map_or(String::new(), |blocks| format!(" {} times", HumanCount(blocks as u64)));
    if segment.is_sleep() {
        return format!("slept{times} for {how_long}{place}");
    }
    let resource = segment.resource.as_ref();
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
        users.iter().partition(|user| Some(user.pid) == thread.pid);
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
        _ => ending_of(segment, thread),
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
