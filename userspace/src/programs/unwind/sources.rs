//! The sources from which the unwinder gets the binary of a mapping, while recording and afterwards.

use std::fs::File;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::events::MappedFile;
use crate::programs::binaries::Binary;
use crate::programs::binaries::debug_links::Link;
use crate::programs::binaries::finder::Finder;

/// Samples wait while the recorder reads a debug file for its checksum, so it reads none that is longer than this.
const CHECKSUM_BYTES_LIMIT: u64 = 64 << 20;

pub trait BinarySource: Send {
    /// Returns a key that is equal for all mappings of one binary, or `None` if the mapping is known to have no binary.
    fn key(&self, file: &MappedFile) -> Option<u64>;

    fn open(&self, file: &MappedFile) -> Option<File>;

    /// Opens the separate debug file of `binary`, which [`Self::open`] returned for `file`.
    fn debug_file(&self, _file: &MappedFile, _binary: &File) -> Option<File> {
        None
    }
}

/// The files that the recorder opened when they were mapped.
pub struct HeldBinaries;

impl BinarySource for HeldBinaries {
    #[inline]
    fn key(&self, file: &MappedFile) -> Option<u64> {
        Binary::of(file).map(Binary::contents_key)
    }

    fn open(&self, file: &MappedFile) -> Option<File> {
        Binary::of(file)?.open().ok()
    }

    fn debug_file(&self, file: &MappedFile, binary: &File) -> Option<File> {
        Link::to_debug_file(&file.path, binary, CHECKSUM_BYTES_LIMIT).open()
    }
}

impl BinarySource for Arc<Finder> {
    #[inline]
    fn key(&self, file: &MappedFile) -> Option<u64> {
        Some(FxBuildHasher.hash_one((&file.path, self.id_of(file))))
    }

    fn open(&self, file: &MappedFile) -> Option<File> {
        self.binary(file)
    }

    fn debug_file(&self, file: &MappedFile, binary: &File) -> Option<File> {
        Finder::debug_file(self, file, binary)
    }
}
