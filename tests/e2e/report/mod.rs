//! `perfweave report` on problems that were made on purpose. Its first sentence must name the cause.

mod files;
mod investigations;
mod judge;
mod requests;
mod schedules;
mod threads;
