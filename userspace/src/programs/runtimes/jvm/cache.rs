//! Remembers what was read of structures that the JVM may free, and then replace with others at the same address.
//!
//! Reading is dear, so an entry is not checked against memory at each use. Code and classes that have lasted long tend to
//! stay, so an entry is trusted for a share of its age, or until the JVM unloads classes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::clock::Moment;

const TRUSTED_SHARE_OF_AGE: u32 = 4;
const TRUST_LIMIT: Duration = Duration::from_secs(2);

pub trait Cached {
    /// Returns the addresses by which the value is found.
    fn addresses(&self) -> Range<u64>;

    /// Returns about how much memory the value keeps.
    fn bytes(&self) -> usize;
}

pub struct Entry<T> {
    pub value: T,
    first_read: Instant,
    last_checked: Instant,
    /// The time of the sample that led to the last check. The value was in use then, whereas its memory may still look the
    /// same long after it has been freed.
    last_in_use: Instant,
    has_replaced_another: bool,
    /// When classes had last been unloaded, as of the first reading.
    unloading: Option<Instant>,
}

pub struct Cache<T> {
    /// The entries by their first address. They never overlap.
    entries: BTreeMap<u64, Entry<T>>,
    /// At least as much as the entries keep.
    bytes: usize,
    bytes_limit: usize,
}

impl<T> Entry<T> {
    /// Returns whether a sample may have been taken while another value lay at these addresses.
    pub fn is_in_doubt(&self, moment: Moment) -> bool {
        self.has_replaced_another && moment.sample < self.first_read
    }

    /// Returns whether a sample may have been taken while an unloaded class, which was never read, lay at these addresses.
    pub fn may_succeed_unloaded(&self, moment: Moment) -> bool {
        self.unloading > Some(moment.sample)
    }

    fn is_due(&self, Moment { now, unloading, .. }: Moment) -> bool {
        let age = self.last_checked - self.first_read;
        now - self.last_checked > (age / TRUSTED_SHARE_OF_AGE).min(TRUST_LIMIT)
            || unloading > Some(self.last_in_use)
    }
}

impl<T: Cached> Cache<T> {
    pub fn new(bytes_limit: usize) -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, bytes_limit }
    }

    /// Returns the entry at `address`. If there is one, `is_replaced` is told whether it is due for a check, and says
    /// whether memory now has something else there.
    pub fn get(
        &mut self,
        address: u64,
        moment: Moment,
        is_replaced: impl FnOnce(&T, bool) -> bool,
        read: impl FnOnce() -> Option<T>,
    ) -> Option<&mut Entry<T>> {
        let is_known = self.entry_at(address).is_some_and(|entry| {
            let is_due = entry.is_due(moment);
            let is_same = !is_replaced(&entry.value, is_due);
            if is_due && is_same {
                (entry.last_checked, entry.last_in_use) = (moment.now, moment.sample);
            }
            is_same
        });
        if !is_known {
            self.insert(read()?, moment);
        }
        self.entry_at(address)
    }

    /// Accounts for memory that an entry has gained.
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > self.bytes_limit {
            self.keep_the_latest();
        }
    }

    fn entry_at(&mut self, address: u64) -> Option<&mut Entry<T>> {
        let (_, entry) = self.entries.range_mut(..=address).next_back()?;
        entry.value.addresses().contains(&address).then_some(entry)
    }

    fn insert(&mut self, value: T, Moment { now, sample, unloading, .. }: Moment) {
        let (Range { start, end }, mut has_replaced_another) = (value.addresses(), false);
        while let Some((&first, other)) = self.entries.range(..end).next_back()
            && other.value.addresses().end > start
        {
            self.entries.remove(&first);
            has_replaced_another = true;
        }
        self.grow(size_of::<Entry<T>>() + value.bytes());

        let entry = Entry {
            value,
            first_read: now,
            last_checked: now,
            last_in_use: sample,
            has_replaced_another,
            unloading,
        };
        self.entries.insert(start, entry);
    }

    /// Keeps the entries that were checked last, and so are in use, as far as they fit in half of the limit.
    fn keep_the_latest(&mut self) {
        let mut entries = Vec::from_iter(std::mem::take(&mut self.entries));
        entries.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.last_checked));
        self.bytes = 0;
        for (start, entry) in entries {
            let bytes = self.bytes + size_of::<Entry<T>>() + entry.value.bytes();
            if bytes <= self.bytes_limit / 2 {
                self.bytes = bytes;
                self.entries.insert(start, entry);
            }
        }
    }
}
