//! Builds labels on the stack, and shares the constant ones, so that a request costs at most one allocation.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

pub const LABEL_BYTES: usize = 255;
const ELLIPSIS: &[u8] = "…".as_bytes();

/// Returns a label that is allocated only once.
macro_rules! constant {
    ($text:literal) => {{
        static LABEL: std::sync::LazyLock<std::sync::Arc<[u8]>> =
            std::sync::LazyLock::new(|| $text.as_bytes().into());
        LABEL.clone()
    }};
}
pub(super) use constant;

/// A label that is being written. The writer must push only printable UTF-8.
pub struct Label {
    bytes: [u8; LABEL_BYTES],
    length: usize,
    /// Whether the label lacks its end, and so is finished with `…`.
    pub is_cut: bool,
}

impl Label {
    pub fn new() -> Self {
        Self { bytes: [0; LABEL_BYTES], length: 0, is_cut: false }
    }

    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn push(&mut self, text: &[u8]) {
        let fitting = text.len().min(LABEL_BYTES - self.length);
        self.bytes[self.length..][..fitting].copy_from_slice(&text[..fitting]);
        self.length += fitting;
        self.is_cut |= fitting < text.len();
    }

    pub fn push_byte(&mut self, byte: u8) {
        match self.bytes.get_mut(self.length) {
            Some(place) => (*place, self.length) = (byte, self.length + 1),
            None => self.is_cut = true,
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    pub fn finish(&mut self) -> &[u8] {
        if self.is_cut {
            // A byte of the form 10xxxxxx is in the middle of a character.
            let mut end = self.length.min(LABEL_BYTES - ELLIPSIS.len());
            while end > 0 && self.text().get(end).is_some_and(|byte| byte & 0xc0 == 0x80) {
                end -= 1;
            }
            self.length = end;
            self.push(ELLIPSIS);
            self.is_cut = false;
        }
        self.text()
    }
}

/// Returns the label of a turn that prepares `statement` and does not run it.
pub fn preparing(statement: &[u8]) -> Arc<[u8]> {
    let mut label = Label::new();
    label.push(b"prepare: ");
    label.push(statement);
    label.finish().into()
}

/// A fixed list of words, which are looked up in any case.
pub struct Words {
    list: &'static str,
    by_lower_case: OnceLock<FxHashMap<Vec<u8>, Arc<[u8]>>>,
}

impl Words {
    pub const LONGEST_BYTES: usize = 32;

    /// `list` has white space between its words.
    pub const fn new(list: &'static str) -> Self {
        Self { list, by_lower_case: OnceLock::new() }
    }

    /// Returns `word` as the list spells it.
    pub fn get(&self, word: &[u8]) -> Option<&Arc<[u8]>> {
        let mut buffer = [0; Self::LONGEST_BYTES];
        let lower = buffer.get_mut(..word.len())?;
        lower.iter_mut().zip(word).for_each(|(place, byte)| *place = byte.to_ascii_lowercase());
        let words = self.list.split_whitespace().map(str::as_bytes);
        let index = || words.map(|word| (word.to_ascii_lowercase(), word.into())).collect();
        self.by_lower_case.get_or_init(index).get(&*lower)
    }

    pub fn has(&self, word: &[u8]) -> bool {
        self.get(word).is_some()
    }
}

/// Compares `word` in any case with a few words, for which a hash table would be slower.
#[inline]
pub fn is_among<const N: usize>(word: &[u8], words: [&str; N]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_label_is_cut_between_characters() {
        assert_eq!(
            *preparing("a".repeat(246).as_bytes()),
            *format!("prepare: {}", "a".repeat(246)).as_bytes()
        );
        assert_eq!(
            *preparing("é".repeat(200).as_bytes()),
            *format!("prepare: {}…", "é".repeat(121)).as_bytes()
        );
    }
}
