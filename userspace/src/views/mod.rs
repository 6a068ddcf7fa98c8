//! The views. Each presents the timeline or the result of an analysis, and decides nothing itself.

pub mod csv;
pub mod export;
pub mod html;
pub mod json;
pub mod shown_frames;
#[cfg(test)]
mod tests;
pub mod text;
