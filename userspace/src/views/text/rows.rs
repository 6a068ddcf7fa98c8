//! Puts the rows and totals of the analyses into the words that every table shares.

use std::sync::Arc;

use super::delay::memory_cost;
use super::delay::statements_clause;
use crate::analysis::Filter;
use crate::analysis::extent::Extent;
use crate::analysis::groups::Grouping;
use crate::analysis::latency::Row;
use crate::analysis::resources::{Cost, ResourceTotal};
use crate::events::ResourceKind;
use crate::recording::read::{Coverage, Omissions};
use crate::text::{Printable, count, duration};
use crate::timeline::{CauseName, Thread, describe};

/// A time under this is trivial if it is also under a hundredth of the largest in its table.
const TRIVIAL_NS: u64 = 1_000_000;

/// Returns whether a row with this time would say nothing beside one with `largest_ns`.
pub fn is_trivial(ns: u64, largest_ns: u64) -> bool {
    ns == 0 || ns < TRIVIAL_NS.min(largest_ns / 100)
}

/// Returns the first `top` rows of a table, or all if `top` is zero. Unless the user has asked for all rows or named threads,
/// it leaves out the recorder's own threads, and the trivial rows at the end. `of` gives a row's thread and its time.
pub fn worth_showing<'a, T>(
    rows: &'a [T],
    (top, grouping): (usize, Grouping),
    filter: &Filter,
    of: impl Fn(&T) -> (&Thread, u64),
) -> Vec<&'a T> {
    if top == 0 {
        return rows.iter().collect();
    }
    let is_of_tasks = !matches!(grouping, Grouping::Cgroup | Grouping::Cpu);
    let asked = rows.iter().filter(|row| !(is_of_tasks && filter.is_unasked_recorder(of(row).0)));
    let mut shown = Vec::from_iter(asked.take(top));
    if !filter.has_thread_filter() {
        let largest_ns = shown.iter().map(|row| of(row).1).max().unwrap_or(0);
        let last = shown.iter().rposition(|row| !is_trivial(of(row).1, largest_ns));
        shown.truncate(last.map_or(0, |last| last + 1));
    }
    shown
}

/// Returns the name of a group, which comes from the thread `of`, or from `cpu` when grouping by CPU.
pub fn group(grouping: Grouping, of: &Thread, cpu: u32) -> String {
    match grouping {
        Grouping::Thread => describe::thread(of),
        Grouping::Process => describe::process(of),
        Grouping::Comm if of.is_several && of.comm.bytes().is_empty() => "several tasks".to_owned(),
        Grouping::Comm => Printable(of.comm.bytes()).to_string(),
        Grouping::Cgroup if of.is_several && of.cgroup.is_none() => "several cgroups".to_owned(),
        Grouping::Cgroup => describe::cgroup(of.cgroup.as_deref()),
        Grouping::Cpu => cpu.to_string(),
    }
}

/// Returns the name of a group in a form that can stand in a sentence. A thread or a process is followed by its pod,
/// container or unit.
pub fn group_in_full(grouping: Grouping, of: &Thread, cpu: u32) -> String {
    match (grouping, group(grouping, of, cpu)) {
        (Grouping::Thread | Grouping::Process, name) => name + &describe::of_its_cgroup(of),
        (Grouping::Cgroup, name) if name == "/" => describe::ROOT_CGROUP.to_owned(),
        (_, name) => name,
    }
}

/// Returns the line above a table, which gives the recording's length, its number of CPUs and what it lost.
pub fn recording(extent: &Extent, coverage: Coverage, omissions: &Omissions) -> String {
    let missing =
        omissions.clause().map_or("nothing lost".to_owned(), |why| format!("incomplete: {why}"));
    let cpus = if coverage.has_cpus { count(extent.cpus(), "CPU") + ", " } else { String::new() };
    format!("{}, {cpus}{missing}", duration(extent.duration_ns()))
}

