//! Progress on a terminal, for work that turns out to be long.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A file's size does not tell how long it takes: it may be compressed, or need large symbol tables.
const SHOWN_AFTER: Duration = Duration::from_millis(200);

static IS_OFF: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_HIDDEN_HERE: Cell<bool> = const { Cell::new(false) };
}

/// For a command whose work goes on in the background, between the lines of its log.
pub fn turn_off() {
    IS_OFF.store(true, Ordering::Relaxed);
}

/// Shows no progress for `work`, which runs on a thread of its own beside work that has a bar.
pub fn hidden<T>(work: impl FnOnce() -> T) -> T {
    IS_HIDDEN_HERE.set(true);
    work()
}

/// It is cleared when it is dropped.
pub fn bar(activity: &str, bytes: u64) -> ProgressBar {
    let template = "{msg:10} {elapsed:>3} {wide_bar} {percent:>3}% of {total_bytes}";
    shown_later(Some(bytes), template, activity)
}

/// The same for work of unknown length.
pub fn spinner(activity: &str) -> ProgressBar {
    shown_later(None, "{msg} {elapsed} {spinner}", activity)
}

fn shown_later(length: Option<u64>, template: &str, activity: &str) -> ProgressBar {
    let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(template).expect("the templates are constants"))
        .with_message(activity.to_owned())
        .with_finish(ProgressFinish::AndClear);
    if io::stderr().is_terminal() && !IS_OFF.load(Ordering::Relaxed) && !IS_HIDDEN_HERE.get() {
        let unless_dropped = bar.downgrade();
        // Without the thread there is only no progress to see.
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(SHOWN_AFTER);
            if let Some(bar) = unless_dropped.upgrade().filter(|bar| !bar.is_finished()) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(Duration::from_millis(100));
            }
        });
    }
    bar
}
