//! The list of names that slices and heat-map cells refer to by index, and the tones in which the page draws them.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::text::shortened;

const NAMES_LIMIT: usize = 8000;
/// The index of the name of a slice that merges slices of several names.
pub const MANY: usize = 0;
const LEFT_OUT: usize = 1;

/// What a stretch of time was. The style sheet has a colour of the same name for each tone but `Thread`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    /// A whole request or delay, of which the other tones are parts.
    Whole,
    Run,
    Wait,
    Quota,
    Stall,
    Blocked,
    Queue,
    Call,
    Parked,
    Unknown,
    /// A thread on a CPU's lane, whose colour comes from its name.
    Thread,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Names {
    all: Vec<(String, Tone)>,
    #[serde(skip)]
    places: FxHashMap<(String, Tone), usize>,
}

impl Names {
    pub fn new() -> Self {
        let fixed = [("many short slices", Tone::Whole), ("(name left out)", Tone::Unknown)];
        Self {
            all: fixed.map(|(name, tone)| (name.to_owned(), tone)).into(),
            places: FxHashMap::default(),
        }
    }

    pub fn place_of(&mut self, name: String, tone: Tone) -> usize {
        let key = (name, tone);
        match self.places.get(&key) {
            Some(&place) => place,
            None if self.all.len() >= NAMES_LIMIT => LEFT_OUT,
            None => {
                self.all.push((shortened(key.0.as_bytes()), tone));
                *self.places.entry(key).or_insert(self.all.len() - 1)
            }
        }
    }
}
