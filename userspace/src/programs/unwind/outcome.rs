//! The outcome of unwinding a stack, which says how far the walk got, and the counts of those outcomes.

use indicatif::HumanCount;

use super::expression::StepError;
use crate::text::share_whole;

/// The most user frames in a chain.
pub const FRAMES_LIMIT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The chain reaches the entry point of the thread or the fiber.
    Whole,
    /// The stack goes on beyond the bytes that were copied.
    OutOfStack,
    /// The walk met code that has no unwind table, or a damaged one, and no frame pointer.
    NoTable,
    /// The walk stopped early after it met code whose unwind table did not fit in the table cache.
    NoRoom,
    /// The stack has more than [`FRAMES_LIMIT`] frames.
    TooDeep,
    /// The stack's bytes were dropped because the recorder was behind, so the chain follows only frame pointers.
    Overload,
}

impl Outcome {
    /// The names of the outcomes in metrics, in the order of the variants.
    pub const NAMES: [&str; 6] =
        ["whole", "out_of_stack", "no_table", "no_room", "too_deep", "overload"];
}

impl From<StepError> for Outcome {
    fn from(error: StepError) -> Self {
        match error {
            StepError::OutOfStack => Self::OutOfStack,
            StepError::BadRule => Self::NoTable,
        }
    }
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

    /// Returns a sentence such as `99.7% of 12,345 stacks are whole`, or `None` if there were no stacks.
    pub fn share_whole(&self) -> Option<String> {
        share_whole(self.of(Outcome::Whole), self.0.iter().sum(), "stack")
    }

    /// Returns the lines for a summary: the share of whole stacks, and why the others are not whole. `remedy` is added
    /// to the line about stacks that went beyond the copied bytes.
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
