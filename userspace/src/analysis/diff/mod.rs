//! `perfweave diff`: what changed between two recordings, and whether the change exceeds their own variation.

pub mod change;
pub mod compare;
mod matching;
pub mod requests;
mod series;
pub mod side;

pub use change::{STANDARD_ERRORS, USUAL_SHARE};
pub use compare::{DiffReport, check_comparable};
pub use side::Side;
