//! The reports as text for people.

pub mod blame;
pub mod caveats;
pub mod check;
pub mod delay;
pub mod delay_tree;
pub mod diff;
pub mod explain;
pub mod findings;
pub mod latency;
pub mod likeness;
pub mod next_command;
mod next_step;
pub mod not_shown;
pub mod omissions;
pub mod parking;
pub mod repair;
pub mod report;
pub mod requests;
pub mod resources;
pub mod rows;
pub mod servers;
pub mod stack;
