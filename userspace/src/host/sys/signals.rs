//! The actions of signals.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

/// The files that a signal removes. A handler can read this list, because it only ever grows.
static DOOMED: OnceLock<Box<Doomed>> = OnceLock::new();

struct Doomed {
    path: CString,
    next: OnceLock<Box<Doomed>>,
}

pub fn restore_default_action(signal: i32) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Stops the process, and returns once it is continued. `kill` could return before the stop.
pub fn stop_until_continued() {
    // SAFETY: SIGSTOP runs none of our code.
    unsafe { libc::raise(libc::SIGSTOP) };
}

fn action(signal: i32) -> libc::sighandler_t {
    // SAFETY: zeroes are a valid action, and without a new one the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}

/// As nohup leaves SIGHUP, for example.
pub fn is_ignored(signal: i32) -> bool {
    action(signal) == libc::SIG_IGN
}

/// The usual signals that end a process remove the file first. A signal that the process ignores
/// or handles itself keeps its action.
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
