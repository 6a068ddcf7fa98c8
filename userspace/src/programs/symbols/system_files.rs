//! Recognises the libraries that lie between an application and the kernel.

use crate::text::file_name;

/// The prefixes of their file names.
const SYSTEM_FILES: [&str; 9] = [
    "libc.so",
    "libc-2",
    "libpthread",
    "librt",
    "ld-linux",
    "ld-musl",
    "libstdc++",
    "libgcc_s",
    "[vdso]",
];

pub fn is_system_file(path: &[u8]) -> bool {
    SYSTEM_FILES.iter().any(|start| file_name(path).starts_with(start.as_bytes()))
}
