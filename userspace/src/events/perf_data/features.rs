//! Encodes and reads header features, which are the optional sections of a file's header.

use std::collections::BTreeMap;

use zerocopy::{Immutable, IntoBytes};

use super::attr::{ATTR_BYTES, EventDesc};
use super::build_id::BuildId;
use super::cursor::{Cursor, until_nul};

/// perf's `HEADER_*` values, which identify the features.
pub mod id {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OS_RELEASE: u8 = 4;
    pub const VERSION: u8 = 5;
    pub const ARCH: u8 = 6;
    pub const CPU_COUNTS: u8 = 7;
    pub const CPU_DESCRIPTION: u8 = 8;
    pub const CPU_ID: u8 = 9;
    pub const TOTAL_MEMORY: u8 = 10;
    pub const COMMAND_LINE: u8 = 11;
    pub const EVENT_DESC: u8 = 12;
    pub const CPU_TOPOLOGY: u8 = 13;
    pub const BRANCH_STACK: u8 = 15;
    pub const AUXTRACE_INDEX: u8 = 18;
    pub const SAMPLE_TIME: u8 = 21;
    pub const CLOCK_RESOLUTION: u8 = 23;
    pub const DIRECTORY: u8 = 24;
    pub const BPF_PROGRAMS: u8 = 25;
    pub const COMPRESSED: u8 = 27;
    pub const CLOCK_DATA: u8 = 29;
    pub const LAST_OF_PERF_6_1: u8 = 31;
}

const MADE_UP_MAGIC: &[u8; 8] = b"PWCODE01";

/// The body of each feature section, keyed by the feature's id.
pub type Features = BTreeMap<u8, Vec<u8>>;

/// Builds a section's body.
#[derive(Default)]
pub struct Body(pub Vec<u8>);

impl Body {
    pub fn put<T: IntoBytes + Immutable + ?Sized>(mut self, value: &T) -> Self {
        self.0.extend_from_slice(value.as_bytes());
        self
    }

    pub fn string(self, text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        let padded_bytes = (text.len() + 1).next_multiple_of(64);
        self.put(&(padded_bytes as u32)).put(text).put(&[0_u8; 64][..padded_bytes - text.len()])
    }

    pub fn strings(self, texts: &[impl AsRef<[u8]>]) -> Self {
        texts.iter().fold(self.put(&(texts.len() as u32)), Self::string)
    }
}

pub fn encode_event_desc(events: &[EventDesc]) -> Vec<u8> {
    let counts = Body::default().put(&[events.len() as u32, ATTR_BYTES as u32]);
    let describe = |body: Body, event: &EventDesc| {
        body.put(&event.attr).put(&(event.ids.len() as u32)).string(&event.name).put(&event.ids[..])
    };
    events.iter().fold(counts, describe).0
}

/// Returns the offset to add to the recording's times to get Unix times, or `None` if the file does not tie its clock
/// to the wall clock.
pub fn unix_offset_ns(features: &Features) -> Option<i64> {
    let [_, wall_ns, own_ns] = Cursor::new(features.get(&id::CLOCK_DATA)?).read::<[i64; 3]>()?;
    Some(wall_ns.wrapping_sub(own_ns))
}

/// Returns the body of [`id::SAMPLE_TIME`], followed by the made-up binaries that name runtimes' functions, if there are
/// any. Other readers skip what follows the two times, whereas a feature of our own would crash `perf inject`.
pub fn encode_sample_time(times_ns: [u64; 2], binaries: &[(BuildId, Vec<u8>)]) -> Vec<u8> {
    let magic: &[u8] = if binaries.is_empty() { &[] } else { MADE_UP_MAGIC };
    let add = |body: Body, (id, image): &(BuildId, Vec<u8>)| {
        body.put(id.padded()).put(&image.len()).put(&image[..])
    };
    binaries.iter().fold(Body::default().put(&times_ns).put(magic), add).0
}

/// Returns the binaries that [`encode_sample_time`] has stored, up to the first that is damaged.
pub fn made_up_binaries(features: &Features) -> impl Iterator<Item = (BuildId, &[u8])> {
    let tail =
        features.get(&id::SAMPLE_TIME).and_then(|body| body.get(16..)?.strip_prefix(MADE_UP_MAGIC));
    let mut images = Cursor::new(tail.unwrap_or_default());
    std::iter::from_fn(move || {
        let (id, bytes) = (BuildId::new(images.take(20)?)?, images.u64()?);
        Some((id, images.take(bytes as usize)?))
    })
}

/// Returns the text of a feature whose body is a single string.
pub fn string(features: &Features, id: u8) -> Option<&[u8]> {
    Some(until_nul(features.get(&id)?.get(4..)?))
}
