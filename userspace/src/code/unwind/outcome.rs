//! How far each stack was unwound.

use indicatif::HumanCount;

use crate::text::count;

/// The most user frames in a chain.
pub const FRAMES_LIMIT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It reaches the thread's entry point.
    Whole,
    /// It goes on beyond the bytes that were copied.
    OutOfStack,
    /// It met code with no table or a damaged one, and no frame pointer.
    NoTable,
    /// The same, because the table cache was full.
    NoRoom,
    /// It has more frames than a chain may.
    TooDeep,
    /// Its bytes were dropped because the recorder was behind, so it follows frame pointers.
    Overload,
}

impl Outcome {
    /// As in metrics, in the order of the variants.
    pub const NAMES: [&str; 6] =
        ["whole", "out_of_stack", "no_table", "no_room", "too_deep", "overload"];
}

/// How many stacks had each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackCounts(pub [u64; Outcome::NAMES.len()]);

impl StackCounts {
    pub fn add(&mut self, outcome: Outcome) {
        self.0[outcome as usize] += 1;
    }

    fn of(&self, outcome: Outcome) -> u64 {
        self.0[outcome as usize]
    }

    /// As in `99.7% of 12,345 stacks are whole`. `None` if there were none.
    pub fn share_whole(&self) -> Option<String> {
        let total: u64 = self.0.iter().sum();
        // Rounded down, so that 100% means all.
        let thousandths = (1000 * u128::from(self.of(Outcome::Whole))).checked_div(total.into())?;
        let stacks = count(total, "stack");
        Some(format!("{}.{}% of {stacks} are whole", thousandths / 10, thousandths % 10))
    }

    /// That share, and why the others are not, for a summary. `remedy` is for too small a copy.
    pub fn lines(&self, remedy: &str) -> Vec<String> {
        let reasons = [
            (Outcome::OutOfStack, format!("went beyond the copied bytes{remedy}")),
            (Outcome::NoTable, "met code with no usable unwind table or frame pointer".into()),
            (Outcome::NoRoom, "needed a table that there was no memory for".into()),
            (Outcome::TooDeep, format!("had over {FRAMES_LIMIT} frames")),
            (Outcome::Overload, "fell back to frame pointers under load; try a lower -F".into()),
        ];
        let reasons = reasons.into_iter().filter(|&(outcome, _)| self.of(outcome) > 0);
        let reasons =
            reasons.map(|(outcome, why)| format!("    {} {why}", HumanCount(self.of(outcome))));
        self.share_whole().map(|share| format!("  {share}")).into_iter().chain(reasons).collect()
    }
}
