//! A finding, in the form that every report's JSON shares.

use serde::Serialize;

use super::resource::KnownWait;
use crate::analysis::findings::{self, Kind};
use crate::views::text;

#[derive(Serialize)]
pub struct Finding {
    kind: Kind,
    summary: String,
    lost_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    known_wait: Option<KnownWait>,
}

impl From<&findings::Finding> for Finding {
    fn from(finding: &findings::Finding) -> Self {
        Self {
            kind: finding.kind,
            summary: text::findings::summary(finding),
            lost_ns: finding.lost_ns(),
            known_wait: finding.known_wait().map(KnownWait::from),
        }
    }
}
