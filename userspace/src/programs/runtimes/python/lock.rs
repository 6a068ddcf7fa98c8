//! Python: how to recognise its global interpreter lock.

use crate::programs::known::description::KnownWait;

/// A thread asks for the GIL again every few milliseconds, and never gives up.
pub static GIL: KnownWait = KnownWait {
    software: "Python",
    name: "gil",
    description: "the GIL of Python",
    functions: &[],
    is_passed_on: true,
};

/// Returns whether a futex of this name is the GIL's. Every build exports the variable that holds it.
pub fn is_gil(futex_name: &[u8]) -> bool {
    futex_name.starts_with(b"_PyRuntime+")
}
