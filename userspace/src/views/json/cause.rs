//! The JSON keys for the interrupt or the limit that caused a wait, which `explain` and `blame` share.

use serde::Serialize;

use crate::events::Limit;
use crate::text::for_json;
use crate::timeline::Cause;

/// The keys that describe a cause. A key that does not apply, or whose value is not known, is left out.
#[derive(Default, Serialize)]
pub struct CauseKeys {
    /// The name of the interrupt.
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
