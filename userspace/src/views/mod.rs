//! The views, which present the timeline or the result of an analysis as text, JSON, CSV or an export.

pub mod csv;
pub mod export;
pub mod html;
pub mod json;
pub mod shown_frames;
#[cfg(test)]
mod tests;
pub mod text;
