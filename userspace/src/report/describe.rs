//! Threads, cgroups and causes in words, as every report prints them.

use super::container_ids::Container;
use super::latency::{Grouping, MainCause, Row};
use crate::event::perfweave_events::{CgroupFacts, Quota};
use crate::event::{FIRST_FAIR_PRIO, Limit, NORMAL_PRIO};
use crate::sched::{Affinity, Cause, CauseName, IdleCpu, Thread};
use crate::text::{Printable, duration};

pub fn thread(thread: &Thread) -> String {
    format!("{}/{}", Printable(thread.comm.bytes()), thread.tid)
}

/// As users set it: 1 to 99 for real time, and otherwise the nice value.
pub fn priority(thread: &Thread) -> i16 {
    match thread.prio {
        ..0 => 0,
        0..FIRST_FAIR_PRIO => 99 - thread.prio,
        _ => thread.prio.saturating_sub(NORMAL_PRIO),
    }
}

/// With its policy and priority, unless they are the usual ones.
pub fn ranked_thread(of: &Thread) -> String {
    let policy = of.facts.as_ref().map(|facts| facts.policy_name());
    let rank = match (of.prio, policy) {
        (..0, _) => "DEADLINE".to_owned(),
        (0..FIRST_FAIR_PRIO, Some(policy @ ("FIFO" | "RR"))) => {
            format!("{policy} {}", priority(of))
        }
        // Boosted, or from a file without policies.
        (0..FIRST_FAIR_PRIO, _) => format!("real-time {}", priority(of)),
        (_, Some(policy @ ("BATCH" | "IDLE"))) => policy.to_owned(),
        (NORMAL_PRIO, _) => return thread(of),
        _ => format!("nice {}", priority(of)),
    };
    format!("{} ({rank})", thread(of))
}

pub fn cgroup(cgroup: Option<&CgroupFacts>) -> String {
    let Some(CgroupFacts { path, .. }) = cgroup else { return "an unknown cgroup".to_owned() };
    // Shortened as docker and crictl show them.
    match Container::of(path) {
        Container { id: Some(id), pod: Some(pod) } => format!("container {id:.12} of pod {pod:.8}"),
        Container { id: Some(id), pod: None } => format!("container {id:.12}"),
        Container { id: None, pod: Some(pod) } => format!("pod {pod}"),
        Container { id: None, pod: None } => Printable(path).to_string(),
    }
}

fn quota(Quota { quota_ns, period_ns }: Quota) -> String {
    format!("{} ms per {} ms", quota_ns as f64 / 1e6, period_ns as f64 / 1e6)
}

fn throttled(limit: Limit, group: Option<&CgroupFacts>, allowed: Option<Quota>) -> String {
    let own_group = group.filter(|group| group.path != b"/");
    let (name, verb) = match limit {
        Limit::Cgroup if allowed.is_none() => return format!("throttled in {}", cgroup(group)),
        Limit::Cgroup => (cgroup(group), "has"),
        Limit::Deadline => ("its deadline budget".to_owned(), "is"),
        Limit::RealTime if own_group.is_none() => ("the real-time limit".to_owned(), "is"),
        Limit::RealTime => (format!("the real-time limit of {}", cgroup(group)), "is"),
        Limit::FairServer => ("the fair server".to_owned(), "leaves real-time threads"),
    };
    match allowed {
        Some(allowed) => format!("throttled: {name} {verb} {}", quota(allowed)),
        None => format!("throttled by {name}"),
    }
}

pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Task(holder) => ranked_thread(holder),
        Cause::Interrupt { is_soft, name } => {
            format!("{} {}", if *is_soft { "softirq" } else { "irq" }, Printable(name.bytes()))
        }
        Cause::Throttled { limit, cgroup, quota } => throttled(*limit, cgroup.as_deref(), *quota),
        Cause::Idle => "the CPU leaving idle".to_owned(),
        Cause::Wakeup => "the wake-up itself".to_owned(),
        Cause::Running => "running".to_owned(),
        Cause::Waker(_) | Cause::Sleep | Cause::Io { .. } => "blocked".to_owned(),
        Cause::Unknown => "unknown".to_owned(),
    }
}

pub fn idle_cpu(IdleCpu { cpu, affinity, .. }: &IdleCpu) -> String {
    match affinity {
        Affinity::Pinned(allowed) => format!("pinned to CPU {allowed} while CPU {cpu} was idle"),
        _ => format!("CPU {cpu} was idle"),
    }
}

pub fn idle_cpu_at_length(idle: &IdleCpu) -> String {
    let verdict = match idle.affinity {
        Affinity::Allowed => ", and affinity allowed it",
        Affinity::Pinned(_) => "",
        Affinity::Changed => "; the thread's affinity changed at about that time",
        Affinity::Unknown => "; this file does not show affinity",
    };
    format!("{} for {}{verdict}", idle_cpu(idle), duration(idle.idle_ns))
}

/// As perf prints it.
pub fn timestamp(time_ns: u64) -> String {
    format!("{}.{:06}", time_ns / 1_000_000_000, time_ns % 1_000_000_000 / 1000)
}

/// How much of the waiting, and for what. Others are mentioned only if the largest is far from all
/// of its kind.
pub fn leading_cause(main: &MainCause) -> Option<(u64, String)> {
    let largest = main.culprits.first()?;
    Some(match cause(&largest.last.cause) {
        what if largest.ns >= main.ns / 10 * 9 => (largest.ns, what),
        what => (main.ns, what + " and others"),
    })
}

/// Empty for a row that never waited.
pub fn main_cause(row: &Row, grouping: Grouping) -> String {
    let Some(main) = row.main_cause() else { return String::new() };
    let Some(largest) = main.culprits.first() else { return String::new() };
    let Some((ns, what)) = leading_cause(&main) else { return String::new() };
    let mut text = format!("{}% {what}", (ns as f64 * 100.0 / row.wait_ns as f64).floor());
    let is_thread = grouping == Grouping::Thread;
    let cpu = largest.last.cpu.filter(|_| largest.is_on_one_cpu && ns == largest.ns);
    match (&row.idle_cpu, cpu) {
        (Some(idle), _) if is_thread && main.name != CauseName::Throttled => {
            text += &format!("; {}", idle_cpu(idle))
        }
        (_, Some(cpu)) if is_thread && main.name == CauseName::Task => {
            text += &format!(" on CPU {cpu}")
        }
        _ => {}
    }
    text
}
