//! Limits what the reader accepts from a file. Each limit is far above what real recordings have, and is checked before
//! anything is allocated.

pub const EVENTS: u64 = 65_536;
pub const ATTR_BYTES: u64 = 4096;
/// The most ids that all events may have together.
pub const IDS: u64 = 4 << 20;
/// The most bytes that all header features may have together.
pub const FEATURE_BYTES: u64 = 256 << 20;
/// The most bytes of a payload that lies outside its record, and the most that one compressed record may inflate to.
pub const PAYLOAD_BYTES: u64 = 256 << 20;
