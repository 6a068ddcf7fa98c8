//! How the probes read the state that a language's runtime keeps outside the native stack.
//!
//! The probes know no language. For each process that has a runtime, the recorder gives them a [`Recipe`], which says
//! where a few words lie. The probes copy those words, and the recorder decides what they mean. The walk is written here
//! because both use it: the probes on the current thread, and the recorder on a thread that stays blocked.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::lifecycle::{Header, Ids};

/// Stands for the offset of a field that a runtime does not have.
pub const NO_FIELD: u16 = u16::MAX;

/// The most processes that have a recipe at once.
pub const PROCESS_ENTRIES: u32 = 1 << 13;
/// Entries in the table of the functions that have been described, indexed by a function's key modulo this.
pub const DESCRIBED_ENTRIES: u32 = 1 << 16;
/// Entries in the table of where each thread's state was last found, indexed by tid modulo this.
pub const THREAD_ENTRIES: u32 = 1 << 12;
/// Entries in the table of [`Serving`], indexed by a socket's id modulo this.
pub const SERVING_ENTRIES: u32 = 1 << 13;

/// The most frames that are read of one interpreter's stack.
pub const FRAMES_LIMIT: usize = 256;
/// The most entries of a list of threads that are searched for the current thread.
pub const THREADS_LIMIT: usize = 896;
/// The fields of a frame must lie within its first so many words.
pub const FRAME_WORDS: usize = 16;
/// The fields of a function must lie within its first so many words.
pub const FUNCTION_WORDS: usize = 32;
/// How much is copied of each string object that names a function.
pub const TEXT_BYTES: usize = 512;
/// The most that is copied of a function's table of lines.
pub const TABLE_BYTES: usize = 8192;

/// A C library keeps a thread's descriptor at its thread pointer, or less than this far below it.
const DESCRIPTOR_BYTES: u64 = 4096;

/// Values of [`Recipe::kind`].
pub mod kind {
    /// The runtime is an interpreter, whose frames are a linked list.
    pub const FRAMES: u32 = 1;
    /// The runtime moves tasks of its own from thread to thread.
    pub const TASKS: u32 = 2;
}

/// Whether a thread holds the one lock under which its interpreter runs.
pub mod lock {
    /// The interpreter has no such lock.
    pub const NONE: u32 = 0;
    pub const HELD: u32 = 1;
    pub const RELEASED: u32 = 2;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Recipe {
    /// Of [`kind`]. It says which of `frames` and `tasks` is in use.
    pub kind: u32,
    /// The recorder's number for the runtime's binary, which comes back with each [`Description`].
    pub build: u32,
    /// How far the binary lies from the addresses that its linker gave it.
    pub bias: u64,
    pub frames: FrameRecipe,
    pub tasks: TaskRecipe,
}

/// Where an interpreter keeps its frames. Addresses are the linker's, and each other field is an offset in bytes.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FrameRecipe {
    /// The address of the pointer to the first group of threads. If `threads.next_group` is [`NO_FIELD`], only the main
    /// thread runs the interpreter, and this is the address of the pointer to its innermost frame.
    pub root: u64,
    pub threads: ThreadList,
    pub frame: FrameFields,
    pub function: FunctionFields,
}

/// A list of groups, each of which has a list of the states of its threads.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ThreadList {
    pub next_group: u16,
    pub first_thread: u16,
    pub next_thread: u16,
    /// Where a thread's state has the `pthread_t` of the thread.
    pub owner: u16,
    /// Where a thread's state has its innermost frame.
    pub frame: Path,
    /// How far after [`FrameRecipe::root`] lies the pointer to the state of the thread that holds the interpreter's lock.
    pub lock_holder: u16,
    /// If there is no such pointer: where a thread's state has flags, and the flag that says that it holds the lock.
    pub flags: u16,
    pub lock_flag: u16,
    pub padding: [u16; 3],
}

