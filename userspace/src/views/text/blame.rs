//! The text of `blame`, and the wording of victims' reasons and of bottlenecks that other reports share.

use std::cmp::Reverse;
use std::io;
use std::io::Write;
use std::path::Path;

use console::{Alignment, measure_text_width, pad_str, style};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{caveats, next_command, next_step, not_shown, omissions, rows};
use crate::analysis::Filter;
use crate::analysis::blame::bottlenecks::{Bottleneck, End, WAITERS_LIMIT};
use crate::analysis::blame::edges::{Edge, Relation, Victim, detail_hash};
use crate::analysis::blame::precedence::comparison;
use crate::analysis::blame::{BlameReport, Counted};
use crate::analysis::groups::Grouping;
use crate::events::Limit;
use crate::text::{count, duration, terminal};
use crate::timeline::{Cause, CauseName, Segment, State, describe};

/// The key by which a victim's edges are combined, where they read better as one reason.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    OwnThreads,
    Culprit { index: usize, is_wait: bool },
    Other(CauseName, u64),
    Merged,
}

/// One reason for which a victim was held up, with the time that it cost.
#[derive(Serialize)]
pub struct Reason {
    /// The name of the culprit, the limit or the resource.
    pub name: String,
    /// A further detail, such as the weights, the quota or the lock. It may be empty.
    pub detail: String,
    pub relation: Option<Relation>,
    pub is_wait: bool,
    pub ns: u64,
}

impl Reason {
    pub fn in_words(&self) -> String {
        let Self { name, detail, .. } = self;
        if detail.is_empty() { name.clone() } else { format!("{name} ({detail})") }
    }
}

/// Returns up to `limit` of the victim's largest reasons, and then one called `others` for the rest of its time.
/// Reasons under a hundredth of the victim's time are not listed.
pub fn reasons(victim: &Victim, grouping: Grouping, limit: usize) -> Vec<Reason> {
    // Each sum keeps its largest edge, which is the first because the edges are sorted.
    let (mut sums, mut places) = (Vec::<(Key, &Edge, u64)>::new(), FxHashMap::default());
    for edge in &victim.edges {
        let key = match &edge.culprit {
            _ if edge.is_merged => Key::Merged,
            Some(_) if edge.is_wait() && is_of_own_threads(edge) => Key::OwnThreads,
            &Some((index, _)) => Key::Culprit { index, is_wait: edge.is_wait() },
            None if edge.longest.resource.is_some() => {
                Key::Other(CauseName::Io, detail_hash(&edge.longest))
            }
            None => Key::Other(edge.longest.cause.name(), detail_hash(&edge.longest)),
        };
        let place = *places.entry(key).or_insert(sums.len());
        match sums.get_mut(place) {
            Some((.., ns)) => *ns = ns.saturating_add(edge.ns),
            None => sums.push((key, edge, edge.ns)),
        }
    }
    sums.sort_by_key(|&(.., ns)| Reverse(ns));
    let listed = sums.iter().filter(|&&(key, _, ns)| key != Key::Merged && ns >= victim.ns / 100);
    let has_blocks = victim.edges.iter().any(|edge| !edge.is_wait());
    let reason = |&(key, edge, ns): &(Key, &Edge, u64)| {
        let (name, detail) = name_and_detail(edge, key, ns, grouping);
        let detail = match has_blocks && edge.is_wait() && edge.culprit.is_some() {
            true if detail.is_empty() => "CPU".to_owned(),
            true => format!("CPU, {detail}"),
            false => detail,
        };
        Reason { name, detail, relation: edge.relation, is_wait: edge.is_wait(), ns }
    };
    let mut reasons: Vec<_> = listed.take(limit).map(reason).collect();
    let ns = reasons.iter().fold(victim.ns, |left_ns, reason| left_ns.saturating_sub(reason.ns));
    if ns > victim.ns / 100 {
        let (name, detail) = ("others".to_owned(), String::new());
        reasons.push(Reason { name, detail, relation: None, is_wait: true, ns });
    }
    reasons
}

