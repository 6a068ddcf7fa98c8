//! The memory of a process that has a runtime.

use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

pub trait Memory {
    /// Fills `buffer` from `address`. Returns `None` unless all of it could be read.
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// Returns how long ago the sample was taken for which the memory is read, if there is one.
    fn sample_age(&self) -> Option<Duration> {
        None
    }

    /// Drops any copy of the memory at `address`, so that the next read there is later than all reads so far.
    fn forget(&self, _address: u64) {}
}

impl dyn Memory + '_ {
    /// Reads an integer, or an array of them, that lies `offset` bytes after `address`.
    pub fn read<T: FromBytes + IntoBytes>(
        &self,
        address: u64,
        offset: impl Into<u64>,
    ) -> Option<T> {
        let mut value = T::new_zeroed();
        self.fill(address.checked_add(offset.into())?, value.as_mut_bytes()).map(|()| value)
    }

    /// Reads the pointer that lies `offset` bytes after `address`. Returns `None` for a null pointer.
    pub fn pointer(&self, address: u64, offset: impl Into<u64>) -> Option<u64> {
        self.read(address, offset).filter(|&pointer| pointer != 0)
    }

    /// Reads `bytes` bytes. The caller bounds that number.
    pub fn bytes(&self, address: u64, bytes: usize) -> Option<Vec<u8>> {
        let mut buffer = vec![0; bytes];
        self.fill(address, &mut buffer).map(|()| buffer)
    }
}

/// Pieces of memory that were copied earlier, each with its address.
impl<T: AsRef<[u8]>> Memory for Vec<(u64, T)> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let found = self.iter().find_map(|(start, piece)| {
            piece.as_ref().get(address.checked_sub(*start)? as usize..)?.get(..buffer.len())
        });
        found.map(|bytes| buffer.copy_from_slice(bytes))
    }
}

/// Reads from the first memory, and from the second whatever the first lacks.
impl Memory for (&dyn Memory, &dyn Memory) {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.0.fill(address, buffer).or_else(|| self.1.fill(address, buffer))
    }
}

/// The memory that a file descriptor of `/proc/PID/mem` gives.
impl Memory for std::fs::File {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, address).ok()
    }
}
