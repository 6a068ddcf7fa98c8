//! The compilers' record of which methods, inlined or not, are active at a point in compiled code.
//!
//! Each call and each safepoint poll is such a point. Under `-XX:+DebugNonSafepoints`, so is the end of each run of
//! instructions that come from one bytecode.

use super::code_cache::{Header, Place};
use super::numbers::Encoding;
use super::tables::{Field, Tables};
use crate::events::perf_data::cursor::Cursor;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::Unsupported;

const POINTS_BYTES_LIMIT: u64 = 1 << 20;
/// HotSpot inlines 15 calls deep by default, and deeper through method handles.
const DEPTH_LIMIT: usize = 256;
/// The three numbers that begin a scope take at most this much.
const SCOPE_BYTES: usize = 15;

/// One activation of a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The address of the `Method`.
    pub method: u64,
    /// The index of the bytecode that it has reached, if the compiler has recorded any.
    pub index: Option<u64>,
}

pub struct ScopeLayout {
    /// From JDK 23 on, the points and the scopes lie outside the blob.
    outside: Option<Field>,
    points: Field,
    points_end: Field,
    point_bytes: u64,
    point_offset: Field,
    point_scope: Field,
    scopes: Place,
    /// The sum of these leads to the array of the methods that scopes refer to.
    methods: (Option<Place>, Field),
    deoptimizers: Vec<Place>,
    original_address: Field,
    encoding: Encoding,
}

/// The record of one compiled method.
pub struct Scopes {
    code_start: u64,
    /// Each point's offset in the code, in order, and the offset of its innermost scope.
    points: Box<[(u32, u32)]>,
    scopes: u64,
    methods: u64,
    outermost_method: u64,
    /// When the code is found invalid, the JVM has each call that it is waiting for return to one of these.
    pub deoptimizers: Vec<u64>,
    /// How far above the stack pointer such a frame keeps the return address that it had.
    pub original_address_offset: u64,
    encoding: Encoding,
}

impl ScopeLayout {
    pub fn new(tables: &Tables, encoding: Encoding) -> Result<Self, Unsupported> {
        let outside = tables.field(&["nmethod::_immutable_data"]).ok();
        let points_end = match outside {
            Some(_) => "nmethod::_scopes_data_offset",
            None => "nmethod::_dependencies_offset",
        };
        let methods = match tables.field(&["CodeBlob::_mutable_data"]) {
            Ok(data) => {
                (Some(Place::Pointer(data)), tables.field(&["CodeBlob::_relocation_size"])?)
            }
            Err(_) => {
                let data = outside.and(tables.field(&["CodeBlob::_data_offset"]).ok());
                (data.map(Place::Offset), tables.field(&["nmethod::_metadata_offset"])?)
            }
        };
        let deoptimizers = [
            Place::find(
                tables,
                "CompiledMethod::_deopt_handler_begin",
                &[
                    "nmethod::_deopt_handler_entry_offset",
                    "nmethod::_deopt_handler_offset",
                    "nmethod::_deoptimize_offset",
                ],
            ),
            Place::find(
                tables,
                "CompiledMethod::_deopt_mh_handler_begin",
                &["nmethod::_deopt_mh_handler_offset", "nmethod::_deoptimize_mh_offset"],
            ),
        ];
        Ok(Self {
            outside,
            points: tables.field(&["nmethod::_scopes_pcs_offset"])?,
            points_end: tables.field(&[points_end])?,
            point_bytes: tables.size(&["PcDesc"])?,
            point_offset: tables.field(&["PcDesc::_pc_offset"])?,
            point_scope: tables.field(&["PcDesc::_scope_decode_offset"])?,
            scopes: Place::find(
                tables,
                "CompiledMethod::_scopes_data_begin",
                &["nmethod::_scopes_data_offset"],
            )?,
            methods,
            deoptimizers: deoptimizers.into_iter().flatten().collect(),
            original_address: tables.field(&["nmethod::_orig_pc_offset"])?,
            encoding,
        })
    }

