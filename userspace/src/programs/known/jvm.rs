//! The JVM: how to recognise its processes and its locks, and how to make it write a perf map.

use super::description::{KnownWait, LockBuilder, Runtime};

pub static JVM: Runtime = Runtime {
    has_file: |name| name == b"libjvm.so",
    advice_on_perf_maps: "The JVM writes one if you run `jcmd PID Compiler.perfmap` while recording.",
};

pub static JVM_LOCKS: LockBuilder = LockBuilder {
    files: &["libjvm.so"],
    locks: &[
        KnownWait {
            software: "JVM",
            name: "safepoint",
            description: "a safepoint of the JVM",
            functions: &["SafepointSynchronize::block", "VMThread::wait_until_executed"],
            is_passed_on: false,
        },
        // A thread in `Object.wait` has none of these until it has been notified and finds the monitor taken.
        KnownWait {
            software: "JVM",
            name: "monitor",
            description: "a monitor of the JVM",
            functions: &[
                "ObjectMonitor::enter",
                "ObjectMonitor::EnterI",
                "ObjectMonitor::ReenterI",
                "ObjectMonitor::enter_internal",
                "ObjectMonitor::reenter_internal",
            ],
            is_passed_on: true,
        },
    ],
};
