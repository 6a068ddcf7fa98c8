//! What `record` prints while it runs.

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::options::Options;
use crate::recording::write::encode::RecordCounts;
use crate::text::{count, say};

/// A line of live progress. It is shown only on a terminal, and not when a launched command may be using that terminal.
#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    is_quiet: bool,
}

impl Progress {
    pub fn new(options: &Options) -> Self {
        let is_quiet = options.is_quiet;
        if is_quiet || !options.command.is_empty() {
            return Self { bar: ProgressBar::hidden(), is_quiet };
        }
        let style = ProgressStyle::with_template("Recording {elapsed:>3}  {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar =
            ProgressBar::with_draw_target(None, indicatif::ProgressDrawTarget::stderr_with_hz(4));
        Self { bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), is_quiet }
    }

    pub fn show(&self, written: RecordCounts, bytes: u64) {
        if !self.bar.is_hidden() {
            let (events, samples) =
                (count(written.scheduler_events, "event"), count(written.samples, "sample"));
            let (lost, size) = (HumanCount(written.lost.iter().sum()), HumanBytes(bytes));
            self.bar
                .set_message(format!("{events}, {samples}, {lost} lost, {size}  (Ctrl-C stops)"));
        }
    }

    pub fn say(&self, line: &str) {
        if !self.is_quiet {
            self.bar.suspend(|| say!("{line}"));
        }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
