//! Gives the functions of a runtime's programs addresses, so that they fit in an ordinary call chain.
//!
//! Each runtime gets one made-up binary, mapped above every real address of each process that needs it. A function gets a
//! range of its addresses, and each of its lines an address in that range. Addresses never change, so any later copy of
//! the binary also serves earlier samples. A binary that is full is replaced by a new one under another path.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::function::Call;
use super::seam::Runtime;
use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::side_band::{FileId, MAP_PRIVATE, PROT_READ_EXEC, Span};
use crate::events::{MappedFile, Mapping};
use crate::programs::binaries::made_up::{IMAGE_BYTES, MadeUpBinary};

/// The first address above those of any processor's user space.
const START: u64 = 1 << 56;
/// About how much memory a function takes besides its names, and how much a line takes.
const FUNCTION_BYTES: usize = 200;
const LINE_BYTES: usize = 48;

pub struct ProgramCode {
    runtime: &'static Runtime,
    binary: Arc<MadeUpBinary>,
    pub mapping: Mapping,
    /// How many binaries there have been, counting this one.
    generation: u32,
    /// Each function's place in the binary, keyed by its digest.
    places: FxHashMap<u64, usize>,
    addresses: FxHashMap<(u64, u32), u64>,
    bytes: usize,
}

impl ProgramCode {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self::of_generation(runtime, 1)
    }

    fn of_generation(runtime: &'static Runtime, generation: u32) -> Self {
        let id = BuildId::random();
        // perf takes two files at one path for the same file, whatever their build ids.
        let path = match generation {
            1 => runtime.code_path.to_owned(),
            _ => runtime.code_path.replace(']', &format!(":{generation}]")),
        };
        let binary = Arc::new(MadeUpBinary::new(id, path.as_bytes()));
        let file = MappedFile {
            path: path.into_bytes().into(),
            id: FileId::Build(id),
            hold: Some(binary.clone()),
        };
        let span = Span {
            start: START,
            end: START + IMAGE_BYTES,
            file_offset: 0,
            protection: PROT_READ_EXEC,
            flags: MAP_PRIVATE,
        };
        let (mapping, (places, addresses)) =
            (Mapping { span, file: Arc::new(file) }, Default::default());
        Self { runtime, binary, mapping, generation, places, addresses, bytes: 0 }
    }

    /// Begins a new binary if this one takes over `limit_bytes`, or could not take a chain of new functions. Call this
    /// between samples, since all of a sample's frames must be in one binary.
    pub fn make_room(&mut self, limit_bytes: usize) {
        if self.bytes > limit_bytes || self.places.len() > MadeUpBinary::FUNCTIONS_LIMIT / 2 {
            *self = Self::of_generation(self.runtime, self.generation.wrapping_add(1));
        }
    }

    #[inline]
    pub fn address_of(&mut self, Call { function, line }: &Call) -> u64 {
        let line = line.unwrap_or(0);
        *self.addresses.entry((function.digest, line)).or_insert_with(|| {
            let place = *self.places.entry(function.digest).or_insert_with(|| {
                self.bytes += FUNCTION_BYTES + 2 * (function.name.len() + function.file.len());
                self.binary.add_function(&function.name, &function.file)
            });
            self.bytes += LINE_BYTES;
            START + self.binary.add_line(place, line)
        })
    }
}

/// Returns whether `path` is that of one of the runtime's made-up binaries.
pub fn is_path_of(runtime: &Runtime, path: &[u8]) -> bool {
    let stem = runtime.code_path.trim_end_matches(']');
    matches!(path.strip_prefix(stem.as_bytes()), Some([b']'] | [b':', .., b']']))
}
