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
mod plt;
mod resolver;
mod table;

pub use frames::{Frame, FrameId, Line, Location, Symbols, TRUNCATED};
pub use image::Detail;
pub use missing::{Missing, MissingFile};

/// For the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn parse_as_each_table(bytes: &[u8]) {
    let file = crate::fuzzing::in_memory(bytes);
    go::functions(bytes, 0);
    image::Image::read(file.try_clone().unwrap(), None, Detail::Lines).inspect(|image| {
        (0..bytes.len() as u64)
            .step_by(97)
            .for_each(|offset| _ = image.resolve(offset, &Default::default()))
    });
    jit_map::JitMap::read(file).name_at(0x1000);
}
