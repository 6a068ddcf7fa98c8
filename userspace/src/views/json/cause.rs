//! The interrupt or the limit that caused a wait, as `explain` and `blame` have it in JSON.

use serde::Serialize;

use crate::events::Limit;
use crate::text::for_json;
use crate::timeline::Cause;

/// A key that does not apply, or is not known, is left out.
#[derive(Default, Serialize)]
pub struct CauseKeys {
    /// Of an interrupt.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quota_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    period_ns: Option<u64>,
}

impl From<&Cause> for CauseKeys {
    fn from(cause: &Cause) -> Self {
        match cause {
            Cause::Interrupt { name, .. } => {
                Self { name: Some(for_json(name.bytes())), ..Self::default() }
            }
            Cause::Throttled { limit, cgroup, quota } => Self {
                name: None,
                limit: Some(*limit),
                cgroup: cgroup.as_ref().map(|cgroup| for_json(&cgroup.path)),
                quota_ns: quota.map(|quota| quota.quota_ns),
                period_ns: quota.map(|quota| quota.period_ns),
            },
            _ => Self::default(),
        }
    }
}
