//! When a recording moves on to its next file, and what becomes of the finished ones.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::events::Trigger;
use crate::host::sys;
use crate::recording::write::timestamped_name::Timestamps;
use crate::text::{Printable, say};

/// The least age of a file that a trigger event can end. Writing a file causes switches, I/O and more, any of which may
/// be the trigger event. After a burst of triggers, each waits for [`SUSTAINED_GAP_NS`] instead.
const TRIGGER_GAP_NS: u64 = 100_000_000;
const SUSTAINED_GAP_NS: u64 = 1_000_000_000;
const BURST: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// Only a signal or a trigger event ends a file.
    None,
    Bytes(u64),
    Time(Duration),
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub limit: Limit,
    pub max_files: Option<usize>,
}

pub struct Schedule {
    limit: Limit,
    start_ns: u64,
    /// When the current file ends, whatever its size.
    due_ns: u64,
    /// When the triggers so far would all have been served at the sustained rate.
    triggers_served_ns: u64,
    is_triggered: bool,
}

impl Schedule {
    pub fn new(limit: Limit, start_ns: u64) -> Self {
        let mut schedule =
            Self { limit, start_ns, due_ns: 0, triggers_served_ns: 0, is_triggered: false };
        schedule.begin_file(start_ns);
        schedule
    }

    pub fn begin_file(&mut self, time_ns: u64) {
        if std::mem::take(&mut self.is_triggered) {
            self.triggers_served_ns = self.triggers_served_ns.max(time_ns) + SUSTAINED_GAP_NS;
        }
        self.start_ns = time_ns;
        self.due_ns = match self.limit {
            Limit::Time(time) => time_ns.saturating_add(sys::duration_ns(time)),
            _ => u64::MAX,
        };
    }

    pub fn trigger(&mut self, trigger: Trigger, time_ns: u64) {
        let rested_ns = self.triggers_served_ns.saturating_sub(BURST * SUSTAINED_GAP_NS);
        let due_ns = match trigger {
            Trigger::Signal => time_ns,
            // One more nanosecond keeps the trigger itself in the file that it ends.
            Trigger::Event => (time_ns + 1).max(self.start_ns + TRIGGER_GAP_NS).max(rested_ns),
        };
        if due_ns < self.due_ns {
            self.due_ns = due_ns;
            self.is_triggered = trigger == Trigger::Event;
        }
    }

    /// Returns when the current file should end, if that is no later than `time_ns`.
    #[inline]
    pub fn due(&self, time_ns: u64, data_bytes: u64) -> Option<u64> {
        let is_full = matches!(self.limit, Limit::Bytes(limit) if data_bytes >= limit);
        (self.due_ns <= time_ns).then_some(self.due_ns).or(is_full.then_some(time_ns))
    }
}

/// The finished files of this recording.
pub struct RotatedFiles {
    names: Timestamps,
    max_files: Option<usize>,
    /// The names of the finished files, oldest first. They are tracked only if `max_files` is set.
    kept: VecDeque<PathBuf>,
}

impl RotatedFiles {
    pub fn new(output: &Path, max_files: Option<usize>) -> Self {
        Self { names: Timestamps::after(output), max_files, kept: VecDeque::new() }
    }

    /// Gives the finished file at `path` a timestamped name, and returns that name. Deletes the oldest files beyond
    /// `max_files`.
    pub fn rename_finished(&mut self, path: &Path) -> Result<PathBuf> {
        let name = self.names.next(sys::wall_ns());
        std::fs::rename(path, &name).with_context(|| {
            format!("cannot rename {} to {}", Printable::path(path), Printable::path(&name))
        })?;
        let Some(max_files) = self.max_files else { return Ok(name) };
        self.kept.push_back(name.clone());
        for oldest in self.kept.drain(..self.kept.len().saturating_sub(max_files)) {
            match std::fs::remove_file(&oldest) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    say!("perfweave: cannot delete {}: {}", Printable::path(&oldest), error.kind());
                }
                _ => {}
            }
        }
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the times at which files end, in milliseconds, given a trigger at each millisecond for which
    /// `triggers_ms` is true.
    fn boundaries_ms(triggers_ms: impl Fn(u64) -> bool, until_ms: u64) -> Vec<u64> {
        let mut schedule = Schedule::new(Limit::None, 0);
        let step = |ms| {
            let boundary_ns =
                schedule.due(ms * 1_000_000, 0).inspect(|&ns| schedule.begin_file(ns));
            if triggers_ms(ms) {
                schedule.trigger(Trigger::Event, ms * 1_000_000);
            }
            Some(boundary_ns? / 1_000_000)
        };
        (0..until_ms).filter_map(step).collect()
    }

    #[test]
    fn rare_triggers_are_served_at_once_and_a_flood_once_a_second() {
        assert_eq!(boundaries_ms(|ms| [300, 450, 9000].contains(&ms), 10_000), [300, 450, 9000]);
        assert_eq!(boundaries_ms(|_| true, 4000), [100, 200, 300, 400, 500, 1100, 2100, 3100]);
    }
}
