//! Chooses which frames of a stack to show. The application's own frames are the most useful, but they come after those
//! of the kernel and the C library.

use crate::analysis::explain::StackFrame;
use crate::analysis::explain::frames::{Owner, owners};
use crate::programs::symbols::TRUNCATED;

/// How many of the application's functions are shown without `--depth`.
const USUAL_FUNCTIONS: usize = 6;
/// How many frames those functions may take, counting the calls that were inlined into them.
const USUAL_FRAMES_LIMIT: usize = 16;

/// Returns the frames to show, in the order of the stack, and whether some of the application's callers were left out.
///
/// The innermost frame is chosen first, then the library function that the application called, and then the
/// application's frames from the inside out. With a `depth`, the application's first frame is chosen before that
/// library function, and any room that is left is filled with the other frames. The mark of a truncated chain is always
/// kept. A runtime's own frames only fill room that is left.
pub fn choose(stack: &[StackFrame], depth: Option<usize>) -> (Vec<&StackFrame>, bool) {
    let (stack, mark) = stack.split_at(
        stack.len() - usize::from(stack.last().is_some_and(|last| last.frame.name == TRUNCATED)),
    );
    let owners = owners(stack);
    let is_applications = |owner: &Owner| *owner == Owner::Application;
    let is_runtimes = |at: &usize| owners[*at] == Owner::Runtime;
    let own =
        match (owners.iter().position(is_applications), owners.iter().rposition(is_applications)) {
            (Some(first), Some(last)) => first..last + 1,
            _ => stack.iter().position(|at| !at.frame.is_kernel()).unwrap_or(0)..stack.len(),
        };
    let called = (0..own.start)
        .rfind(|at| !is_runtimes(at))
        .filter(|&called| !stack[called].frame.is_kernel());
    let mut functions = 0;
    let is_noise = |at: &usize| {
        is_runtimes(at) || (stack[*at].frame.is_inlined && !is_applications(&owners[*at]))
    };
    let usual = own.clone().filter(|at| !is_noise(at)).take(USUAL_FRAMES_LIMIT).take_while(|&at| {
        functions += usize::from(!stack[at].frame.is_inlined);
        functions < USUAL_FUNCTIONS + usize::from(!stack[at].frame.is_inlined)
    });
    let later: Vec<_> = match depth {
        // The application's first frame says more than the function that it called.
        Some(_) => own
            .clone()
            .take(1)
            .chain(called)
            .chain(own.clone().filter(|at| !is_runtimes(at)))
            .chain(0..stack.len())
            .collect(),
        None => called.into_iter().chain(usual).collect(),
    };
    let (mut is_shown, mut left) = (vec![false; stack.len()], depth.unwrap_or(usize::MAX));
    for at in (0..stack.len()).take(1).filter(|at| !is_runtimes(at)).chain(later) {
        if left > 0 && !std::mem::replace(&mut is_shown[at], true) {
            left -= 1;
        }
    }
    let shown =
        stack.iter().zip(&is_shown).filter(|(_, is_shown)| **is_shown).map(|(frame, _)| frame);
    (shown.chain(mark).collect(), own.into_iter().any(|at| !is_shown[at] && !is_noise(&at)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::programs::symbols::Frame;

    /// Returns the frames that are chosen from `names`. A name that starts with `k` is the kernel's, and one that
    /// starts with `c` is libc's. `r` stands for Python itself and `p` for its program.
    /// Any other is the application's, and is inlined if it starts with `i`.
    fn shown(names: &str, depth: Option<usize>) -> String {
        let frame = |name: &str| {
            let file = match &name[..1] {
                "k" => "[kernel.kallsyms]",
                "c" => "/lib/libc.so.6",
                "p" => "[python]",
                "r" => "/usr/bin/python3.11",
                _ => "/bin/app",
            };
            StackFrame {
                frame: Frame {
                    name: name.into(),
                    file: file.into(),
                    is_inlined: name.starts_with('i'),
                },
                line: None,
            }
        };
        let stack: Vec<_> = names.split(' ').map(frame).collect();
        let (frames, has_more) = choose(&stack, depth);
        Vec::from_iter(frames.iter().map(|at| &at.frame.name[..]).chain(has_more.then_some("…")))
            .join(" ")
    }

    #[test]
    fn the_applications_frames_are_shown_first() {
        let stack = "k1 k2 k3 c1 c2 c3 a1 i1 a2 a3 c4 a4 a5 a6 c5 _start";
        assert_eq!(shown(stack, None), "k1 c3 a1 i1 a2 a3 c4 a4 a5 …");
        assert_eq!(shown(stack, Some(1)), "k1 …");
        assert_eq!(shown(stack, Some(2)), "k1 a1 …");
        assert_eq!(shown(stack, Some(4)), "k1 c3 a1 i1 …");
        assert_eq!(shown(stack, Some(99)), stack);
        assert_eq!(shown("a1 main c1 c2 _start", None), "a1 main");
        assert_eq!(shown("k1 c1 std::sleep a1 std::invoke c2", None), "k1 std::sleep a1");
        assert_eq!(shown("k1 k2 c1 [truncated]", None), "k1 c1 [truncated]");
        assert_eq!(shown("k1 k2 k3 k4 k5 k6 k7", None), "k1 k2 k3 k4 k5 k6 …");
    }

    #[test]
    fn an_interpreters_own_frames_are_hidden_once_its_programs_are_there() {
        assert_eq!(shown("r1 r2 p1 p2 r3 r4 p3 r5 main c1 _start", None), "p1 p2 p3");
        assert_eq!(shown("k1 k2 c1 r1 r2 p1 r3 p2 r4", None), "k1 c1 p1 p2");
        assert_eq!(shown("zlib r1 p1 r2", None), "zlib p1");
        assert_eq!(shown("r1 r2 p1 r3 p2", Some(99)), "r1 r2 p1 r3 p2");
        assert_eq!(shown("r1 r2 main", None), "r1 r2 main");
    }
}
