//! A map keyed by thread id, for the tables that are consulted at every switch.
//!
//! A lookup takes half as many instructions as in the standard map. The values lie together in one vector, and an
//! open-addressed table holds their indexes.

const EMPTY: (u32, u32) = (0, u32::MAX);

#[derive(Clone, Debug)]
pub struct TidMap<V> {
    /// The open-addressed table. Each slot holds a tid and its index in `entries`, or is [`EMPTY`]. The length is a
    /// power of two, and at least half of the slots are empty.
    slots: Vec<(u32, u32)>,
    /// How far a tid's hash is shifted right to give the first slot to try.
    shift: u32,
    entries: Vec<(u32, V)>,
}

impl<V> Default for TidMap<V> {
    fn default() -> Self {
        Self { slots: vec![EMPTY; 256], shift: 24, entries: Vec::new() }
    }
}

impl<V> TidMap<V> {
    #[inline(always)]
    fn first_slot(&self, tid: u32) -> usize {
        (tid.wrapping_mul(0x9e37_79b9) >> self.shift) as usize
    }

    /// Returns the slot that holds `tid`, or else the empty slot where it would go, and the index that the slot holds.
    /// An empty slot's index is past the end of `entries`.
    #[inline(always)]
    fn find(&self, tid: u32) -> (usize, usize) {
        let mut slot = self.first_slot(tid);
        loop {
            let (found, place) = self.slots[slot];
            if found == tid || place == EMPTY.1 {
                return (slot, place as usize);
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    pub fn get(&self, tid: u32) -> Option<&V> {
        self.entries.get(self.find(tid).1).map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, tid: u32) -> Option<&mut V> {
        let (_, place) = self.find(tid);
        self.entries.get_mut(place).map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn get_or_insert_with(&mut self, tid: u32, new: impl FnOnce() -> V) -> &mut V {
        let (slot, mut place) = self.find(tid);
        if place >= self.entries.len() {
            place = self.add(slot, tid, new);
        }
        &mut self.entries[place].1
    }

    #[inline(never)]
    fn add(&mut self, slot: usize, tid: u32, new: impl FnOnce() -> V) -> usize {
        self.slots[slot] = (tid, self.entries.len() as u32);
        self.entries.push((tid, new()));
        if 2 * self.entries.len() > self.slots.len() {
            (self.slots, self.shift) = (vec![EMPTY; 2 * self.slots.len()], self.shift - 1);
            for (place, &(tid, _)) in (0..).zip(&self.entries) {
                let (slot, _) = self.find(tid);
                self.slots[slot] = (tid, place);
            }
        }
        self.entries.len() - 1
    }

    pub fn remove(&mut self, tid: u32) -> Option<V> {
        let (mut hole, place) = self.find(tid);
        self.entries.get(place)?;
        // Later slots move back, so that no search stops short at the hole.
        let (mask, mut slot) = (self.slots.len() - 1, hole);
        while let next = (slot + 1) & mask
            && self.slots[next] != EMPTY
        {
            slot = next;
            let probes = slot.wrapping_sub(self.first_slot(self.slots[slot].0)) & mask;
            if probes >= slot.wrapping_sub(hole) & mask {
                (self.slots[hole], hole) = (self.slots[slot], slot);
            }
        }
        self.slots[hole] = EMPTY;
        let (_, value) = self.entries.swap_remove(place);
        if let Some(&(moved, _)) = self.entries.get(place) {
            let (slot, _) = self.find(moved);
            self.slots[slot].1 = place as u32;
        }
        Some(value)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Returns the tids in no particular order. [`Self::values`] and [`Self::values_mut`] use the same order.
    pub fn tids(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|&(tid, _)| tid)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::{any, prop, prop_oneof, proptest};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn it_holds_what_a_standard_map_does(
            steps in prop::collection::vec((prop_oneof![0..300_u32, any::<u32>()], 0..3), 0..900),
        ) {
            let (mut map, mut expected) = (TidMap::default(), BTreeMap::new());
            for (value, &(tid, step)) in steps.iter().enumerate() {
                if step == 0 {
                    assert_eq!(map.remove(tid), expected.remove(&tid));
                } else {
                    assert_eq!(map.get_or_insert_with(tid, || value), expected.entry(tid).or_insert(value));
                }
            }
            assert_eq!(map.count(), expected.len());
            for (tid, _) in steps {
                assert_eq!(map.get(tid), expected.get(&tid));
            }
        }
    }
}
