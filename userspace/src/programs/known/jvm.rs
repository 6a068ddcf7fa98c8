//! The JVM: how to recognise its processes, and how to make it write a perf map.

use super::description::Runtime;

pub static JVM: Runtime = Runtime {
    has_file: |name| name == b"libjvm.so",
    advice_on_perf_maps: "The JVM writes one if you run `jcmd PID Compiler.perfmap` while recording.",
};
