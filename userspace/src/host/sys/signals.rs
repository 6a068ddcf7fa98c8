//! Reads and sets the actions of signals, and removes temporary files when a signal ends the process.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

/// The files to remove when a signal ends the process. A signal handler can safely read this list, because it only ever
/// grows.
static DOOMED: OnceLock<Box<Doomed>> = OnceLock::new();

struct Doomed {
    path: CString,
    next: OnceLock<Box<Doomed>>,
}

pub fn restore_default_action(signal: i32) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Stops the process, and returns once it is continued. This uses `raise`, because `kill` could return before the
/// process has stopped.
pub fn stop_until_continued() {
    // SAFETY: SIGSTOP runs none of our code.
    unsafe { libc::raise(libc::SIGSTOP) };
}

fn action(signal: i32) -> libc::sighandler_t {
    // SAFETY: all zeroes are a valid `sigaction`, and with a null new action the call only reads the current action.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}

/// Returns whether the process ignores `signal`, as it ignores SIGHUP under nohup.
pub fn is_ignored(signal: i32) -> bool {
    action(signal) == libc::SIG_IGN
}

/// Arranges for `path` to be removed if one of the usual fatal signals ends the process. A signal that the process
/// already ignores or handles keeps its action.
pub fn remove_when_killed(path: &Path) -> io::Result<()> {
    extern "C" fn remove_and_end(signal: i32) {
        // SAFETY: each path ends in a NUL, and a handler may make these calls.
        unsafe {
            for doomed in std::iter::successors(DOOMED.get(), |doomed| doomed.next.get()) {
                libc::unlink(doomed.path.as_ptr());
            }
            restore_default_action(signal);
            libc::raise(signal);
        }
    }
    let path = CString::new(path.as_os_str().as_bytes())?;
    let (mut place, mut doomed) = (&DOOMED, Box::new(Doomed { path, next: OnceLock::new() }));
    while let Err(refused) = place.set(doomed) {
        (place, doomed) = (&place.wait().next, refused);
    }
    let ending = [
        libc::SIGHUP,
        libc::SIGINT,
        libc::SIGQUIT,
        libc::SIGTERM,
        libc::SIGALRM,
        libc::SIGUSR1,
        libc::SIGUSR2,
        libc::SIGXCPU,
        libc::SIGXFSZ,
    ];
    for signal in ending.into_iter().filter(|&signal| action(signal) == libc::SIG_DFL) {
        // SAFETY: the handler is safe to run at any point.
        unsafe { libc::signal(signal, remove_and_end as *const () as libc::sighandler_t) };
    }
    Ok(())
}
