//! Reads a made-up process, whole and damaged. The end-to-end tests read real ones.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::{any, prop_assert, prop_oneof, proptest};
use zerocopy::IntoBytes;

use super::function_table::Table;
use super::landmarks::Landmarks;
use super::offsets::Offsets;
use super::reasons::{self, Reasons};
use super::scheduler::Goroutines;
use super::stack;
use super::world::World;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Scheduler, TaskState, TaskWaitKind as Kind};
use crate::programs::unwind::registers::Processor;

/// Each function with the size of its frame.
const FUNCTIONS: [(&str, u8); 8] = [
    ("runtime.gopark", 8),
    ("sync.(*Mutex).lockSlow", 8),
    ("runtime.gcStart", 8),
    ("runtime.asyncPreempt2", 8),
    ("runtime.asyncPreempt", 8),
    ("main.leaf", 0),
    ("main.serve", 8),
    ("runtime.goexit", 0),
];
const REASONS: [&str; 4] = ["", "chan receive", "IO wait", "semacquire"];
const OFFSETS: Offsets = Offsets {
    bytes: 80,
    id: 0,
    status: 8,
    reason: 16,
    m: 24,
    stack_low: 32,
    stack_high: 40,
    pc: 48,
    sp: 56,
    fp: 64,
    lr: 72,
    current_in_m: 0,
    has_parent: true,
};
const ID: u64 = 7;
const RUNNABLE: u64 = 1;
const WAITING: u64 = 4;

/// The linker's addresses of the parts of the process. The table of functions is at zero.
const NAMES: u64 = 0x200;
const REASON_LIST: u64 = 0x400;
const WORLD: World = World { stop_flag: 0x500, collector_semaphore: 0x508 };
const G: u64 = 0x600;
const STACK: u64 = 0x700;
const END: u64 = 0x800;
const BIAS: u64 = 0x5000_0000;

#[derive(Clone)]
struct Process(Vec<u8>);

impl Process {
    /// Makes a process whose one goroutine has the given stack, innermost first.
    fn new(status: u64, reason: &str, stack: &[&str]) -> Self {
        let mut process = Self(vec![0; END as usize]);
        process.put(0, &[0x0801_0000_ffff_fff1, 8, 0, 0x1000, NAMES, 0, 0, NAMES, 0x48]);
        for (index, (name, frame_bytes)) in (0u32..).zip(FUNCTIONS) {
            let (description, text) = (0x50 + 20 * index, 32 * index);
            process.put_bytes(
                0x48 + 8 * u64::from(index),
                [index << 8, description, (index + 1) << 8].as_bytes(),
            );
            process.put_bytes(0x48 + u64::from(description), [0, text, 0, 0, text + 28].as_bytes());
            process.put_bytes(NAMES + u64::from(text), name.as_bytes());
            process.put_bytes(NAMES + u64::from(text) + 28, &[2 * (frame_bytes + 1), 0x7f]);
        }
        for (index, words) in (0..).zip(REASONS) {
            let text = REASON_LIST + 0x80 + 16 * index;
            process.put(REASON_LIST + 16 * index, &[text, words.len() as u64]);
            process.put_bytes(text, words.as_bytes());
        }
        let (mut words, mut fp) = (Vec::new(), 0);
        for pair in stack.windows(2).rev() {
            words.insert(0, address_in(pair[1]));
            if pair[0] != "main.leaf" {
                words.insert(0, fp);
                fp = BIAS + END - 8 * words.len() as u64;
            }
        }
        let sp = END - 8 * words.len() as u64;
        process.put(sp, &words);
        let reason = REASONS.iter().position(|&it| it == reason).unwrap() as u64;
        process.put(
            G,
            &[ID, status, reason, 0, BIAS + STACK, BIAS + END, address_in(stack[0]), BIAS + sp, fp],
        );
        process
    }

    fn locking() -> Self {
        Self::new(
            WAITING,
            "semacquire",
            &["runtime.gopark", "sync.(*Mutex).lockSlow", "main.serve", "runtime.goexit"],
        )
    }

    fn preempted() -> Self {
        Self::new(RUNNABLE, "", &PREEMPTED)
    }

    fn put(&mut self, address: u64, words: &[u64]) {
        self.put_bytes(address, words.as_bytes());
    }

    fn put_bytes(&mut self, address: u64, bytes: &[u8]) {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn with(mut self, address: u64, word: u64) -> Self {
        self.put(address, &[word]);
        self
    }

    fn state(&self) -> Option<TaskState> {
        state_in(self, Processor::X86_64)
    }

    fn wait(&self) -> (Kind, String) {
        let Some(TaskState::Waiting { kind, reason, .. }) = self.state() else {
            panic!("not waiting")
        };
        (kind, reason.to_string())
    }
}

const PREEMPTED: [&str; 5] =
    ["runtime.asyncPreempt2", "runtime.asyncPreempt", "main.leaf", "main.serve", "runtime.goexit"];

impl Memory for Process {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        vec![(BIAS, &self.0)].fill(address, buffer)
    }
}

