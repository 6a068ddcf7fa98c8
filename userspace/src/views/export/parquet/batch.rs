//! The rows of one Parquet row group. They are kept by thread, which turns most columns into long runs of one value.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::events::ResourceKind;
use crate::timeline::{CauseName, Resource, State, Thread};

/// An index into one of the batch's lists, plus one. Zero means that there is no value.
pub type Reference = u32;

pub struct Row {
    pub start_ns: u64,
    pub ns: u64,
    pub stalled_ns: u64,
    pub state: State,
    pub cause: CauseName,
    /// The CPU's number plus one, or zero if there is no CPU.
    pub cpu: u16,
    pub culprit: Reference,
    pub resource: Reference,
    pub label: Reference,
    pub is_summed: bool,
}

pub struct Batch {
    /// Each thread with its rows. A thread that changes, for example its name, has an entry for each of its states.
    pub threads: Vec<(Arc<Thread>, Vec<Row>)>,
    /// The resources that rows refer to. The list begins with one of each kind, for the blocks that have no name.
    pub resources: Vec<Resource>,
    pub labels: Vec<Arc<[u8]>>,
    pub rows: usize,
    /// The reference for each thread, keyed by the address of its `Arc`. That address cannot be reused while the batch
    /// holds the `Arc`.
    thread_places: FxHashMap<usize, usize>,
}

impl Batch {
    pub fn new() -> Self {
        let resources = ResourceKind::ALL.map(|(kind, _)| Resource { kind, details: None }).into();
        let (threads, labels, rows, thread_places) = Default::default();
        Self { threads, resources, labels, rows, thread_places }
    }

    /// Returns whether the batch should be written. Threads, resources and labels are weighted, because they take far
    /// more memory than rows do.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.rows + 8 * (self.threads.len() + self.resources.len() + self.labels.len()) >= 1 << 18
    }

    #[inline(always)]
    pub fn thread(&mut self, thread: &Arc<Thread>) -> Reference {
        let place = self.thread_places.entry(Arc::as_ptr(thread).addr()).or_insert_with(|| {
            self.threads.push((thread.clone(), Vec::new()));
            self.threads.len()
        });
        *place as Reference
    }

    #[inline(always)]
    pub fn resource(&mut self, resource: &Resource) -> Reference {
        if resource.details.is_none() {
            return resource.kind as Reference;
        }
        self.resources.push(resource.clone());
        self.resources.len() as Reference
    }

    pub fn label(&mut self, label: &Arc<[u8]>) -> Reference {
        if self.labels.last() != Some(label) {
            self.labels.push(label.clone());
        }
        self.labels.len() as Reference
    }

    #[inline(always)]
    pub fn push(&mut self, thread: Reference, row: Row) {
        self.threads[thread as usize - 1].1.push(row);
        self.rows += 1;
    }
}
