//! Node.js: how to recognise its processes, and how to make it write a perf map.

use super::description::Runtime;

pub static NODE: Runtime = Runtime {
    has_file: |name| matches!(name, b"node" | b"nodejs") || name.starts_with(b"libnode.so"),
    advice_on_perf_maps: "Node.js writes one if it is started with --perf-basic-prof.",
};
