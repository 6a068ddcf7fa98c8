//! The sources from which the unwinder gets the binary of a mapping, while recording and afterwards.

use std::fs::File;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::events::MappedFile;
use crate::programs::binaries::Binary;
use crate::programs::binaries::finder::Finder;

pub trait BinarySource: Send {
    /// Returns a key that is equal for all mappings of one binary, or `None` if the mapping is known to have no binary.
    fn key(&self, file: &MappedFile) -> Option<u64>;

    fn open(&self, file: &MappedFile) -> Option<File>;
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
}

impl BinarySource for Arc<Finder> {
    #[inline]
    fn key(&self, file: &MappedFile) -> Option<u64> {
        Some(FxBuildHasher.hash_one((&file.path, self.id_of(file))))
    }

    fn open(&self, file: &MappedFile) -> Option<File> {
        self.binary(file)
    }
}
