//! Identifies each binary once for a batch, however many processes map it.
//!
//! A file is examined only after the whole batch has been drained, so what is found for one mapping of the file also
//! holds for its later mappings in the batch.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::events::perf_data::side_band::{FileId, Inode, Mmap};
use crate::events::{MappedFile, Mapping};
use crate::host::sys;
use crate::programs::binaries::{Binaries, Binary};

#[derive(Default)]
pub struct RecentBinaries {
    /// Each file that has been identified, with the time of the mapping for which that was done.
    by_inode: FxHashMap<Inode, (u64, Arc<MappedFile>)>,
}

impl RecentBinaries {
    /// Forgets the identified files. Call this before each batch.
    pub fn clear(&mut self) {
        self.by_inode.clear();
    }

    /// Does what [`Binaries::identify`] does, but reuses the result for a file that this batch has already mapped.
    pub fn identify(&mut self, mmap: &Mmap, time_ns: u64, binaries: &Binaries) -> Option<Mapping> {
        let inode = match mmap.file {
            FileId::Inode(inode) if inode.number != 0 => Some(inode),
            _ => None,
        };
        if let Some((since_ns, file)) = inode.and_then(|inode| self.by_inode.get(&inode))
            && *since_ns <= time_ns
            && *file.path == *mmap.path
        {
            return Some(Mapping { span: mmap.span, file: file.clone() });
        }
        let made_wall_ns =
            sys::wall_ns().saturating_sub(sys::monotonic_ns().saturating_sub(time_ns));
        let mapping = binaries.identify(mmap, Some(made_wall_ns))?;
        if let Some(inode) = inode.filter(|_| Binary::of(&mapping.file).is_some()) {
            self.by_inode.insert(inode, (time_ns, mapping.file.clone()));
        }
        Some(mapping)
    }
}
