//! Continues a chain with the frames that the kernel found by frame pointers. The kernel read the process's memory itself,
//! so its chain goes on beyond the copy of the stack, and onto other stacks: from Go's system stack to the goroutine's, or
//! from a signal's stack to the thread's.

use super::class::Class;
use super::registers::{Processor, Registers, Stack};
use crate::events::perf_data::sample::{Mode, Sample};

/// Returns the user frames that the kernel found, innermost first.
pub fn user_frames(sample: &Sample) -> impl Iterator<Item = u64> {
    let frames = sample.chain.frames(sample.mode);
    frames.filter(|&(mode, _)| mode == Mode::User).map(|(_, address)| address)
}

/// Where the kernel's walk and ours meet.
pub struct Meeting {
    /// How many of the kernel's frames lie before the meeting.
    pub passed: usize,
    /// The last of those frames.
    pub last_ip: u64,
}

/// Returns the point at which the kernel, which began with the `sampled` registers, came to the frame pointer of `last`.
pub fn meeting(sampled: Registers, last: Registers, stack: Stack) -> Option<Meeting> {
    // A frame pointer that leads back into the frames that were walked would repeat them.
    if (stack.start..last.sp).contains(&last.fp) && stack.word_at(last.fp).is_some() {
        return None;
    }
    let next = |&(fp, _): &(u64, u64)| {
        let next = stack.word_at(fp).filter(|&next| next > fp || next == last.fp)?;
        Some((next, stack.word_at(fp.checked_add(8)?)?))
    };
    let mut steps = std::iter::successors(Some((sampled.fp, sampled.ip)), next).zip(1..);
    steps.find_map(|((fp, last_ip), passed)| (fp == last.fp).then_some(Meeting { passed, last_ip }))
}

/// Appends `frames` for as long as `class_of_caller` finds them in code. Returns whether they reach the entry point with none
/// missing. The kernel skips the caller of a function that keeps no frame pointer. `class` is that of the chain's last frame.
pub fn append(
    chain: &mut Vec<u64>,
    frames: impl Iterator<Item = u64>,
    (processor, mut class): (Processor, Class),
    mut class_of_caller: impl FnMut(u64) -> Option<Class>,
) -> bool {
    let mut is_complete = true;
    for address in frames {
        let Some(callers_class) = class_of_caller(address) else { break };
        is_complete &= class.keeps_frame_pointer(processor);
        let is_fiber_entry = matches!(callers_class, Class::NoCall { .. })
            && class.of_code() != Class::Undescribed
            && class.keeps_frame_pointer(processor);
        chain.push(if is_fiber_entry { inside_fiber_entry(address) } else { address });
        if is_fiber_entry || callers_class == Class::Outermost {
            return is_complete;
        }
        class = callers_class;
    }
    false
}

/// Readers name a return address by the byte before it, which for a fiber's entry is in some other function. So the chain
/// gets the next address.
pub fn inside_fiber_entry(return_address: u64) -> u64 {
    return_address.wrapping_add(1)
}
