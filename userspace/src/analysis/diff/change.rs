//! Decides whether the difference between two figures counts as a change.

use serde::Serialize;

use super::series::Estimate;

/// Two runs of the same load can differ by up to this share of the larger figure, however steady each run is.
pub const USUAL_SHARE: f64 = 0.25;
pub const STANDARD_ERRORS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Same,
    /// The recordings cannot tell whether the figure changed, as when a difference rests on too few events.
    Uncertain,
    Changed,
}

pub struct Change {
    /// The name of the figure in JSON.
    pub key: String,
    /// The name of the figure in text.
    pub title: String,
    /// Whether this figure is a part of the nearest figure before it that is not itself a part.
    pub is_part: bool,
    pub before: f64,
    pub after: f64,
    pub verdict: Verdict,
}

impl Change {
    /// Judges the difference between two estimates. A difference of `least` or less counts as no change.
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

    /// Turns a verdict of `Same` into `Uncertain`, for a figure that is known too roughly to be called the same.
    pub fn doubting_sameness(self) -> Self {
        Self { verdict: self.verdict.max(Verdict::Uncertain), ..self }
    }

    /// Turns a verdict of `Changed` into `Uncertain` if time that the figure leaves out could explain half of the
    /// change. `hidden` is how much more is left out after than before. The figure may look smaller in one recording
    /// only because that recording hides more.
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
