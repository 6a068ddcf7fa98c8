//! Where the binaries of mappings are found, while recording and afterwards.

use std::fs::File;

use crate::binaries::Binary;
use crate::event::MappedFile;

pub trait BinarySource: Send {
    /// Equal for mappings of one binary. `None` if there is known to be no binary.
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