/// Returns whether the edge is reported as the victim's own threads. Another container of the victim's pod is not,
/// because it is worth naming.
fn is_of_own_threads(edge: &Edge) -> bool {
    let is_apart = |culprit| !describe::of_another_cgroup(culprit, &edge.waiter).is_empty();
    edge.is_loop
        || (edge.relation == Some(Relation::Own)
            && !edge.longest.culprit().is_some_and(|of| is_apart(of)))
}

/// Returns the name and the detail of a reason. `edge` is the largest of the edges that have `key`, and `ns` is the sum
/// of those edges.
fn name_and_detail(edge: &Edge, key: Key, ns: u64, grouping: Grouping) -> (String, String) {
    let Some((_, culprit)) = &edge.culprit else {
        return match &edge.longest.cause {
            Cause::Throttled { limit: Limit::Cgroup, cgroup, quota } => {
                let is_own = cgroup.as_ref().is_none_or(|limited| {
                    edge.waiter.cgroup.as_ref().is_some_and(|own| own.path == limited.path)
                });
                let name = match is_own {
                    true => "its own quota".to_owned(),
                    false => format!("the quota of {}", describe::cgroup(cgroup.as_deref())),
                };
                (name, quota.map(describe::quota).unwrap_or_default())
            }
            _ => (without_task(&edge.longest), String::new()),
        };
    };
    let name = match grouping {
        Grouping::Thread | Grouping::Process => {
            rows::group(grouping, culprit, 0) + &describe::of_another_cgroup(culprit, &edge.waiter)
        }
        _ => rows::group_in_full(grouping, culprit, 0),
    };
    match key {
        Key::OwnThreads if edge.is_loop || edge.ns < ns / 2 => {
            ("its own threads".to_owned(), String::new())
        }
        Key::OwnThreads => {
            let most = if edge.ns < ns { "mostly " } else { "" };
            ("its own threads".to_owned(), format!("{most}{}", rows::group(grouping, culprit, 0)))
        }
        _ if edge.is_wait() => {
            let holder = edge.longest.culprit();
            (name, holder.and_then(|holder| comparison(holder, &edge.waiter)).unwrap_or_default())
        }
        _ => (
            if edge.is_loop { "its own threads".to_owned() } else { name },
            without_task(&edge.longest),
        ),
    }
}

/// Names the segment's resource, limit or interrupt, and ignores any task that it has as a culprit.
fn without_task(segment: &Segment) -> String {
    match (&segment.resource, &segment.cause) {
        (Some(resource), _) => describe::short_resource(Some(resource)),
        (_, Cause::Io { .. }) => "a device or the network".to_owned(),
        (_, Cause::Sleep) => "a timer".to_owned(),
        _ if segment.state == State::Waking => describe::cause(&Cause::Wakeup),
        (_, cause) => describe::cause(cause),
    }
}

/// Describes a bottleneck, as in `disk vda: 8 waiters, 78% through others such as writer/13`.
pub fn bottleneck(total: &Bottleneck) -> String {
    let name = match &total.end {
        End::Thread(thread) => describe::ranked_thread(thread) + &describe::of_its_cgroup(thread),
        End::Other(_, segment) => match &segment.cause {
            Cause::Throttled { limit: Limit::Cgroup, cgroup, .. } => {
                format!("the quota of {}", describe::cgroup(cgroup.as_deref()))
            }
            _ => without_task(segment),
        },
    };
    let more = if total.waiters.len() == WAITERS_LIMIT { " or more" } else { "" };
    let through = match (&total.through, describe::percent(total.indirect_ns, total.ns)) {
        (Some((_, first)), percent @ 10..) => {
            format!(", {percent}% through others such as {}", describe::thread(first))
        }
        _ => String::new(),
    };
    format!("{name}: {}{more}{through}", count(total.waiters.len() as u64, "waiter"))
}

const REASONS_SHOWN: usize = 4;
/// A reason under the victim's time divided by this number is not printed, unless it is the largest.
const SMALL_REASON_DIVISOR: u64 = 20;

