//! Turns a period into lines of text, for the screen and for plain output.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use rustc_hash::FxBuildHasher;

use super::period::{Period, Sums};
use super::row_sums::RowSum;
use crate::analysis::blame::{Blame, Victim};
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::groups::{Grouping, Groups};
use crate::text::{count, duration, keep_end};
use crate::timeline::describe;
use crate::views::text::{blame as text, rows};

const REASONS_KEPT: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Waited,
    Stalled,
    Max,
    Ran,
    HeldUp,
}

impl Column {
    pub fn all(counts_stalls: bool) -> &'static [Self] {
        if counts_stalls {
            &[Self::HeldUp, Self::Stalled, Self::Max]
        } else {
            &[Self::Waited, Self::Max, Self::Ran]
        }
    }

    pub fn title(self) -> &'static str {
        ["WAITED", "STALLED", "MAX", "RAN", "HELD UP"][self as usize]
    }
}

#[derive(Default)]
pub struct Line {
    pub name: String,
    /// An id that identifies the row from period to period. The name cannot, because two cgroups can have one name.
    pub id: u64,
    /// The row's times, indexed by [`Column`].
    times_ns: [u64; 5],
    /// The reasons for the row's delays, each with its share. The largest comes first.
    pub reasons: Vec<String>,
    pub worst: Option<Arc<ExplainedDelay>>,
}

fn with_share(ns: u64, whole_ns: u64, what: &str) -> String {
    format!("{}% {what}", describe::percent(ns, whole_ns))
}

impl Line {
    fn add(&mut self, row: &RowSum) {
        let [waited, stalled, max, ran, _] = self.times_ns;
        let (waited, stalled) = (waited + row.wait_ns, stalled + row.stalled_ns);
        self.times_ns = [waited, stalled, max.max(row.max_ns), ran + row.run_ns, waited + stalled];
        if row.max_ns > max {
            self.worst = row.worst.clone();
        }
        let culprits = row.culprits.largest_first().into_iter().take(REASONS_KEPT);
        self.reasons.extend(
            culprits.map(|of| with_share(of.ns, row.wait_ns, &describe::cause(&of.last.cause))),
        );
    }
}

pub struct Table {
    pub grouping: Grouping,
    pub columns: &'static [Column],
    pub lines: Vec<Line>,
}

impl Table {
    /// Builds the table of a period, with only the lines whose names contain `wanted`. Only the first `limit` lines are
    /// sure to have their reasons.
    pub fn new(
        period: &Period,
        grouping: Grouping,
        (columns, order): (&'static [Column], Column),
        wanted: &str,
        limit: usize,
    ) -> Self {
        let Sums { rows: all, victims, .. } = &period.sums;
        let own = all.iter().find(|sums| sums.groups.grouping == grouping);
        let naming_thread = |thread: &_| period.process_names.naming_thread(thread, grouping);
        let regrouped = (own.is_none() || grouping == Grouping::Process)
            .then(|| Blame::regroup(victims, grouping, naming_thread));
        let (mut groups, mut lines) =
            (Groups::new(grouping), Vec::<(Line, Option<&Victim>)>::new());
        for (group, row) in
            own.or(all.first()).iter().flat_map(|sums| sums.groups.all.iter().zip(&sums.rows))
        {
            let Some(index) = groups.note(&naming_thread(&group.thread), Some(group.cpu)) else {
                continue;
            };
            lines.resize_with(groups.all.len(), Default::default);
            lines[index].0.add(row);
        }
        for victim in regrouped.as_ref().unwrap_or(victims) {
            if let Some((_, own)) =
                groups.index_of(&victim.thread, None).and_then(|at| lines.get_mut(at))
            {
                *own = Some(victim);
            }
        }
        for ((line, _), group) in lines.iter_mut().zip(&groups.all) {
            let cgroup = group.thread.cgroup.as_ref().filter(|_| grouping == Grouping::Cgroup);
            line.name = rows::group_in_full(grouping, &group.thread, group.cpu);
            line.id = FxBuildHasher.hash_one((&line.name, cgroup.map(|cgroup| &cgroup.path)));
        }
        let wanted = wanted.to_lowercase();
        lines.retain(|(line, _)| wanted.is_empty() || line.name.to_lowercase().contains(&wanted));
        lines.sort_by_key(|(line, _)| Reverse(line.times_ns[order as usize]));
        for (line, victim) in lines.iter_mut().take(limit) {
            let Some(victim) = victim else { continue };
            let reasons = text::reasons(victim, grouping, REASONS_KEPT).into_iter();
            line.reasons = reasons
                .map(|reason| with_share(reason.ns, victim.ns, &reason.in_words()))
                .collect();
        }
        Self { grouping, columns, lines: lines.into_iter().map(|(line, _)| line).collect() }
    }

    /// Returns the column titles, followed by the text of each line in `shown`. Names take up to three tenths of
    /// `width`, and no line is wider than `width`.
    pub fn text(&self, shown: &[Line], width: usize) -> Vec<String> {
        let longest = shown.iter().map(|line| measure_text_width(&line.name)).max().unwrap_or(0);
        let name_width = longest.min(width * 3 / 10).max(self.grouping.title().len());
        let join = |name: &str, cells: Vec<String>, reason: &str| {
            let name =
                if self.grouping == Grouping::Cgroup { &keep_end(name, name_width) } else { name };
            let name = pad_str(name, name_width, Alignment::Left, Some("…"));
            let cells: String = cells.iter().map(|cell| format!(" {cell:>8}")).collect();
            truncate_str(format!("{name}{cells}  {reason}").trim_end(), width, "…").into_owned()
        };
        let titles = self.columns.iter().map(|column| column.title().to_owned()).collect();
        let lines = shown.iter().map(|line| {
            let cells = self.columns.iter().map(|&column| duration(line.times_ns[column as usize]));
            join(&line.name, cells.collect(), line.reasons.first().map_or("", String::as_str))
        });
        [join(self.grouping.title(), titles, "BECAUSE OF")].into_iter().chain(lines).collect()
    }
}

/// Returns the period's heading, such as `14:02:11, 1.00 s, nothing lost`.
pub fn heading(period: &Period) -> String {
    let end = jiff::Timestamp::from_nanosecond(period.unix_ns.into()).unwrap_or_default();
    let time = end.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%H:%M:%S");
    let lost = if period.lost == 0 { "nothing".to_owned() } else { count(period.lost, "record") };
    format!("{time}, {}, {lost} lost", duration(period.span.end - period.span.start))
}
