//! `perfweave diff`: what changed between two recordings, and whether it is more than they vary by themselves.

mod change;
mod compare;
pub mod json;
mod matching;
mod requests;
mod series;
mod side;
pub mod text;

pub use change::{STANDARD_ERRORS, USUAL_SHARE, Verdict};
pub use compare::{DiffReport, check_comparable};
pub use side::Side;
