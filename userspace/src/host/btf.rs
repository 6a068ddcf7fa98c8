//! Looks up field offsets and other facts about types in the kernel's BTF.
//!
//! Start-up waits for these lookups, and only a few dozen of some 150,000 types matter. So the types are indexed in one
//! pass and decoded on demand, whereas the crates that parse BTF build every type first.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::events::perf_data::cursor::{Cursor, until_nul};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

/// Reads the BTF of the running kernel.
pub fn read() -> Result<Vec<u8>> {
    std::fs::read(PATH).with_context(|| format!("cannot read {PATH}"))
}

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const FUNCTION: u32 = 12;
    pub const FUNCTION_PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const DATA_SECTION: u32 = 15;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf<'a> {
    strings: &'a [u8],
    /// Every type, indexed by its id. Id 0 is `void`.
    types: Vec<Type<'a>>,
    /// The ids of structures, enumerations, typedefs and data sections, keyed by kind and name.
    named: FxHashMap<(u32, &'a [u8]), u32>,
}

#[derive(Clone, Copy, Default)]
struct Type<'a> {
    kind: u32,
    /// The offset of the type's name in [`Btf::strings`].
    name: u32,
    has_bitfields: bool,
    /// The id of the type that this type refers to, for kinds such as pointers and typedefs. For a structure, this
    /// field holds the size in bytes.
    referent: u32,
    items: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::index(bytes).with_context(|| {
            format!("{PATH} is not BTF that this perfweave can read; upgrade perfweave")
        })
    }

    fn index(bytes: &'a [u8]) -> Option<Self> {
        let [magic, header_bytes, types_at, types_bytes, strings_at, strings_bytes] =
            Cursor::new(bytes).read::<[u32; 6]>()?.map(|word| word as usize);
        let body = bytes.get(header_bytes..).filter(|_| magic as u16 == 0xeb9f)?;
        let strings = body.get(strings_at..strings_at + strings_bytes)?;
        let mut btf = Self { strings, types: vec![Type::default()], named: FxHashMap::default() };
        let mut types = Cursor::new(body.get(types_at..types_at + types_bytes)?);
        while let Some([name, info, referent]) = types.read::<[u32; 3]>() {
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let items = types.take(match kind {
                kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
                kind::ARRAY => 12,
                kind::STRUCT | kind::UNION | kind::DATA_SECTION | kind::ENUM64 => 12 * count,
                kind::ENUM | kind::FUNCTION_PROTOTYPE => 8 * count,
                ..=kind::TYPE_TAG => 0,
                _ => return None,
            })?;
            if matches!(kind, kind::STRUCT | kind::ENUM | kind::TYPEDEF | kind::DATA_SECTION) {
                let (name, id) = (btf.string(name), btf.types.len() as u32);
                btf.named.entry((kind, name)).or_insert(id);
            }
            btf.types.push(Type { kind, name, has_bitfields: info >> 31 == 1, referent, items });
        }
        Some(btf)
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        until_nul(self.strings.get(offset as usize..).unwrap_or_default())
    }

    fn find(&self, kind: u32, name: &str) -> Option<Type<'a>> {
        self.resolve(*self.named.get(&(kind, name.as_bytes()))?)
    }

    /// Returns the type that `id` stands for once typedefs and qualifiers are stripped.
    fn resolve(&self, id: u32) -> Option<Type<'a>> {
        let found = *self.types.get(id as usize)?;
        match found.kind {
            kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::TYPE_TAG => {
                self.resolve(found.referent)
            }
            _ => Some(found),
        }
    }

    /// Returns the type and the bit offset of a member of `parent`. As in C, the members of unnamed structures and
    /// unions are found too.
    fn member(&self, parent: Type<'a>, name: &str) -> Option<(Type<'a>, u32)> {
        let mut members = Cursor::new(parent.items);
        while let (kind::STRUCT | kind::UNION, Some([member, id, place])) =
            (parent.kind, members.read::<[u32; 3]>())
        {
            let bit = if parent.has_bitfields { place & 0xff_ffff } else { place };
            if self.string(member) == name.as_bytes() {
                return Some((self.resolve(id)?, bit));
            }
            if member == 0
                && let Some((found, inner_bit)) = self.member(self.resolve(id)?, name)
            {
                return Some((found, bit + inner_bit));
            }
        }
        None
    }

    /// Returns a field's offset in bits. `path` names a structure and then nested fields, as in
    /// `task_struct.se.cfs_rq`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let root = (self.find(kind::STRUCT, names.next()?)?, 0);
        let descend = |(parent, bit), name| {
            self.member(parent, name).map(|(found, inner)| (found, bit + inner))
        };
        names.try_fold(root, descend).map(|(_, bit)| bit)
    }

    pub fn offset(&self, path: &str) -> Option<u32> {
        self.bit_offset(path).map(|bit| bit / 8)
    }

    pub fn struct_bytes(&self, name: &str) -> Option<u32> {
        self.find(kind::STRUCT, name).map(|found| found.referent)
    }

    /// Returns the offset of a per-CPU variable within each CPU's area.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        let mut items = Cursor::new(self.find(kind::DATA_SECTION, ".data..percpu")?.items);
        let is_named = |id: u32| {
            self.types.get(id as usize).is_some_and(|of| self.string(of.name) == name.as_bytes())
        };
        std::iter::from_fn(|| items.read::<[u32; 3]>())
            .find(|&[id, ..]| is_named(id))
            .map(|[_, offset, _]| offset)
    }

    pub fn struct_id(&self, name: &str) -> Option<u32> {
        self.named.get(&(kind::STRUCT, name.as_bytes())).copied()
    }

    /// Finds a function's id by a linear search, because there are too many functions to index for a single lookup.
    pub fn function_id(&self, name: &str) -> Option<u32> {
        let name = [name.as_bytes(), b"\0"].concat();
        let is_named =
            |at: u32| self.strings.get(at as usize..).is_some_and(|rest| rest.starts_with(&name));
        let id = self
            .types
            .iter()
            .position(|found| found.kind == kind::FUNCTION && is_named(found.name));
        id.map(|id| id as u32)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        let mut items = Cursor::new(self.find(kind::ENUM, enumeration)?.items);
        let mut items = std::iter::from_fn(|| items.read::<[u32; 2]>());
        items.find(|&[found, _]| self.string(found) == name.as_bytes()).map(|[_, value]| value)
    }

    /// Returns how many arguments a tracepoint has, or `None` if the kernel has no such tracepoint.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let pointer = self.find(kind::TYPEDEF, &format!("btf_trace_{name}"))?;
        let prototype = self.resolve(pointer.referent).filter(|_| pointer.kind == kind::POINTER)?;
        // The first parameter is the probe's private data, and is not an argument of the tracepoint.
        (prototype.items.len() / 8).checked_sub(1)
    }
}
