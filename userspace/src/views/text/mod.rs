//! The reports as text for people.

pub mod blame;
pub mod check;
pub mod delay;
pub mod diff;
pub mod explain;
pub mod findings;
pub mod latency;
pub mod next_command;
pub mod not_shown;
pub mod omissions;
pub mod parking;
pub mod repair;
pub mod requests;
pub mod resources;
pub mod rows;
pub mod servers;
