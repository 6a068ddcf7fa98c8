//! Node.js.

use super::seam::Runtime;

pub static NODE: Runtime = Runtime {
    title: "Node.js",
    code_path: "[javascript]",
    has_file: |name| matches!(name, b"node" | b"nodejs") || name.starts_with(b"libnode.so"),
    inspect: |_| None,
    advice_on_generated_code: Some("Node.js writes one if it is started with --perf-basic-prof."),
    locks: None,
    native_code: None,
};
