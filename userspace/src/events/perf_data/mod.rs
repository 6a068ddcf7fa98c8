//! Reads and writes the perf.data format. Nothing here depends on the running kernel or on the command line.
//!
//! Everything in memory is little-endian, as is everything written.

pub mod attr;
pub mod build_id;
pub mod cursor;
pub mod features;
pub mod file_layout;
pub mod parse;
pub mod record;
pub mod rounds;
pub mod sample;
pub mod side_band;
pub mod tracing;
pub mod user_stack;
pub mod writer;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("perfweave runs on 64-bit little-endian processors");
