//! Getting records out of the kernel.
//!
//! [`lanes::Lanes`] copies every ring into a [`batch::Batch`] and never blocks, so that it is
//! always ready for the next. [`decode::Decoder`] turns batches into events, on another thread.

pub mod batch;
pub mod decode;
pub mod event_names;
pub mod facts;
pub mod lanes;
mod offsets;
pub mod perf_rings;
pub mod probes;
pub mod sampling;
pub mod shared;
pub mod slot_rings;
mod slots;
pub mod stacks;
pub mod target;
pub mod timeline;
pub mod witness;
