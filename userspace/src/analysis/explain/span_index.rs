//! An index that finds which of many spans overlap a given span, without looking at each of them.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

struct Item {
    span: Range<u64>,
    /// The latest end among this span and the spans before it in the list.
    reach_ns: u64,
    index: usize,
}

pub struct Spans<K> {
    /// The spans of each key, in order of their starts.
    by_key: FxHashMap<K, Vec<Item>>,
}

impl<K: Eq + Hash> Spans<K> {
    pub fn new(spans: impl IntoIterator<Item = (K, Range<u64>)>) -> Self {
        let mut by_key = FxHashMap::<_, Vec<_>>::default();
        for (index, (key, span)) in spans.into_iter().enumerate() {
            by_key.entry(key).or_default().push(Item { span, reach_ns: 0, index });
        }
        for items in by_key.values_mut() {
            items.sort_by_key(|item| item.span.start);
            items.iter_mut().fold(0, |reach_ns, item| {
                item.reach_ns = item.span.end.max(reach_ns);
                item.reach_ns
            });
        }
        Self { by_key }
    }

    /// Finds the spans of `key` that overlap `span`, and returns their indices among those given to [`Self::new`].
    #[inline]
    pub fn overlapping(
        &self,
        key: &K,
        span: Range<u64>,
    ) -> impl Iterator<Item = usize> + use<'_, K> {
        let items = self.by_key.get(key).map_or(&[][..], Vec::as_slice);
        let begun = &items[..items.partition_point(|item| item.span.start < span.end)];
        let near = begun.iter().rev().take_while(move |item| item.reach_ns > span.start);
        near.filter(move |item| item.span.end > span.start).map(|item| item.index)
    }
}