/// Returns a line that names the resource's longest waiter and the tasks that ended its blocks. Further lines have the
/// users of its disk, its holder's transaction, its deadlock or the parts of a memory limit's cost.
pub fn holders(total: &ResourceTotal) -> Vec<String> {
    let counted_ns =
        |cost: &Cost| if total.cost.stalled_ns > 0 { cost.stalled_ns } else { cost.idle_ns };
    let percent =
        |cost: &Cost| (counted_ns(cost) as f64 * 100.0 / counted_ns(&total.cost) as f64).floor();
    let holder = |(holder, cost): &(Arc<Thread>, _)| match percent(cost) {
        ..5.0 => None,
        100.0 => Some(describe::thread(holder)),
        share => Some(format!("{} ({share}%)", describe::thread(holder))),
    };
    let details = total.resource.as_ref().and_then(|resource| resource.details.as_ref());
    let mut line = format!("{} waited longest", describe::thread(&total.waiter));
    let holders: Vec<_> = total.holders.iter().filter_map(holder).collect();
    if !holders.is_empty() {
        let kind = total.resource.as_ref().map(|resource| resource.kind);
        let is_of_program = details
            .is_some_and(|details| details.known_wait.is_some() || details.transaction.is_some());
        let is_lock = is_of_program
            || (!total.is_for_event
                && matches!(
                    kind,
                    Some(ResourceKind::Futex | ResourceKind::FileLock | ResourceKind::KernelLock)
                ));
        line += &format!("; {} by {}", if is_lock { "held" } else { "woken" }, holders.join(", "));
    }
    let notes = details.into_iter().flat_map(|details| {
        let transaction = details.transaction.as_ref().map(|transaction| {
            format!(
                "the holder was then idle in a transaction{}",
                statements_clause(transaction).unwrap_or_default()
            )
        });
        let deadlock = (!details.deadlock.is_empty())
            .then(|| format!("deadlock: {}", describe::deadlock(&details.deadlock)));
        [transaction, deadlock, details.memory_limit.as_ref().map(|_| memory_cost(&total.memory))]
    });
    [line]
        .into_iter()
        .chain(total.resource.as_ref().and_then(describe::disk_users))
        .chain(notes.flatten())
        .collect()
}

/// Describes the row's costliest resource, with its share of the stalls and its main holder. The text is empty if the
/// row never stalled.
pub fn main_stall(row: &Row) -> String {
    let Some(main) = row.main_stall.as_ref().filter(|main| main.cost.stalled_ns > 0) else {
        return String::new();
    };
    let share =
        describe::percent(main.cost.stalled_ns, row.stalled_ns.saturating_add(row.reclaim_ns));
    let holder =
        main.holders.first().filter(|(_, cost)| cost.stalled_ns >= main.cost.stalled_ns / 2);
    let holder = holder
        .map_or(String::new(), |(holder, _)| format!(", behind {}", describe::thread(holder)));
    format!("{share}% {}{holder}", describe::short_resource(main.resource.as_ref()))
}

/// Describes the main cause of the row's waiting, with its share. The text is empty if the row never waited.
pub fn main_cause(row: &Row, grouping: Grouping) -> String {
    let Some(main) = row.main_cause() else { return String::new() };
    let Some((largest, ns)) = main.leading() else { return String::new() };
    let others = if ns == largest.ns { "" } else { " and others" };
    let mut text = format!(
        "{}% {}{others}",
        describe::percent(ns, row.wait_ns),
        describe::cause(&largest.last.cause)
    );
    let is_thread = grouping == Grouping::Thread;
    let cpu = largest.last.cpu.filter(|_| largest.is_on_one_cpu && ns == largest.ns);
    match (&row.idle_cpu, cpu) {
        (Some(idle), _) if is_thread && main.name != CauseName::Throttled => {
            text += &format!("; {}", describe::idle_cpu(idle))
        }
        (_, Some(cpu)) if is_thread && main.name == CauseName::Task => {
            text += &format!(" on CPU {cpu}")
        }
        _ => {}
    }
    text
}
