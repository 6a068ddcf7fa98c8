//! Resolves addresses to functions, and where there is debug information to inlined calls and lines.
//!
//! ```text
//! frames ─► resolver ─┬─► image: symbol tables, plt, go, debug_info
//!                     ├─► jit_map
//!                     └─► kernel
//! ```

mod debug_info;
mod frames;
mod function;
mod go;
mod image;
mod jit_map;
mod kernel;
mod missing;
mod resolver;
mod table;

pub use frames::{Frame, FrameId, Line, Location, Symbols, TRUNCATED};
pub use image::Detail;
pub use missing::{Missing, MissingFile};

/// For the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn name_addresses_in(binary: &[u8]) {
    go::functions(binary, 0);
    if let Some(image) =
        image::Image::read(crate::sys::memory_file(binary).unwrap(), None, Detail::Lines)
    {
        for offset in (0..binary.len() as u64).step_by(61) {
            let _ = image.resolve(offset, &Default::default());
        }
    }
}