fn address_in(function: &str) -> u64 {
    BIAS + 0x1010 + 0x100 * FUNCTIONS.iter().position(|&(name, _)| name == function).unwrap() as u64
}

fn state_in(memory: &dyn Memory, processor: Processor) -> Option<TaskState> {
    let binary = &vec![(0, Process::locking().0)];
    let table = Table::at(binary, 0, None).unwrap();
    let goroutines = Goroutines {
        processor,
        thread_local: None,
        offsets: OFFSETS,
        reasons: Reasons::at(binary, REASON_LIST).unwrap(),
        world: Some(WORLD),
        landmarks: Landmarks::find(binary, &table, reasons::landmarks().chain(stack::LANDMARKS)),
        table,
    };
    goroutines.task(memory, BIAS + G, ID, BIAS)
}

#[test]
fn a_semaphore_is_named_after_its_user_even_while_the_stack_is_scanned() {
    let mutex = (Kind::Lock, "sync.Mutex.Lock".into());
    assert_eq!(Process::locking().wait(), mutex);
    assert_eq!(Process::locking().with(G + 8, 0x1000 | WAITING).wait(), mutex);
    let under = |user| {
        Process::new(WAITING, "semacquire", &["runtime.gopark", user, "runtime.goexit"]).wait()
    };
    assert_eq!(under("runtime.gcStart"), (Kind::GarbageCollection, "garbage collection".into()));
    assert_eq!(under("main.serve"), (Kind::Lock, "semacquire".into()));
}

#[test]
fn the_caller_of_a_function_without_a_frame_is_not_skipped() {
    for (stack, interrupted) in [(&PREEMPTED[..], Some(2)), (&PREEMPTED[2..], None)] {
        let places = stack.iter().enumerate();
        let frames = places
            .map(|(at, name)| address_in(name) + u64::from(Some(at) == interrupted))
            .collect();
        let ready = TaskState::Waiting {
            kind: Kind::Ready,
            reason: "runnable".into(),
            frames,
            is_whole: true,
        };
        assert_eq!(Process::new(RUNNABLE, "", stack).state(), Some(ready));
    }
}

#[test]
fn a_stopped_world_is_blamed_only_for_goroutines_that_could_run() {
    let stopped = |process: Process, semaphore| {
        process.with(WORLD.stop_flag, 1).with(WORLD.collector_semaphore, semaphore).wait().0
    };
    assert_eq!(stopped(Process::preempted(), 0), Kind::GarbageCollection);
    assert_eq!(stopped(Process::preempted(), 1), Kind::Other);
    assert_eq!(stopped(Process::locking(), 0), Kind::Lock);
}

#[test]
fn a_goroutine_that_has_ended_or_has_a_thread_has_no_wait() {
    let with = |offset: u16, word| Process::locking().with(G + u64::from(offset), word).state();
    assert_eq!([with(OFFSETS.id, ID + 1), with(OFFSETS.status, 6)], [None, None]);
    let on_thread = [with(OFFSETS.status, 2), with(OFFSETS.status, 3), with(OFFSETS.m, BIAS)];
    assert_eq!(on_thread, [const { Some(TaskState::OnThread) }; 3]);
}

#[test]
fn a_goroutine_that_moves_while_it_is_read_has_no_state() {
    /// Gives the second process from the second read on.
    struct Changing([Process; 2], Cell<usize>);
    impl Memory for Changing {
        fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
            self.0[self.1.replace(1)].fill(address, buffer)
        }
    }
    let changing = Changing([Process::locking(), Process::preempted()], Cell::new(0));
    assert_eq!(state_in(&changing, Processor::X86_64), None);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn damage_gives_a_bounded_stack_that_is_whole_only_if_it_ends_as_one(
        is_locking: bool,
        is_arm64: bool,
        damage in vec(
            (prop_oneof![0..0x140u64, G..G + 80, END - 80..END], prop_oneof![any::<u64>(), BIAS + END - 80..BIAS + END, 0..16u64]),
            1..6,
        ),
    ) {
        let whole = if is_locking { Process::locking() } else { Process::preempted() };
        let process = damage.into_iter().fold(whole, |process, (at, word)| process.with(at & !7, word));
        let processor = if is_arm64 { Processor::Arm64 } else { Processor::X86_64 };
        if let Some(TaskState::Waiting { frames, is_whole, .. }) = state_in(&process, processor) {
            prop_assert!(frames.len() as u64 <= (END - STACK) / 8);
            prop_assert!(!is_whole || frames[frames.len() - 1] >> 8 == address_in("runtime.goexit") >> 8);
        }
    }
}
