//! Continues a chain with the frames that the kernel found by frame pointers. The kernel read the process's memory itself,
//! so its chain goes on beyond the copy of the stack, and onto other stacks: from Go's system stack to the goroutine's, or
//! from a signal's stack to the thread's.

use super::class::Class;
use super::expression::Frame;
use super::registers::{Processor, Registers};
use crate::events::perf_data::sample::{Mode, Sample};

/// Returns the user frames that the kernel found, innermost first.
pub fn user_frames(sample: &Sample) -> impl Iterator<Item = u64> {
    let frames = sample.chain.frames(sample.mode);
    frames.filter(|&(mode, _)| mode == Mode::User).map(|(_, address)| address)
}

/// Returns the kernel's frames from the one at which it came to the frame pointer of `last`, or `None` if it did not come
/// there. `sampled` are the registers that it began with.
pub fn frames_from(
    sample: &Sample,
    sampled: Registers,
    Frame { processor, registers: last, stack, .. }: Frame,
) -> Option<(u64, impl Iterator<Item = u64>)> {
    // A frame pointer that leads back into the frames that were walked would repeat them.
    if (stack.start..last.sp).contains(&last.fp) && stack.word_at(last.fp).is_some() {
        return None;
    }
    let return_at = |fp: u64| stack.word_at(fp.checked_add(8)?);
    let mut frames = user_frames(sample).peekable();
    let (mut fp, mut ip) = (sampled.fp, frames.next_if_eq(&sampled.ip)?);
    // At a uprobe on a function's first instruction, newer kernels add the return address from the top of the stack.
    let on_top =
        stack.word_at(sampled.sp).filter(|&top| Some(top) != return_at(fp) && last != sampled);
    ip = on_top.and_then(|top| frames.next_if_eq(&top)).unwrap_or(ip);
    while fp != last.fp {
        let signed = return_at(fp)?;
        ip = frames.next_if(|&ip| processor.without_signature(signed).any(|it| it == ip))?;
        fp = stack.word_at(fp)?;
    }
    Some((ip, frames))
}

/// Appends those of `frames` that `class_of_caller` finds in code. Returns whether they reach the entry point with none
/// missing. The kernel skips the caller of a function that keeps no frame pointer. `class` is that of the chain's last frame.
pub fn append(
    chain: &mut Vec<u64>,
    frames: impl Iterator<Item = u64>,
    (processor, mut class): (Processor, Class),
    mut class_of_caller: impl FnMut(u64) -> Option<Class>,
) -> bool {
    let (mut is_complete, mut first_gap) = (true, None);
    for address in frames {
        // Code may save the frame pointer apart from its return address, as Go's way in from C does. What follows such a
        // gap is junk, unless it leads to the entry point.
        let Some(callers_class) = class_of_caller(address) else {
            (is_complete, first_gap) = (false, first_gap.or(Some(chain.len())));
            continue;
        };
        is_complete &= class.keeps_frame_pointer(processor);
        let is_fiber_entry = matches!(callers_class, Class::NoCall { .. })
            && first_gap.is_none()
            && !class.lacks_rules()
            && class.keeps_frame_pointer(processor);
        chain.push(if is_fiber_entry { inside_fiber_entry(address) } else { address });
        if is_fiber_entry || callers_class.of_code() == Class::Outermost {
            return is_complete;
        }
        class = callers_class;
    }
    chain.truncate(first_gap.unwrap_or(chain.len()));
    false
}

/// Readers name a return address by the byte before it, which for a fiber's entry is in some other function. So the chain
/// gets the next address.
pub fn inside_fiber_entry(return_address: u64) -> u64 {
    return_address.wrapping_add(1)
}
