//! Remembers what has been read at each address of a heap whose collector moves objects and reuses their addresses.
//!
//! An entry is made for one sample, and serves later ones. It keeps a few words that tell its object from any other. If
//! those are unchanged after a sample, the object was there at the sample too. If the address has come to belong to another
//! function, a sample from just before may be of either, so the new entry is withheld until such samples have passed. So
//! is every entry for a function made by `eval` or `new Function`, since a program may make and drop those by the thousand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::programs::runtimes::function::Call;
use crate::programs::runtimes::memory::Memory;

/// The most by which the memory that is read is usually younger than a sample.
pub const LAG: Duration = Duration::from_secs(1);
/// A table is emptied when it takes more memory than this.
const BYTES_LIMIT: usize = 2 << 20;

/// Words that together identify an object, each with its address.
pub struct Marks(Vec<(u64, u64)>);

impl Marks {
    pub fn read(memory: &dyn Memory, addresses: impl IntoIterator<Item = u64>) -> Option<Self> {
        let marks = addresses.into_iter().map(|at| Some((at, memory.read(at, 0u8)?)));
        marks.collect::<Option<_>>().map(Self)
    }

    /// Returns whether the words are unchanged, or `None` if they cannot be read.
    fn hold(&self, memory: &dyn Memory) -> Option<bool> {
        self.0
            .iter()
            .try_fold(true, |hold, &(at, word)| Some(hold && memory.read::<u64>(at, 0u8)? == word))
    }
}

/// What is known of the object at some addresses.
pub struct Finding<T> {
    pub addresses: Range<u64>,
    pub marks: Marks,
    /// The object's function at its first line, if it has one of its own.
    pub owner: Option<Call>,
    pub value: T,
    /// About how much memory `value` keeps.
    pub bytes: usize,
}

struct Entry<T> {
    finding: Finding<T>,
    /// The closure of the last frame for which the marks were read.
    closure: Option<u64>,
    made: Instant,
    checked: Instant,
    /// If this is set, the entry serves only samples that were taken after it.
    sure_from: Option<Instant>,
}

/// The circumstances in which an address is looked up.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub memory: &'a dyn Memory,
    pub now: Instant,
    /// The word of the frame that points to its closure.
    pub closure: Option<u64>,
}

pub struct Known<T> {
    entries: BTreeMap<u64, Entry<T>>,
    bytes: usize,
}

impl<T> Default for Known<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), bytes: 0 }
    }
}

impl<T> Known<T> {
    /// Returns what is at `address`, and how far into it that address lies. `read` is called unless an entry still holds.
    pub fn get_or_read(
        &mut self,
        address: u64,
        occasion: Occasion,
        read: impl FnOnce() -> Option<Finding<T>>,
    ) -> Option<(&T, u32)> {
        if !self.entry_at(address).is_some_and(|entry| entry.holds(occasion)) {
            self.insert(read()?, occasion);
        }
        let age = || occasion.memory.sample_age().unwrap_or(LAG);
        let is_before_sample = |time| time + age() <= occasion.now;
        let entry =
            self.entry_at(address).filter(|entry| entry.sure_from.is_none_or(is_before_sample))?;
        Some((&entry.finding.value, (address - entry.finding.addresses.start) as u32))
    }

    fn entry_at(&mut self, address: u64) -> Option<&mut Entry<T>> {
        let (_, entry) = self.entries.range_mut(..=address).next_back()?;
        entry.finding.addresses.contains(&address).then_some(entry)
    }

    fn insert(&mut self, finding: Finding<T>, Occasion { now, closure, .. }: Occasion) {
        let Range { start, end } = finding.addresses;
        // A function that is built into V8 has no file either, but it also has no line.
        let is_evaluated = |call: &Call| call.function.file.is_empty() && call.line.is_some();
        let mut sure_from = finding.owner.as_ref().is_some_and(is_evaluated).then_some(now);
        while let Some((&key, old)) = self.entries.range(..end).next_back()
            && old.finding.addresses.end > start
        {
            let is_same = old.finding.owner == finding.owner;
            sure_from = sure_from.max(if is_same { old.sure_from } else { Some(now) });
            self.bytes -= old.bytes();
            self.entries.remove(&key);
        }
        if self.bytes > BYTES_LIMIT {
            *self = Self::default();
        }
        let entry = Entry { finding, closure, made: now, checked: now, sure_from };
        self.bytes += entry.bytes();
        self.entries.insert(start, entry);
    }
}

impl<T> Entry<T> {
    /// Returns whether the object is still there. If it has lived long, its marks are not read for a frame with the same
    /// closure as a recent one, since both addresses would have to be reused at once. A recent entry also outlasts the
    /// unmapping of its memory, as when its process ends.
    fn holds(&mut self, Occasion { memory, now, closure }: Occasion) -> bool {
        let is_recent = now.duration_since(self.checked) < LAG;
        if is_recent
            && self.checked >= self.made + LAG
            && closure.is_some()
            && closure == self.closure
        {
            return true;
        }
        let hold = self.finding.marks.hold(memory);
        if hold == Some(true) {
            (self.closure, self.checked) = (closure, now);
        }
        hold.unwrap_or(is_recent)
    }

    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + size_of_val(&*self.finding.marks.0) + self.finding.bytes
    }
}
