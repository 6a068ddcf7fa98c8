//! PHP.

use super::seam::Runtime;

pub static PHP: Runtime = Runtime {
    title: "PHP",
    code_path: "[php]",
    has_file: |name| name.starts_with(b"php") || name.starts_with(b"libphp"),
    inspect: |_| None,
    advice_on_generated_code: None,
    locks: None,
    native_code: None,
};
