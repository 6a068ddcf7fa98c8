//! What is known of the function at an address.

use crate::text::for_json;

pub struct Function {
    pub name: String,
    /// Whether it was compiled into the next one out.
    pub is_inlined: bool,
    /// The source file and line of the address, or of the inlined call that holds it.
    pub source: Option<(String, u32)>,
}

impl Function {
    pub fn named(name: String) -> Self {
        Self { name, is_inlined: false, source: None }
    }

    /// For code without a name. `file` may have brackets of its own.
    pub fn at_offset(file: &[u8], offset: u64) -> Self {
        Self::named(format!("[{}+{offset:#x}]", for_json(file).trim_matches(['[', ']'])))
    }
}
