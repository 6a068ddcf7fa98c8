//! The events of a perfweave recording, which capture, the writer and the readers all refer to.

pub mod catalog;
pub mod tracepoints;