    pub fn read(&self, memory: &dyn Memory, header: &Header) -> Option<Scopes> {
        let blob = header.addresses.start;
        let base = self.outside.map_or(Some(blob), |outside| outside.of(memory, blob))?;
        let methods_base = self.methods.0.map_or(Some(blob), |it| it.of(memory, blob, blob))?;
        let deoptimizers = self.deoptimizers.iter().map(|place| place.of(memory, blob, blob));
        Some(Scopes {
            code_start: header.code_start,
            points: self.points(memory, blob, base)?,
            scopes: self.scopes.of(memory, blob, base)?,
            methods: methods_base.checked_add(self.methods.1.of(memory, blob)?)?,
            outermost_method: header.method,
            deoptimizers: deoptimizers.collect::<Option<_>>()?,
            original_address_offset: self.original_address.of(memory, blob)?,
            encoding: self.encoding,
        })
    }

    fn points(&self, memory: &dyn Memory, blob: u64, base: u64) -> Option<Box<[(u32, u32)]>> {
        let start = self.points.of(memory, blob)?;
        let bytes = self.points_end.of(memory, blob)?.checked_sub(start)?;
        (bytes <= POINTS_BYTES_LIMIT).then_some(())?;
        let copy = vec![(0, memory.bytes(base.checked_add(start)?, bytes as usize)?)];
        let read = |index| {
            let [offset, scope] = [self.point_offset, self.point_scope]
                .map(|it| it.of(&copy, index * self.point_bytes));
            Some((offset? as u32, scope? as u32))
        };
        let points: Vec<_> =
            (0..bytes.checked_div(self.point_bytes)?).map(read).collect::<Option<_>>()?;
        // The first point lies before the code and the last beyond it. Neither has a scope.
        let [(u32::MAX, 0), points @ .., (_, 0)] = &points[..] else { return None };
        points
            .is_sorted_by_key(|&(offset, _)| offset)
            .then(|| points.iter().copied().filter(|&(_, scope)| scope != 0).collect())
    }
}

impl Scopes {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.points)
    }

    pub fn is_point(&self, address: u64) -> bool {
        self.points_around(address)[0] == Some(address)
    }

    /// Returns the last point that is not after `address`, and the first that is.
    pub fn points_around(&self, address: u64) -> [Option<u64>; 2] {
        let next = self.count_up_to(address);
        [next.wrapping_sub(1), next].map(|index| Some(self.address_of(self.points.get(index)?)))
    }

    fn count_up_to(&self, address: u64) -> usize {
        self.points.partition_point(|point| self.address_of(point) <= address)
    }

    fn address_of(&self, &(offset, _): &(u32, u32)) -> u64 {
        self.code_start.saturating_add(offset.into())
    }

    /// Returns the scopes at `point`, the outermost first. Returns `None` unless that one is the compiled method's own.
    pub fn at(&self, memory: &dyn Memory, point: u64) -> Option<Vec<Scope>> {
        let (_, mut offset) = *self.points.get(self.count_up_to(point).checked_sub(1)?)?;
        let mut scopes = Vec::new();
        while offset != 0 && scopes.len() < DEPTH_LIMIT {
            let bytes: [u8; SCOPE_BYTES] = memory.read(self.scopes, offset)?;
            let mut bytes = Cursor::new(&bytes);
            let [outer, method, index] = [(); 3].map(|()| self.encoding.unsigned(&mut bytes));
            let method = memory.pointer(self.methods, 8 * u64::from(method?.checked_sub(1)?))?;
            // Indices count from the method's entry, which comes before its first bytecode.
            scopes.push(Scope { method, index: Some(index?.saturating_sub(1).into()) });
            offset = outer?;
        }
        scopes.reverse();
        (offset == 0 && scopes.first()?.method == self.outermost_method).then_some(scopes)
    }
}
