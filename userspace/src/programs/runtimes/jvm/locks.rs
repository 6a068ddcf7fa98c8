//! The locks that the JVM builds on condition variables.

use crate::programs::known::description::{KnownWait, LockBuilder};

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
