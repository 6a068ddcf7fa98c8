//! Finds the offsets of fields in the runtime's `g` and `m`. They move between releases, so they are taken from the type
//! descriptors that the binary keeps for its own collector and for reflection.

use super::code::Code;
use super::function_table::bytes_from;
use crate::programs::runtimes::memory::Memory;

/// The function that allocates a `g`, and so names its type.
pub const ALLOCATOR: &str = "runtime.malg";

/// Offsets in a type's descriptor. The last two lie in the parts that only a pointer's or a struct's has.
const KIND_OFFSET: u8 = 23;
const POINTEE_OFFSET: u8 = 48;
const FIELDS_OFFSET: u8 = 56;

const KIND_MASK: u8 = 31;
const STRUCT_KIND: u8 = 25;
const FIELDS_LIMIT: u64 = 512;

/// The offsets in `g`, and of `curg` in `m`.
#[derive(Clone, Copy, Debug)]
pub struct Offsets {
    /// The size of `g`.
    pub bytes: u16,
    pub stack_low: u16,
    pub stack_high: u16,
    pub m: u16,
    pub sp: u16,
    pub pc: u16,
    pub fp: u16,
    pub lr: u16,
    pub status: u16,
    pub id: u16,
    pub reason: u16,
    pub current_in_m: u16,
    /// Whether `g` has `parentGoid`, which came with Go 1.21.
    pub has_parent: bool,
}

impl Offsets {
    pub fn find(code: &Code) -> Option<Self> {
        code.references(ALLOCATOR).into_iter().find_map(|address| Self::of(code.memory, address))
    }

    /// Returns `None` unless `descriptor` is the address of the descriptor of `g`.
    fn of(memory: &dyn Memory, descriptor: u64) -> Option<Self> {
        // Before Go 1.19, a field's offset was doubled to make room for a flag. A stack is two words, which shows that.
        let scale = field(memory, field(memory, descriptor, "stack")?.0, "hi")?.1 / 8;
        let offset = |outermost, path: &[&str], bytes: u64| {
            let step = |(descriptor, sum): (u64, u64), name: &&str| {
                let (descriptor, offset) = field(memory, descriptor, name)?;
                Some((descriptor, sum.checked_add(offset.checked_div(scale)?)?))
            };
            let (descriptor, offset) = path.iter().try_fold((outermost, 0), step)?;
            let is_sound = memory.read(descriptor, 0u8) == Some(bytes)
                && offset.checked_add(bytes)? <= memory.read(outermost, 0u8)?;
            offset.try_into().ok().filter(|_| is_sound)
        };
        let m = memory.pointer(field(memory, descriptor, "m")?.0, POINTEE_OFFSET)?;
        Some(Self {
            bytes: memory.read::<u64>(descriptor, 0u8)?.try_into().ok()?,
            stack_low: offset(descriptor, &["stack", "lo"], 8)?,
            stack_high: offset(descriptor, &["stack", "hi"], 8)?,
            m: offset(descriptor, &["m"], 8)?,
            sp: offset(descriptor, &["sched", "sp"], 8)?,
            pc: offset(descriptor, &["sched", "pc"], 8)?,
            fp: offset(descriptor, &["sched", "bp"], 8)?,
            lr: offset(descriptor, &["sched", "lr"], 8)?,
            status: offset(descriptor, &["atomicstatus"], 4)?,
            id: offset(descriptor, &["goid"], 8)?,
            reason: offset(descriptor, &["waitreason"], 1)?,
            current_in_m: offset(m, &["curg"], 8)?,
            has_parent: field(memory, descriptor, "parentGoid").is_some(),
        })
    }
}

/// Returns the descriptor of the type of a struct's field, and the field's offset as it is stored.
fn field(memory: &dyn Memory, descriptor: u64, name: &str) -> Option<(u64, u64)> {
    (memory.read::<u8>(descriptor, KIND_OFFSET)? & KIND_MASK == STRUCT_KIND).then_some(())?;
    let [fields, count]: [u64; 2] = memory.read(descriptor, FIELDS_OFFSET)?;
    (0..count.min(FIELDS_LIMIT))
        .map_while(|index| memory.read::<[u64; 3]>(fields, 24 * index))
        .find(|&[address, ..]| name_at(memory, address).is_some_and(|it| it == name.as_bytes()))
        .map(|[_, descriptor, offset]| (descriptor, offset))
}

/// Reads a short name. It has a byte of flags and then its length, which before Go 1.17 took two bytes, the high one first.
fn name_at(memory: &dyn Memory, address: u64) -> Option<Vec<u8>> {
    let mut bytes = bytes_from(memory, address).skip(1);
    let length = bytes.next().filter(|&length| length != 0).or_else(|| bytes.next())?;
    Some(bytes.take(length.into()).collect())
}
