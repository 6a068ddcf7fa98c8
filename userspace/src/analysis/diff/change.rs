//! When a difference counts as a change.

use serde::Serialize;

use super::series::Estimate;

/// Two runs of one load differ by up to this share of the larger, however steady each is.
pub const USUAL_SHARE: f64 = 0.25;
pub const STANDARD_ERRORS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Same,
    /// The recordings cannot tell, as where a difference rests on too few events.
    Uncertain,
    Changed,
}

pub struct Change {
    /// Its key in JSON, and its words.
    pub key: String,
    pub title: String,
    /// Whether it is a part of the figure before it.
    pub is_part: bool,
    pub before: f64,
    pub after: f64,
    pub verdict: Verdict,
}

impl Change {
    /// A difference under `least` is of no interest.
    pub fn new(key: &str, title: &str, [before, after]: [Estimate; 2], least: f64) -> Self {
        let (difference, larger) =
            ((after.value - before.value).abs(), after.value.max(before.value));
        let noise = STANDARD_ERRORS * before.error.hypot(after.error);
        let verdict = match difference {
            _ if difference <= least.max(USUAL_SHARE * larger) => Verdict::Same,
            _ if difference > noise.hypot(USUAL_SHARE * larger) => Verdict::Changed,
            _ => Verdict::Uncertain,
        };
        let (key, title) = (key.to_owned(), title.to_owned());
        Self { key, title, is_part: false, before: before.value, after: after.value, verdict }
    }

    /// For a figure that is known too roughly to be called the same.
    pub fn doubting_sameness(self) -> Self {
        Self { verdict: self.verdict.max(Verdict::Uncertain), ..self }
    }

    /// For a figure that leaves some time out, and `hidden` more of it after than before. That may be all that makes
    /// it look smaller in the recording that hides more.
    pub fn doubt_if_explained_by(&mut self, hidden: f64) {
        if self.verdict == Verdict::Changed && hidden / (self.before - self.after) >= 0.5 {
            self.verdict = Verdict::Uncertain;
        }
    }

    pub fn into_part(self) -> Self {
        Self { is_part: true, ..self }
    }

    pub fn size(&self) -> f64 {
        (self.after - self.before).abs()
    }
}
