//! Prepares the findings that open the page.

use serde::Serialize;

use super::examples;
use super::waterfall::sentence;
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::findings::Finding;
use crate::views::text::findings::summary;

#[derive(Serialize)]
pub struct FindingData {
    kind: &'static str,
    sentence: String,
    lost_ns: u64,
    /// The id of the finding's example.
    example: Option<String>,
    command: Option<String>,
}

pub fn describe(example: &ExplainedDelay) -> FindingData {
    FindingData {
        kind: if example.request.is_some() { "request" } else { "delay" },
        sentence: sentence(&summary(&Finding::of_delay(example))) + ".",
        lost_ns: example.duration_ns(),
        example: Some(examples::id(example)),
        command: None,
    }
}
