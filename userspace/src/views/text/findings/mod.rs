//! Puts a finding into one sentence: who did what, whom that held up, and what it cost.

mod names;
mod roots;

use indicatif::HumanCount;
use names::{actor, label_in_brackets, place, server, thread, was};
use roots::root;

use super::parking;
use crate::analysis::critical_path::Step;
use crate::analysis::findings::{Chain, Effect, Finding, Link, Root, Victims};
use crate::analysis::overruns::Overruns;
use crate::text::{Printable, count, duration};
use crate::timeline::{Segment, describe};

/// Returns the finding as a sentence without a full stop.
pub fn summary(finding: &Finding) -> String {
    match &finding.effect {
        None => losses(finding),
        Some(Effect::Overruns(overruns)) => missed_periods(overruns) + &example(&finding.cause),
        Some(Effect::Serial(step, length_ns)) => {
            serial_step(step, *length_ns) + &example(&finding.cause)
        }
    }
}

fn missed_periods(overruns: &Overruns) -> String {
    let link = match overruns.count {
        ..=1 => ":".to_owned(),
        many => format!(" in {}, as when", count(many, "overrun")),
    };
    format!(
        "{} missed {} of its {} of {}{link}",
        thread(&overruns.thread),
        HumanCount(overruns.missed),
        count(overruns.periods, "period"),
        duration(overruns.period_ns),
    )
}

fn serial_step(step: &Step, length_ns: u64) -> String {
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
        "{} held the command up for {} of its {}{times}, and left {spare} of its {} {state}{link}",
        Printable(step.program.bytes()),
        duration(step.serial_ns),
        duration(length_ns),
        count(step.cpus.into(), "CPU"),
    )
}

/// Says what held up the one thread that an effect's example is of, calling that thread `it`.
fn example(cause: &Chain) -> String {
    let did = root(cause, &duration(cause.ns), cause.actor.requests, false);
    let Some(link) = cause.links.first() else { return format!(" it {did}") };
    let wait = link.resource().map_or("waiting".to_owned(), |of| describe::block(Some(of)));
    format!(
        " it was {wait} while {} {did}",
        actor(&cause.actor).replacen("A request", "a request", 1)
    )
}

/// Says who did what, whom that held up, and what they lost.
fn losses(finding: &Finding) -> String {
    let cause = &finding.cause;
    let bound = if finding.victims().any(|of| of.is_lower_bound) { " or more" } else { "" };
    let (lost, its_time) = (duration(finding.lost_ns()) + bound, duration(cause.ns));
    let is_single = finding.victims().map(|victims| victims.times).sum::<u64>() == 1;
    let what = |how_long: &str| {
        format!(
            "{} {}",
            actor(&cause.actor),
            root(cause, how_long, cause.actor.requests, is_single)
        )
    };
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
            let start = format!("{} {}", threads(own), root(cause, &lost, own.count, false));
            match cause.root {
                Root::Calls { are_repeated: true, .. } => start,
                _ => format!("{start}, over {}", count(own.times, "delay")),
            }
        }
        (Some(own), None) => format!("{}; in all, {} lost {lost}", what(&its_time), all(own)),
        (None, None) => what(&its_time),
    }
}

fn threads(victims: &Victims) -> String {
    match (victims.count, thread(&victims.example.thread)) {
        (1, name) => name,
        (many, name) => format!("{} such as {name}", count(many, "thread")),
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
        None => threads(victims),
    };
    let it = if cause.actor.requests > 1 { "them" } else { "it" };
    let mut waits = links.iter().filter(|link| !matches!(link, Link::Call));
    let block = links.iter().rfind(|link| matches!(link, Link::Block(..) | Link::Parked(..)));
    match (waits.next(), block) {
        (Some(Link::Unseen), _) => format!(", while {who} waited inside the program"),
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
        (Some(Link::Doubt), _) => format!(", and held up {who}, which it had read"),
        (Some(_), _) => format!(", and {who} queued behind {it}"),
        (None, _) => format!(", and {who} waited for {it} to reply"),
    }
}
