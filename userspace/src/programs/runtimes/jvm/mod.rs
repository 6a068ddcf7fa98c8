//! Java.

mod locks;

use super::seam::Runtime;

pub static JVM: Runtime = Runtime {
    title: "Java",
    code_path: "[java]",
    has_file: |name| name == b"libjvm.so",
    inspect: |_| None,
    advice_on_generated_code: Some(
        "The JVM writes one if you run `jcmd PID Compiler.perfmap` while recording.",
    ),
    locks: Some(&locks::JVM_LOCKS),
    native_code: None,
};
