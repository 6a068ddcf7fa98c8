//! Shows progress bars on a terminal, for work that turns out to take long.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A bar appears once the work has lasted this long. A file's size cannot predict how long the work will take, because
/// the file may be compressed or may need large symbol tables.
const SHOWN_AFTER: Duration = Duration::from_millis(200);

static IS_OFF: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_HIDDEN_HERE: Cell<bool> = const { Cell::new(false) };
}

/// Turns off progress bars for the whole process. This suits a command that works in the background while it prints a
/// log.
pub fn turn_off() {
    IS_OFF.store(true, Ordering::Relaxed);
}

/// Runs `work` without showing its progress, so that it does not disturb the bar of another thread. Give `work` a
/// thread of its own, because bars stay hidden on the calling thread afterwards.
pub fn hidden<T>(work: impl FnOnce() -> T) -> T {
    IS_HIDDEN_HERE.set(true);
    work()
}

/// Returns a progress bar for work on `bytes` bytes. The bar is cleared from the terminal when it is dropped.
pub fn bar(activity: &str, bytes: u64) -> ProgressBar {
    let template = "{msg:10} {elapsed:>3} {wide_bar} {percent:>3}% of {total_bytes}";
    shown_later(Some(bytes), template, activity)
}

/// Returns a spinner for work of unknown length. The spinner is cleared from the terminal when it is dropped.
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
        // A failure to start the thread is ignored, because it only means that no progress is shown.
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
