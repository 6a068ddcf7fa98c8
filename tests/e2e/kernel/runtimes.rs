//! The probes walk an interpreter's frames on every kernel.

use crate::support::Place;
use crate::support::python_frames::{self, BARE_PYTHON};

#[test]
fn python_has_its_functions_in_samples_blocks_wakers_and_hangs() {
    let work = if Place::Anywhere.kernel().is_some() { 500_000 } else { 2_000_000 };
    let run = python_frames::record(
        python_frames::with_bare_python(),
        Place::Anywhere,
        BARE_PYTHON,
        work,
    );
    python_frames::assert_right(&run);
}
