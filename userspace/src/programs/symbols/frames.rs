//! Converts call chains to lists of locations, with one id for each distinct function.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::function::Function;
use super::image::{Detail, SIGNAL_FRAME};
use super::kernel_index::KernelIndex;
use super::missing::Missing;
use super::resolver::{Resolver, UNKNOWN};
use crate::events::perf_data::sample::Mode;
use crate::events::perf_data::side_band::KERNEL_NAME;
use crate::events::{MappedFile, Sampled, Source};
use crate::programs::binaries::finder::Finder;
use crate::text::{file_name, for_json};

/// Tracing and scheduler functions, which are dropped from the innermost end of a block's stack.
const SKIPPED_PREFIXES: [&str; 10] = [
    "bpf_",
    "__bpf_",
    "__traceiter_",
    "perf_trace_",
    "finish_task_switch",
    "__schedule",
    "schedule",
    "io_schedule",
    "try_to_wake_up",
    "[kernel+",
];

/// The frame after one of these functions has the address that a signal interrupted, which is not a return address.
const SIGNAL_FRAMES: [&str; 3] = [SIGNAL_FRAME, "__restore_rt", "__kernel_rt_sigreturn"];

const GUEST: &str = "[guest]";
/// The outermost frame of a chain that was cut short.
pub const TRUNCATED: &str = "[truncated]";
/// The address cache is cleared when it reaches this size.
const ADDRESSES_LIMIT: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function's name, or failing that its file and offset in brackets.
    pub name: String,
    /// The path of the binary, or an empty string if the frame has no binary.
    pub file: String,
    pub is_inlined: bool,
}

impl Frame {
    pub fn is_kernel(&self) -> bool {
        self.file.as_bytes() == KERNEL_NAME
    }

    /// Formats the frame as in `step (work.c:12, inlined)`. `line` is a source file's path and a line's number.
    pub fn with_line(&self, line: Option<(&str, u32)>) -> String {
        let line =
            line.map(|(path, number)| format!("{}:{number}", for_json(file_name(path.as_bytes()))));
        let notes: Vec<_> =
            line.as_deref().into_iter().chain(self.is_inlined.then_some("inlined")).collect();
        if notes.is_empty() {
            self.name.clone()
        } else {
            format!("{} ({})", self.name, notes.join(", "))
        }
    }
}

/// A line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    source_id: u32,
    number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub frame: FrameId,
    pub line: Option<Line>,
}

/// The context that gives an address its meaning.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Space {
    /// The kernel. The value is the position in `KernelIndex::loaded` of the module or BPF program at the address.
    Kernel(Option<usize>),
    /// A process. The values are the pid and the pointer to the `MappedFile`, which is zero if nothing is mapped there.
    Process(u32, usize),
}

/// The address of a call, and the function that makes it.
type Caller = (u64, FrameId);

/// The locations at an address, innermost first. There is always one, and inlined calls add more.
#[derive(Clone)]
struct Resolved {
    locations: Rc<[Location]>,
    has_twins: bool,
}

/// An entry of the cache holds its `MappedFile`, so that the pointer in its key cannot be reused.
type Held = (Resolved, Option<Arc<MappedFile>>);

/// A frame of a stack whose code is that of several functions.
struct Undecided {
    /// The places of the frame's locations in the stack.
    places: Range<usize>,
    address: u64,
    /// The address in the next frame, if that is a call.
    call: Option<u64>,
}

/// Gives each distinct value its place in a list.
struct Interner<T> {
    values: Vec<T>,
    places: FxHashMap<T, u32>,
}

impl<T: Clone + Eq + std::hash::Hash> Interner<T> {
    fn new() -> Self {
        Self { values: Vec::new(), places: FxHashMap::default() }
    }