/// The way to a pointer: it lies at `first`, or if `second` is not [`NO_FIELD`], at `second` in what that points to.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Path {
    pub first: u16,
    pub second: u16,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FrameFields {
    /// How much of a frame is read. It must cover the other fields.
    pub bytes: u16,
    pub caller: u16,
    /// The pointer to the function. Its two low bits are ignored, since a runtime may keep a tag in them.
    pub function: u16,
    /// The word that says how far the function has got.
    pub position: u16,
    /// If this is not [`NO_FIELD`], the position is a pointer, and the number at this offset from there replaces it.
    pub position_field: u16,
    /// Nonzero if the position is an address within the function's own object, and is to be counted from its start.
    pub is_position_relative: u16,
    /// The frame's flags, which must not straddle two words.
    pub flags: u16,
    pub padding: u16,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FunctionFields {
    /// How much of a function is read. It must cover the other fields.
    pub bytes: u16,
    /// The words that together tell a function from any other that may come to lie at its address. They must not change
    /// while the function lives.
    pub identity: [u16; 5],
    /// The string objects whose lengths and hashes join the identity, since strings are freed and their addresses reused
    /// too. The first two have no [`Path::second`]. The last has one, or else is [`Path::NONE`].
    pub hashed_texts: [Path; 3],
    /// Where a string object has its length and its hash, side by side.
    pub text_hash: u16,
    /// The string objects that are copied to name the function. An unused one begins with [`NO_FIELD`].
    pub texts: [Path; 3],
    /// The pointer to the object that has the function's table of lines, or [`NO_FIELD`].
    pub table: u16,
    /// Where that object has the table's length, and where it has the table.
    pub table_length: u16,
    pub table_start: u16,
    /// The word with a number that no other function of the process has, or [`NO_FIELD`]. It stands in for the hashes, whose
    /// strings are seldom in the processor's cache and so take most of a walk's time.
    pub serial: u16,
    pub padding: u16,
}

/// Where a runtime keeps the task that a thread is running. Each field is an offset in bytes.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TaskRecipe {
    /// How far from the thread pointer the first pointer lies, unless a register has it.
    pub thread_local: i32,
    /// Where the kernel's `pt_regs` has the register with the first pointer, or [`NO_FIELD`].
    pub register: u16,
    /// Where the task has a number that no other task of its process ever has.
    pub id: u16,
    /// The way from the first pointer to the task.
    pub task: Path,
    pub padding: u32,
}

/// One frame of an interpreter.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Frame {
    pub address: u64,
    /// A digest of the function's identity, or zero if the frame has no function that can be read.
    pub key: u64,
    pub position: u32,
    /// The four bytes from [`FrameFields::flags`] on, as far as they lie in one word.
    pub flags: u32,
}

/// A thread's state at a sample. Its [`Frame`]s follow, innermost first.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Walk {
    /// The time is when the walk began, or for the end of a block the time of that sample.
    pub header: Header,
    pub ids: Ids,
    pub end_ns: u64,
    /// Whether the frames reach the outermost one.
    pub is_whole: u32,
    /// Of [`lock`].
    pub lock: u32,
}

/// Copies of what names a function. The copy of its table of lines follows.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Description {
    pub header: Header,
    pub ids: Ids,
    pub key: u64,
    pub bias: u64,
    pub address: u64,
    pub table_address: u64,
    pub build: u64,
    pub function: [u64; FUNCTION_WORDS],
    pub texts: [Text; 3],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Text {
    /// The address of the pointer to the string object, if [`Path::second`] led there, or else zero.
    pub pointer_address: u64,
    pub address: u64,
    /// How many of the bytes could be read.
    pub copied_bytes: u64,
    pub bytes: [u8; TEXT_BYTES],
}

/// The task that a thread is running.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RunningTask {
    pub header: Header,
    pub ids: Ids,
    /// Zero if the thread is running the runtime's own code.
    pub task_id: u64,
    /// Nonzero if the thread is using a socket, whose event follows.
    pub is_at_socket: u64,
}

/// The task that has read a request from a socket and has yet to answer.
#[repr(C)]
pub struct Serving<Word> {
    /// When the task read the request, or zero if the entry is free. It is written last.
    pub since_ns: Word,
    pub pid: Word,
    pub task_address: Word,
    pub task_id: Word,
}

/// The memory of the process whose frames are read.
pub trait Source {
    /// Copies `bytes` to the start of `words`. Returns false if they cannot be read.
    fn copy<const N: usize>(&self, address: u64, bytes: u16, words: &mut [u64; N]) -> bool;

    /// Returns the words at `address`, which are zero if they cannot be read.
    fn words<const N: usize>(&self, address: u64) -> [u64; N];

    #[inline(always)]
    fn word_at(&self, address: u64, offset: u16) -> u64 {
        self.words::<1>(address.wrapping_add(offset.into()))[0]
    }
}

/// How far a walk has got, and the copies that its last step made.
#[derive(FromBytes)]
#[repr(C)]
pub struct Step {
    frame: [u64; FRAME_WORDS],
    pub function: [u64; FUNCTION_WORDS],
    pub function_address: u64,
    /// The next frame, or zero after the outermost.
    pub next: u64,
    /// Nonzero while the thread's state is being looked for.
    pub is_searching: u64,
    pid: u64,
    thread_pointer: u64,
    /// The thread's state, or during the search the one to look at.
    pub state: u64,
    next_state: u64,
    next_group: u64,
}

#[inline(always)]
pub fn field<const N: usize>(words: &[u64; N], offset: u16) -> u64 {
    words[usize::from(offset) / 8 % N]
}

impl Path {
    pub const NONE: Self = Self::to(NO_FIELD);

    pub const fn to(first: u16) -> Self {
        Self { first, second: NO_FIELD }
    }

    #[inline(always)]
    pub fn follow(self, source: &impl Source, address: u64) -> u64 {
        let pointer = source.word_at(address, self.first);
        if self.second == NO_FIELD { pointer } else { source.word_at(pointer, self.second) }
    }
}