const BOTTLENECKS_SHOWN: usize = 3;

/// A victim's name that is wider than this gets a line of its own.
const NAME_COLUMNS_LIMIT: usize = 22;

/// Prints the report. `top` is how many victims to show, or zero for all.
pub fn print(
    out: &mut impl Write,
    report: &BlameReport,
    top: usize,
    filter: &Filter,
    input: &Path,
) -> io::Result<()> {
    let &BlameReport { grouping, counted, ref victims, .. } = report;
    if report.has_match {
        let heading = rows::recording(&report.extent, report.coverage, &report.omissions);
        writeln!(out, "{}", terminal::wrapped(&heading))?;
    } else {
        omissions::print(out, &report.omissions)?;
    }
    let shown = rows::worth_showing(victims, (top, grouping), filter, |of| (&of.thread, of.ns));
    let Some(first) = shown.first() else {
        let verdict =
            if report.has_match { "No thread was held up." } else { "No thread matches." };
        return writeln!(out, "{verdict}");
    };
    let names: Vec<_> =
        shown.iter().map(|of| rows::group_in_full(grouping, &of.thread, 0)).collect();
    let widths = names.iter().map(|name| measure_text_width(name));
    let width =
        widths.filter(|&width| width <= NAME_COLUMNS_LIMIT).fold("VICTIM".len(), usize::max);
    let wrapped = |start: String, text: &str, hang| {
        terminal::hanging(&start, text, hang, Some(terminal::width())).join("\n")
    };
    let line = |name: &str, time: &str, reason: &str| {
        let name = pad_str(name, width, Alignment::Left, None);
        wrapped(format!("{name}  {time:>8}  "), reason, "100% ".len())
    };
    let title = if counted == Counted::Waits { "WAITED" } else { "HELD UP" };
    writeln!(out, "{}", style(line("VICTIM", title, "BECAUSE OF")).bold())?;
    for (victim, mut name) in shown.iter().zip(names) {
        if measure_text_width(&name) > width {
            writeln!(out, "{}", terminal::wrapped(&std::mem::take(&mut name)))?;
        }
        let mut time = duration(victim.ns);
        let reasons = reasons(victim, grouping, REASONS_SHOWN).into_iter().enumerate();
        for (_, reason) in
            reasons.filter(|(place, it)| *place == 0 || it.ns >= victim.ns / SMALL_REASON_DIVISOR)
        {
            let what =
                format!("{:>3}% {}", describe::percent(reason.ns, victim.ns), reason.in_words());
            writeln!(
                out,
                "{}",
                line(&std::mem::take(&mut name), &std::mem::take(&mut time), &what)
            )?;
        }
    }
    if shown.len() < victims.len() {
        writeln!(out, "and {} more (--top 0 shows all)", victims.len() - shown.len())?;
    }
    if !report.bottlenecks.is_empty() {
        writeln!(out, "\n{}", style(" HELD UP  IN THE END BY").bold())?;
        for total in report.bottlenecks.iter().take(BOTTLENECKS_SHOWN) {
            let time = format!("{:>8}  ", duration(total.ns));
            writeln!(out, "{}", wrapped(time, &bottleneck(total), 2))?;
        }
        writeln!(out)?;
    }
    // Idle time is worth a line only to a user who asked for blocks and is shown none.
    if report.idle_ns > 0 && shown.iter().flat_map(|victim| &victim.edges).all(Edge::is_wait) {
        writeln!(out, "{}", caveats::idle_left_out(report.idle_ns, report.coverage))?;
    }
    let command = match counted {
        Counted::Waits => "explain",
        Counted::WaitsAndStalls => "explain --blocked",
        Counted::WaitsAndBlocks => "explain --blocked --idle",
    };
    let first = next_command::narrowed(filter, grouping, &first.thread, 0);
    next_step::print(
        out,
        command,
        input,
        [filter, &first],
        victims.iter().map(|victim| victim.ns),
    )?;
    not_shown::print(out, &report.blind_spots(report.coverage.for_tables()), report.coverage)?;
    Ok(())
}
