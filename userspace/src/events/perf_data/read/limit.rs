//! Each limit is far above what real recordings have, and is checked before anything is allocated.

pub const EVENTS: u64 = 65_536;
pub const ATTR_BYTES: u64 = 4096;
/// Of all events together.
pub const IDS: u64 = 4 << 20;
/// Of all header features together.
pub const FEATURE_BYTES: u64 = 256 << 20;
/// Of a record whose payload lies outside it, and of what one compressed record inflates to.
pub const PAYLOAD_BYTES: u64 = 256 << 20;
