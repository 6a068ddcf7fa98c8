//! Python.

mod lock;

pub use lock::{GIL, is_gil};

use super::seam::Runtime;

pub static PYTHON: Runtime = Runtime {
    title: "Python",
    code_path: "[python]",
    has_file: |name| name.starts_with(b"python") || name.starts_with(b"libpython"),
    inspect: |_| None,
    advice_on_generated_code: None,
    locks: None,
    native_code: None,
};
