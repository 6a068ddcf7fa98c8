//! Describes a process's executable mappings and the files behind them.

use std::any::Any;
use std::sync::Arc;

use super::perf_data::record::TaskId;
use super::perf_data::side_band::{ANONYMOUS, FileId, Mmap, Span};

/// All the executable mappings of one program.
#[derive(Clone, Debug, Default)]
pub struct MapListing {
    pub mappings: Vec<Mapping>,
    /// Every mapping that was made before this time is in the list.
    pub read_ns: u64,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub span: Span,
    pub file: Arc<MappedFile>,
}

#[derive(Debug)]
pub struct MappedFile {
    pub path: Box<[u8]>,
    pub id: FileId,
    /// Keeps the binary, or a JIT's /tmp folder, open so that the file can be copied even after its path is gone.
    pub hold: Option<Arc<dyn Any + Send + Sync>>,
}

/// The prefixes of the paths that name memory rather than a file on a disk.
const MEMORY_PATHS: [&[u8]; 9] = [
    ANONYMOUS,
    b"/anon_hugepage",
    b"/dev/hugepages/",
    b"/memfd:",
    b"/dev/zero",
    b"/SYSV",
    b"[anon",
    b"[heap]",
    b"[stack",
];

impl MappedFile {
    /// Returns whether this is memory, in which generated code may lie, rather than a file on a disk.
    pub fn is_memory(&self) -> bool {
        MEMORY_PATHS.iter().any(|start| self.path.starts_with(start))
    }
}

impl Mapping {
    /// The size of the smallest huge page on both x86-64 and arm64.
    pub const HUGE_PAGE_BYTES: u64 = 2 << 20;

    pub fn from_record(mmap: &Mmap) -> Self {
        let file = MappedFile { path: mmap.path.into(), id: mmap.file, hold: None };
        Self { span: mmap.span, file: Arc::new(file) }
    }

    pub fn to_record(&self, task: TaskId) -> Mmap<'_> {
        Mmap { task, is_user: true, span: self.span, file: self.file.id, path: &self.file.path }
    }

    /// Returns how many ordinary mappings this one counts as. A long path takes more memory, and so counts for more.
    pub fn weight(&self) -> usize {
        1 + self.file.path.len() / 256
    }

    pub fn is_anonymous(&self) -> bool {
        *self.file.path == *ANONYMOUS
    }

    /// Returns whether the mapping could hold a binary's code that was copied to huge pages.
    pub fn may_be_moved_text(&self) -> bool {
        let Span { start, end, .. } = self.span;
        start < end && (start | end) % Self::HUGE_PAGE_BYTES == 0 && self.file.is_memory()
    }

    #[inline]
    pub fn file_offset_of(&self, address: u64) -> u64 {
        self.span.file_offset.wrapping_add(address.wrapping_sub(self.span.start))
    }

    /// Returns the part of the mapping that lies in `start..end`.
    pub fn clipped(&self, start: u64, end: u64) -> Self {
        let (start, end) = (start.max(self.span.start), end.min(self.span.end));
        let file_offset = self.file_offset_of(start);
        Self { span: Span { start, end, file_offset, ..self.span }, file: self.file.clone() }
    }
}