    fn place_of(&mut self, value: T) -> u32 {
        *self.places.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

pub struct Symbols {
    resolver: Resolver,
    frames: Interner<Frame>,
    sources: Interner<String>,
    by_address: FxHashMap<(Space, u64), Held>,
    /// The locations of code that has twins. Its file is held in `by_address`, and the two are cleared together.
    by_caller: FxHashMap<(Space, u64, Caller), Rc<[Location]>>,
}

impl Symbols {
    pub fn new(kernel: &KernelIndex, finder: Arc<Finder>, detail: Detail) -> Self {
        let resolver = Resolver::new(kernel.clone(), finder, detail);
        Self {
            resolver,
            frames: Interner::new(),
            sources: Interner::new(),
            by_address: Default::default(),
            by_caller: Default::default(),
        }
    }

    /// Makes stacks leave out the kernel's frames if they have others, and the lines of the system's libraries. The tables for
    /// those take several times as long to read as a short recording does.
    pub fn brief(mut self) -> Self {
        self.resolver.is_brief = true;
        self
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames.values[id.0 as usize]
    }

    /// Returns all the frames, in the order of their ids.
    pub fn frames(&self) -> &[Frame] {
        &self.frames.values
    }

    /// Returns the path of the line's source file, and the line's number.
    pub fn line(&self, line: Line) -> (&str, u32) {
        (&self.sources.values[line.source_id as usize], line.number)
    }

    /// Returns the files in which an address has had no name so far.
    pub fn missing(&self) -> &Missing {
        &self.resolver.missing
    }

    /// Returns a location whose frame stands for something other than code, such as `[truncated]`.
    pub fn label(&mut self, name: String) -> Location {
        self.intern(Function::named(name), "")
    }

    fn intern(
        &mut self,
        Function { name, is_inlined, source, .. }: Function,
        file: &str,
    ) -> Location {
        Location {
            frame: FrameId(self.frames.place_of(Frame { name, file: file.to_owned(), is_inlined })),
            line: source
                .map(|(path, number)| Line { source_id: self.sources.place_of(path), number }),
        }
    }

    /// Returns the sample's stack, innermost frame first. The stack is never empty.
    pub fn stack(&mut self, sampled: &Sampled) -> Vec<Location> {
        let sample = &sampled.sample;
        let mut chain = sample.chain.frames(sample.mode).peekable();
        let own = sample.ip.filter(|_| chain.peek().is_none()).map(|ip| (sample.mode, ip));
        let (mut stack, mut inner_mode) = (Vec::new(), None);
        let mut twins: Vec<Undecided> = Vec::new();
        // The host's symbols say nothing of a guest's code, so one label stands for it. The chain of a sample in a
        // guest may have only the host's frames.
        if sample.mode == Mode::Guest {
            stack.push(self.label(GUEST.to_owned()));
        }
        let only_user = self.resolver.is_brief
            && sample.chain.frames(sample.mode).any(|(mode, _)| mode == Mode::User);
        let is_wanted = |mode| if only_user { mode == Mode::User } else { mode != Mode::Guest };
        for (mode, address) in own.into_iter().chain(chain).filter(|&(mode, _)| is_wanted(mode)) {
            // A return address may lie in the next function, so the byte before it is looked up.
            let is_interrupted =
                |inner: &Location| SIGNAL_FRAMES.contains(&&*self.frame(inner.frame).name);
            let is_return =
                inner_mode.replace(mode) == Some(mode) && !stack.last().is_some_and(is_interrupted);
            let address = address.saturating_sub(is_return.into());
            let Resolved { locations, has_twins } = self.locations_at(sampled, mode, address);
            if let Some(inner) = twins.last_mut().filter(|it| it.places.end == stack.len()) {
                inner.call = is_return.then_some(address);
            }
            if has_twins {
                let places = stack.len()..stack.len() + locations.len();
                twins.push(Undecided { places, address, call: None });
            }
            let may_be_noise =
                stack.is_empty() && sampled.source != Source::OnCpu && mode != Mode::User;
            let name = &self.frame(locations[0].frame).name;
            if !(may_be_noise && SKIPPED_PREFIXES.iter().any(|start| name.starts_with(start))) {
                stack.extend(locations.iter());
            }
        }
        // A caller may have twins too, so it is named first.
        for twins in twins.into_iter().rev() {
            if let Some(chosen) = self.choose_by_caller(sampled, &twins, &stack) {
                stack.splice(twins.places, chosen.iter().copied());
            }
        }
        // Code without frame pointers ends a chain with junk.
        while stack.pop_if(|last| self.frame(last.frame).name == UNKNOWN).is_some() {}
        if stack.is_empty() {
            stack.push(self.label(UNKNOWN.to_owned()));
        }
        if sample.chain.is_truncated() {
            stack.push(self.label(TRUNCATED.to_owned()));
        }
        stack
    }

    fn choose_by_caller(
        &mut self,
        sampled: &Sampled,
        twins: &Undecided,
        stack: &[Location],
    ) -> Option<Rc<[Location]>> {
        let (maps, pid, call) = (sampled.maps?, sampled.sample.origin.task.pid, twins.call?);
        let mut outer = stack.get(twins.places.end..)?.iter().map(|location| location.frame);
        let caller = outer.find(|&frame| !self.frame(frame).is_inlined)?;
        let mapping = maps.find(twins.address)?;
        let key =
            (Space::Process(pid, Arc::as_ptr(&mapping.file).addr()), twins.address, (call, caller));
        if let Some(locations) = self.by_caller.get(&key) {
            return Some(locations.clone());
        }
        let called = self.resolver.callee(maps.find(call)?, call, &self.frame(caller).name);
        let functions = self.resolver.in_process(
            (pid, Some(maps)),
            Some(mapping),
            twins.address,
            called.as_deref(),
        );
        let locations = self.intern_all(functions, &for_json(&mapping.file.path));
        if self.by_caller.len() >= ADDRESSES_LIMIT {
            self.by_caller.clear();
        }
        self.by_caller.insert(key, locations.clone());
        Some(locations)
    }

    fn intern_all(&mut self, functions: Vec<Function>, file: &str) -> Rc<[Location]> {
        functions.into_iter().map(|function| self.intern(function, file)).collect()
    }

    fn locations_at(&mut self, sampled: &Sampled, mode: Mode, address: u64) -> Resolved {
        let pid = (mode == Mode::User).then_some(sampled.sample.origin.task.pid);
        let mapping = pid.and(sampled.maps).and_then(|maps| maps.find(address));
        let space = match pid {
            Some(pid) => {
                Space::Process(pid, mapping.map_or(0, |mapping| Arc::as_ptr(&mapping.file).addr()))
            }
            None => Space::Kernel(self.resolver.kernel.index.loaded_at(address, sampled.time_ns)),
        };
        if let Some((resolved, _)) = self.by_address.get(&(space, address)) {
            return resolved.clone();
        }
        let (functions, file) = match space {
            Space::Process(pid, _) => (
                self.resolver.in_process((pid, sampled.maps), mapping, address, None),
                mapping.map(|mapping| for_json(&mapping.file.path)).unwrap_or_default(),
            ),
            Space::Kernel(loaded) => {
                (vec![self.resolver.in_kernel(address, loaded)], for_json(KERNEL_NAME))
            }
        };
        let has_twins = functions.iter().any(|function| function.has_twins);
        let resolved = Resolved { locations: self.intern_all(functions, &file), has_twins };
        if self.by_address.len() >= ADDRESSES_LIMIT {
            self.by_address.clear();
            self.by_caller.clear();
        }
        let held = mapping.map(|mapping| mapping.file.clone());
        self.by_address.insert((space, address), (resolved.clone(), held));
        resolved
    }
}
