//! Reads the memory of a blocked thread, without stopping the thread and without hanging where it does.
//!
//! A process can be stuck while its memory map is locked, and a reader of its memory is then stuck too. So a helper thread
//! does the reading, and is left behind if it does not answer.

use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use super::{read_text, sys};
use crate::events::perf_data::record::TaskId;

const TIME_LIMIT: Duration = Duration::from_millis(500);
/// Nothing more is read while this many helpers are stuck.
const STUCK_LIMIT: usize = 4;

/// The system call that a thread is blocked in, as /proc shows it.
pub struct BlockedCall {
    /// The number is -1 for a page fault.
    pub number: i64,
    pub first_argument: u64,
    pub stack_pointer: u64,
}

impl BlockedCall {
    /// Returns `None` if the thread is running or gone.
    pub fn of(tid: u32) -> Option<Self> {
        let text = read_text(format!("/proc/{tid}/syscall"))?;
        let words = Vec::from_iter(text.split(' '));
        let [number, first_argument, ..] = words[..] else { return None };
        let value = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let (first_argument, stack_pointer) =
            (value(first_argument)?, value(words[words.len() - 2])?);
        Some(Self { number: number.parse().ok()?, first_argument, stack_pointer })
    }
}

pub enum StackCopy {
    Read(Vec<u8>),
    /// The thread is no longer in the block.
    Moved,
    Unreadable,
}

/// Copies up to `bytes` of the stack of a thread that is blocked with this stack pointer.
pub fn copy_stack(tid: u32, stack_pointer: u64, bytes: usize) -> StackCopy {
    let mut stack = vec![0; bytes];
    let read_bytes = sys::read_memory_of(tid, stack_pointer, &mut stack);
    match (BlockedCall::of(tid), read_bytes) {
        (Some(call), Ok(read_bytes @ 8..)) if call.stack_pointer == stack_pointer => {
            stack.truncate(read_bytes / 8 * 8);
            StackCopy::Read(stack)
        }
        (_, Err(error)) if error.raw_os_error() != Some(libc::ESRCH) => StackCopy::Unreadable,
        _ => StackCopy::Moved,
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Runs the readings on the helper thread.
#[derive(Default)]
pub struct Reader {
    jobs: Option<Sender<Job>>,
    /// The helpers that were left behind, each with the process that it was reading.
    stuck: Vec<(u32, std::thread::JoinHandle<()>)>,
    helper: Option<std::thread::JoinHandle<()>>,
}

impl Reader {
    /// Returns the result of `read`, or `None` if the task's process cannot be read in time.
    pub fn run<T: Send + 'static>(
        &mut self,
        task: TaskId,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.stuck.retain(|(_, helper)| !helper.is_finished());
        if self.stuck.len() >= STUCK_LIMIT || self.stuck.iter().any(|&(pid, _)| pid == task.pid) {
            return None;
        }
        if self.jobs.is_none() {
            let (sender, jobs) = mpsc::channel::<Job>();
            let helper = std::thread::Builder::new().name("perfweave-peek".into());
            self.helper = Some(helper.spawn(|| jobs.into_iter().for_each(|job| job())).ok()?);
            self.jobs = Some(sender);
        }
        let (sender, result) = mpsc::sync_channel(1);
        self.jobs.as_ref()?.send(Box::new(move || _ = sender.send(read()))).ok()?;
        let result = result.recv_timeout(TIME_LIMIT).ok();
        if result.is_none() {
            self.jobs = None;
            self.stuck.extend(self.helper.take().map(|helper| (task.pid, helper)));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_holds_a_reading_up_is_left_alone_and_others_are_still_read() {
        let (mut reader, (_release, released)) = (Reader::default(), mpsc::channel::<()>());
        let [stuck, other] = [1, 2].map(TaskId::main_thread);
        assert_eq!(reader.run(stuck, move || released.recv().is_ok()), None);
        assert_eq!([stuck, other].map(|task| reader.run(task, || 7)), [None, Some(7)]);
    }
}
