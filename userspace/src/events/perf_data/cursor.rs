//! Reads fields from the front of untrusted bytes. A read past the end returns `None`, and never panics.

use zerocopy::FromBytes;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let taken = self.rest().get(..length)?;
        self.position += length;
        Some(taken)
    }

    #[inline]
    pub fn read<T: FromBytes>(&mut self) -> Option<T> {
        T::read_from_bytes(self.take(size_of::<T>())?).ok()
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.read()
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.read()
    }

    /// Takes `count` eight-byte words.
    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.take((count as usize).checked_mul(8)?)
    }
}

/// Returns the bytes before the first NUL, or all the bytes if there is no NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
