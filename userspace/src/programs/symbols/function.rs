//! What is known of the function at an address.

use crate::text::for_json;

#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// Whether the function was inlined into its caller, which is the next function outwards.
    pub is_inlined: bool,
    /// The source file and line of the address, or of the inlined call that contains the address.
    pub source: Option<(String, u32)>,
    /// Whether other functions were folded into the same code, so that the right name depends on the caller.
    pub has_twins: bool,
}

impl Function {
    pub fn named(name: String) -> Self {
        Self { name, is_inlined: false, source: None, has_twins: false }
    }

    /// Returns a placeholder, as in `[libc.so.6+0x1a0]`, for code without a name. Any brackets around
    /// `file` are dropped.
    pub fn at_offset(file: &[u8], offset: u64) -> Self {
        Self::named(format!("[{}+{offset:#x}]", for_json(file).trim_matches(['[', ']'])))
    }
}
