//! The probes walk an interpreter's frames on every kernel that lets them.

use xtask::tools::{Architecture, OLDEST_KERNEL};

use crate::support::python_frames::{self, BARE_PYTHON};
use crate::support::{Place, assert_contains};

#[test]
fn python_has_its_functions_in_samples_blocks_wakers_and_hangs() {
    let kernel = Place::Anywhere.kernel();
    let work = if kernel.is_some() { 500_000 } else { 2_000_000 };
    let run = python_frames::record(
        python_frames::with_bare_python(),
        Place::Anywhere,
        BARE_PYTHON,
        work,
    );
    if Place::architecture() == Architecture::Arm64 && kernel.as_deref() == Some(OLDEST_KERNEL) {
        assert_contains(&run.text("log"), "this kernel cannot show the functions of Python");
        assert_contains(&run.perfweave("export -o - --format folded"), "_PyEval_EvalFrameDefault");
    } else {
        python_frames::assert_right(&run);
    }
}
