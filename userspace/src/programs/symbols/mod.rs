//! Resolves addresses to functions, and where there is debug information to inlined calls and lines.
//!
//! ```text
//! frames ─► resolver ─┬─► image: lists of symbols, debug_info, folded
//!                     ├─► jit_map
//!                     └─► kernel
//! ```

mod debug_info;
mod definitions;
mod dwarf_files;
mod folded;
mod frames;
mod function;
mod image;
mod jit_map;
mod kernel;
pub mod kernel_index;
mod lists;
mod missing;
mod resolver;
mod system_files;
mod table;

pub use frames::{Frame, FrameId, Line, Location, Symbols, TRUNCATED};
pub use image::Detail;
pub use missing::{Missing, MissingFile};
pub use system_files::is_system_file;

/// Reads `binary` and names addresses throughout it, for the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn name_addresses_in(binary: &[u8]) {
    if let Some(image) =
        image::Image::read(crate::host::sys::memory_file(binary).unwrap(), None, Detail::Lines)
    {
        for offset in (0..binary.len() as u64).step_by(61) {
            let _ = image.resolve(offset, None, &Default::default());
            image.callee(offset, "", &Default::default());
        }
    }
}

/// Reads `list` as a perf map and looks up addresses in it, for the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn name_addresses_by_perf_map(list: &[u8]) {
    for limit_bytes in [u64::MAX, list.len() as u64 / 2] {
        let map = jit_map::JitMap::read(crate::host::sys::memory_file(list).unwrap(), limit_bytes);
        (0..64).for_each(|bit| _ = map.name_at(1 << bit));
    }
}
