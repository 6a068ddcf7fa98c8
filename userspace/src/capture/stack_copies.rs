//! Limits the copies of user stacks that wait to be unwound.
//!
//! A sample has room for the whole size that was asked for, and the part that the kernel did not fill
//! is cut off. When too many bytes wait, the copy is dropped, and the sample keeps the chain that the
//! kernel found by frame pointers.

use std::collections::VecDeque;

use bytes::BytesMut;

use crate::format::attr::Attr;
use crate::format::record::{Header, kind};
use crate::format::sample::Sample;
use crate::format::user_stack::UserStack;

pub struct StackBudget {
    /// The most that may be held back to be put in order.
    held_limit_bytes: usize,
    /// The time of each pass whose samples are still held back, and the bytes of their stacks.
    passes: VecDeque<(u64, usize)>,
    /// What the present pass may still take.
    room_bytes: usize,
}

impl StackBudget {
    pub fn new(held_limit_bytes: usize) -> Self {
        Self { held_limit_bytes, passes: VecDeque::new(), room_bytes: 0 }
    }

    /// Events up to `released_ns` are no longer held back, and the backlog has room for `room_bytes`.
    pub fn begin_pass(&mut self, time_ns: u64, released_ns: u64, room_bytes: usize) {
        self.passes.retain(|&(pass_ns, bytes)| pass_ns > released_ns && bytes > 0);
        let held_bytes = self.passes.iter().map(|&(_, bytes)| bytes).sum();
        self.room_bytes = room_bytes.min(self.held_limit_bytes.saturating_sub(held_bytes));
        self.passes.push_back((time_ns, 0));
    }

    /// Trims the last of `records`, which begins at `start`. A sample of `attr` ends with its stack.
    pub fn trim(&mut self, records: &mut BytesMut, start: usize, attr: &Attr) -> Option<()> {
        let record = &records[start..];
        let sample = Sample::parse(record, attr)
            .filter(|_| Header::of(record).is_some_and(|header| header.kind == kind::SAMPLE))?;
        let stack = UserStack::parse(record, &sample, attr)?;
        let (size_at, copied_bytes) = (start + stack.size_at, stack.bytes?.len());
        // No room at all would mean that the copy was dropped.
        let needed_bytes = copied_bytes.next_multiple_of(8).max(8);
        let kept_bytes = if needed_bytes <= self.room_bytes { needed_bytes } else { 0 };
        self.room_bytes -= kept_bytes;
        self.passes.back_mut()?.1 += kept_bytes;

        records[size_at..][..8].copy_from_slice(&kept_bytes.to_le_bytes());
        records.truncate(size_at + 8 + kept_bytes);
        if kept_bytes > 0 {
            records.extend_from_slice(&copied_bytes.to_le_bytes());
        }
        let size = (records.len() - start) as u16;
        records[start + 6..start + 8].copy_from_slice(&size.to_le_bytes());
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{stack_attr, stack_sample};

    #[test]
    fn a_stack_keeps_what_was_filled_until_too_many_are_held_back() {
        let (mut budget, attr) = (StackBudget::new(100), stack_attr());
        let trimmed = |budget: &mut StackBudget| {
            let mut records = BytesMut::from(&stack_sample([1, 2, 3], &[7; 5], &[]).bytes[..]);
            budget.trim(&mut records, 0, &attr).unwrap();
            assert_eq!(usize::from(Header::of(&records).unwrap().size), records.len());
            let sample = Sample::parse(&records, &attr).unwrap();
            let stack = UserStack::parse(&records, &sample, &attr).unwrap();
            assert_eq!(stack.fields.end, records.len());
            stack.bytes.map(|bytes| (bytes.len(), stack.fields.end - stack.size_at))
        };
        let kept = Some((40, 56));
        budget.begin_pass(10, 0, 79);
        assert_eq!([(); 2].map(|()| trimmed(&mut budget)), [kept, None], "the backlog is full");
        budget.begin_pass(20, 0, 1000);
        assert_eq!([(); 2].map(|()| trimmed(&mut budget)), [kept, None], "too many are held");
        budget.begin_pass(30, 10, 1000);
        assert_eq!(trimmed(&mut budget), kept);
    }
}
