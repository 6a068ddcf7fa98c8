//! Node.js.

use super::description::Runtime;

pub static NODE: Runtime = Runtime {
    has_file: |name| matches!(name, b"node" | b"nodejs") || name.starts_with(b"libnode.so"),
    advice_on_perf_maps: "Node.js writes one if it is started with --perf-basic-prof.",
};
