//! Limits the copies of user stacks that wait to be unwound.
//!
//! A sample has room for the whole size of stack that was asked for, and the part that the kernel did not fill is not
//! read. When too many bytes wait, a sample's copy of the stack is dropped, and the sample keeps the call chain that
//! the kernel found by frame pointers.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::BytesMut;

use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record::{Header, kind};
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::user_stack::UserStack;

pub struct StackBudget {
    /// The most bytes of stacks that may be held back to be put in order.
    held_limit_bytes: usize,
    /// The time of each pass whose samples are still held back, and the bytes of those samples' stacks.
    passes: VecDeque<(u64, usize)>,
    /// How many bytes of stacks the present pass may still take.
    room_bytes: usize,
}

impl StackBudget {
    pub fn new(held_limit_bytes: usize) -> Self {
        Self { held_limit_bytes, passes: VecDeque::new(), room_bytes: 0 }
    }

    /// Begins a pass at `time_ns`. Events up to `released_ns` are no longer held back, and the backlog has room for
    /// `room_bytes` of stacks.
    pub fn begin_pass(&mut self, time_ns: u64, released_ns: u64, room_bytes: usize) {
        self.passes.retain(|&(pass_ns, bytes)| pass_ns > released_ns && bytes > 0);
        let held_bytes = self.passes.iter().map(|&(_, bytes)| bytes).sum();
        self.room_bytes = room_bytes.min(self.held_limit_bytes.saturating_sub(held_bytes));
        self.passes.push_back((time_ns, 0));
    }

    /// Appends a record of `record_bytes` to `out`, and cuts a sample's stack down to the filled part, or drops the
    /// stack if the budget is spent. `copy` appends a range of the record's bytes. A sample of `attr` ends with the
    /// room for its stack, followed by the count of the bytes that were filled.
    pub fn take(
        &mut self,
        record_bytes: usize,
        copy: impl Fn(Range<usize>, &mut BytesMut),
        attr: &Attr,
        out: &mut BytesMut,
    ) {
        let start = out.len();
        // The stack's room may be smaller than `attr` asks for. A kernel thread's sample has no room, and a sample near
        // the largest size has less than was asked.
        let head_bytes = record_bytes.saturating_sub(attr.sample_stack_user as usize + 8);
        copy(0..head_bytes, out);
        let room = room_in(&out[start..], attr).or_else(|| {
            copy(head_bytes..record_bytes, out);
            room_in(&out[start..], attr)
        });
        let Some(room) = room.filter(|room| !room.is_empty() && room.end + 8 == record_bytes)
        else {
            return copy(out.len() - start..record_bytes, out);
        };
        out.truncate(start + room.start);
        copy(room.end..record_bytes, out);
        let filled_bytes = Cursor::new(&out[start + room.start..])
            .u64()
            .map_or(0, |filled| room.len().min(filled as usize));
        // At least 8 bytes are asked for, because a sample with no room at all means that its copy was dropped.
        let kept_bytes = self.allow(filled_bytes.next_multiple_of(8).max(8).min(room.len()));

        out.truncate(start + room.start - 8);
        out.extend_from_slice(&kept_bytes.to_le_bytes());
        if kept_bytes > 0 {
            copy(room.start..room.start + kept_bytes, out);
            out.extend_from_slice(&filled_bytes.to_le_bytes());
        }
        let size = (out.len() - start) as u16;
        out[start + 6..start + 8].copy_from_slice(&size.to_le_bytes());
    }

    /// Takes `bytes` from the pass's budget and returns that number, or returns zero if they do not all fit.
    fn allow(&mut self, bytes: usize) -> usize {
        let Some((_, taken_bytes)) = self.passes.back_mut().filter(|_| bytes <= self.room_bytes)
        else {
            return 0;
        };
        self.room_bytes -= bytes;
        *taken_bytes += bytes;
        bytes
    }
}

/// Returns where the room for the stack lies, if `head` is the start of a sample and reaches as far as that room.
fn room_in(head: &[u8], attr: &Attr) -> Option<Range<usize>> {
    Header::of(head).filter(|header| header.kind == kind::SAMPLE)?;
    let (stack, room_bytes) = UserStack::parse_registers(head, &Sample::parse(head, attr)?, attr)?;
    Some(stack.fields.end..stack.fields.end.checked_add(room_bytes)?)
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;
    use crate::testing::{stack_attr, stack_sample};

    #[test]
    fn a_stack_keeps_what_was_filled_until_too_many_are_held_back() {
        let mut budget = StackBudget::new(100);
        let trimmed = |budget: &mut StackBudget, sample_stack_user| {
            let attr = Attr { sample_stack_user, ..stack_attr() };
            let (record, mut records) =
                (stack_sample([1, 2, 3], &[7; 5], &[]).bytes, BytesMut::new());
            budget.take(
                record.len(),
                |range, out| out.extend_from_slice(&record[range]),
                &attr,
                &mut records,
            );
            assert_eq!(usize::from(Header::of(&records).unwrap().size), records.len());
            let sample = Sample::parse(&records, &attr).unwrap();
            let stack = UserStack::parse(&records, &sample, &attr).unwrap();
            assert_eq!(stack.fields.end, records.len());
            stack.bytes.map(|bytes| (bytes == [7_u64; 5].as_bytes(), stack.fields.len()))
        };
        let kept = Some((true, 88));
        budget.begin_pass(10, 0, 79);
        assert_eq!(
            [(); 2].map(|()| trimmed(&mut budget, 256)),
            [kept, None],
            "the backlog is full"
        );
        budget.begin_pass(20, 0, 1000);
        assert_eq!([(); 2].map(|()| trimmed(&mut budget, 256)), [kept, None], "too many are held");
        budget.begin_pass(30, 10, 1000);
        assert_eq!(trimmed(&mut budget, 256), kept);
        budget.begin_pass(40, 30, 1000);
        assert_eq!(trimmed(&mut budget, 264), kept, "the kernel gave less room than was asked");
    }
}
