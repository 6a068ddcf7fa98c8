//! A function of a program that a runtime runs, and a call of one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

/// A longer name or path is cut, since a program decides how long they are.
const TEXT_BYTES_LIMIT: usize = 512;

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    /// The path of the source file, or an empty string if there is none.
    pub file: String,
    /// Stands for the name and the file, so that a sample's frames are looked up without reading them.
    pub digest: u64,
}

impl Function {
    pub fn new(name: &str, file: &str) -> Arc<Self> {
        let [name, file] = [name, file].map(|text| {
            text[..text.floor_char_boundary(TEXT_BYTES_LIMIT)].replace(char::is_control, "\u{fffd}")
        });
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one((&name, &file));
        Arc::new(Self { name, file, digest })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub function: Arc<Function>,
    /// The line that the function has reached, if that is known.
    pub line: Option<u32>,
}