impl ThreadList {
    /// The list of an interpreter that runs only on the main thread.
    pub const NONE: Self = Self {
        next_group: NO_FIELD,
        first_thread: NO_FIELD,
        next_thread: NO_FIELD,
        owner: NO_FIELD,
        frame: Path::NONE,
        lock_holder: NO_FIELD,
        flags: NO_FIELD,
        lock_flag: 0,
        padding: [0; _],
    };

    /// Ends the search if `step.state` is the thread's own and has a frame, or is the last. Otherwise moves on to the next.
    #[inline(always)]
    pub fn search(&self, source: &impl Source, step: &mut Step) {
        if step.thread_pointer.wrapping_sub(source.word_at(step.state, self.owner))
            < DESCRIPTOR_BYTES
        {
            step.next = self.frame.follow(source, step.state);
        }
        if step.next != 0 || step.next_state | step.next_group == 0 {
            step.is_searching = 0;
            return;
        }
        if step.next_state == 0 {
            step.next_state = source.word_at(step.next_group, self.first_thread);
            step.next_group = source.word_at(step.next_group, self.next_group);
        }
        step.state = step.next_state;
        step.next_state = source.word_at(step.state, self.next_thread);
    }
}

impl Recipe {
    /// Begins the walk of a thread's frames. `last_state` is where the thread's state was found last, or anything else.
    /// [`ThreadList::search`] must follow for as long as `step.is_searching` is set.
    #[inline(always)]
    pub fn begin(
        &self,
        source: &impl Source,
        ids: Ids,
        thread_pointer: u64,
        last_state: u64,
        step: &mut Step,
    ) {
        let first = source.word_at(self.frames.root.wrapping_add(self.bias), 0);
        let has_threads = self.frames.threads.next_group != NO_FIELD;
        step.pid = ids.pid.into();
        step.next = if !has_threads && ids.pid == ids.tid { first } else { 0 };
        (step.is_searching, step.thread_pointer) = (has_threads.into(), thread_pointer);
        (step.state, step.next_state, step.next_group) = (last_state, 0, first);
    }

    /// Returns one of [`lock`] for the thread whose state is at `state`.
    #[inline(always)]
    pub fn lock_of(&self, source: &impl Source, state: u64) -> u32 {
        let (list, root) = (&self.frames.threads, self.frames.root.wrapping_add(self.bias));
        let is_held = match (list.lock_holder, list.flags) {
            (NO_FIELD, NO_FIELD) => return lock::NONE,
            (NO_FIELD, flags) => source.word_at(state, flags) & u64::from(list.lock_flag) != 0,
            (holder, _) => source.word_at(root, holder) == state,
        };
        if is_held { lock::HELD } else { lock::RELEASED }
    }
}

impl FrameRecipe {
    /// Reads the frame at `step.next`, and moves `step` on to its caller. Returns `None` if the frame cannot be read.
    #[inline(always)]
    pub fn read_frame(&self, source: &impl Source, step: &mut Step) -> Option<Frame> {
        let (fields, address) = (&self.frame, step.next);
        source.copy(address, fields.bytes, &mut step.frame).then_some(())?;
        step.next = field(&step.frame, fields.caller);
        step.function_address = field(&step.frame, fields.function) & !3;
        let mut position = field(&step.frame, fields.position);
        if fields.position_field != NO_FIELD {
            position = source.word_at(position, fields.position_field);
        }
        let start = step.function_address.wrapping_mul(fields.is_position_relative.into());
        let flags = field(&step.frame, fields.flags) >> (fields.flags % 8 * 8);
        let is_read = source.copy(step.function_address, self.function.bytes, &mut step.function);
        Some(Frame {
            address,
            key: if is_read { self.function.key(source, &step.function, step.pid) } else { 0 },
            position: position.wrapping_sub(start) as u32,
            flags: flags as u32,
        })
    }
}

impl FunctionFields {
    #[inline(always)]
    fn key(&self, source: &impl Source, function: &[u64; FUNCTION_WORDS], pid: u64) -> u64 {
        // This is one round of a multiplicative hash. The rotation lets the high bits reach the low ones.
        let mix =
            |key: u64, word: u64| (key ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31);
        let mut key = 1;
        for offset in self.identity {
            key = mix(key, field(function, offset));
        }
        if self.serial != NO_FIELD {
            return mix(mix(key, field(function, self.serial)), pid) | 1 << 63;
        }
        let [first, second, third] = self.hashed_texts;
        let hash_at = |text: u64| source.words::<2>(text.wrapping_add(self.text_hash.into()));
        let mut mix_in = |[length, hash]: [u64; 2]| key = mix(mix(key, length), hash);
        mix_in(hash_at(field(function, first.first)));
        mix_in(hash_at(field(function, second.first)));
        if third.second != NO_FIELD {
            mix_in(hash_at(source.word_at(field(function, third.first), third.second)));
        }
        key | 1 << 63
    }
}

const _: () = assert!(size_of::<Recipe>() == 128 && size_of::<Frame>() == 24);
