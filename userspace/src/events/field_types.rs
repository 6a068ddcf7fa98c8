//! The types that a tracepoint's field can have, and how each is stored in a payload.

use std::sync::Arc;

use zerocopy::{Immutable, IntoBytes};

use super::block::{BlockClass, ResourceKind};
use super::cpus::CpuSet;
use super::perf_data::side_band::Comm;
use super::perf_data::tracing::Field;
use super::request::Ending;
use super::runtime_task::TaskWaitKind;
use super::sched::{Limit, TaskState};
use super::socket::{NoteKind, TurnEnding, TurnKind};
use super::task::{Provenance, RepairSubject, TargetKind};

/// The C type in which a field is stored, as a format text declares it.
pub trait CType {
    /// The field's declaration, with `{}` in place of the field's name.
    const DECLARATION: &str;
    const IS_SIGNED: bool;
    /// The conversion and the argument that print the field in `print fmt`. The argument has `{}` in place of the
    /// field's name.
    const PRINT: [&str; 2];
}

macro_rules! c_types {
    ($($type:ty => $declaration:literal, $is_signed:literal, $print:expr;)*) => {$(
        impl CType for $type {
            const DECLARATION: &str = $declaration;
            const IS_SIGNED: bool = $is_signed;
            const PRINT: [&str; 2] = $print;
        }
    )*};
}

c_types! {
    u8 => "unsigned char {}", false, ["%u", "REC->{}"];
    u16 => "unsigned short {}", false, ["%u", "REC->{}"];
    i16 => "short {}", true, ["%d", "REC->{}"];
    i32 => "int {}", true, ["%d", "REC->{}"];
    u32 => "unsigned int {}", false, ["%u", "REC->{}"];
    i64 => "long {}", true, ["%ld", "REC->{}"];
    u64 => "u64 {}", false, ["%Lu", "REC->{}"];
    Comm => "char {}[16]", false, ["%s", "REC->{}"];
    Text => "__data_loc char[] {}", false, ["%s", "__get_str({})"];
}

/// The location of a variable-length string, which is stored after the payload's fixed fields.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct Text {
    offset: u16,
    length: u16,
}

/// The strings of one payload, each with its NUL.
pub struct Strings {
    /// The offset in the payload at which the strings begin.
    pub offset: usize,
    pub bytes: StringBytes,
}

/// Most payloads' strings fit in this without an allocation.
pub type StringBytes = smallvec::SmallVec<[u8; 128]>;

impl Strings {
    /// A string longer than this is truncated.
    const BYTES_LIMIT: usize = 4096;

    fn add(&mut self, text: &[u8]) -> Text {
        let (start, text) = (self.bytes.len(), &text[..text.len().min(Self::BYTES_LIMIT)]);
        self.bytes.extend_from_slice(text);
        self.bytes.push(0);
        Text { offset: (self.offset + start) as u16, length: text.len() as u16 + 1 }
    }
}

/// A value that can be stored as a `C`.
pub trait StoredAs<C>: Sized {
    fn store(&self, strings: &mut Strings) -> C;

    /// Reads the value from a payload. The field may differ from `C` in size or byte order, because perf may have
    /// written the file.
    fn load(field: Field, payload: &[u8]) -> Option<Self>;

    /// Returns a value for tests. Different seeds give different values, as far as the type has enough of them.
    #[cfg(test)]
    fn example(seed: i64) -> Self;
}

/// A value that can be stored as an integer of any width.
pub trait Number: Sized {
    fn to_number(&self) -> i64;
    fn from_number(number: i64) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn to_number(&self) -> i64 {
                *self as i64
            }

            #[inline(always)]
            fn from_number(number: i64) -> Option<Self> {
                Some(number as Self)
            }
        }

        impl<N: Number> StoredAs<$type> for N {
            #[inline(always)]
            fn store(&self, _: &mut Strings) -> $type {
                self.to_number() as $type
            }

            #[inline(always)]
            fn load(field: Field, payload: &[u8]) -> Option<Self> {
                Self::from_number(field.integer(payload)?)
            }

            #[cfg(test)]
            fn example(seed: i64) -> Self {
                [seed, seed % 2, 1].into_iter().find_map(Self::from_number).unwrap()
            }
        }
    )*};
}

integers!(u16, i16, u32, i32, u64, i64);

macro_rules! enums {
    ($($type:ty => $variants:expr;)*) => {$(
        impl Number for $type {
            fn to_number(&self) -> i64 {
                *self as i64
            }

            fn from_number(number: i64) -> Option<Self> {
                $variants.get(number as usize).copied()
            }
        }
    )*};
}

enums! {
    bool => [false, true];
    RepairSubject => [Self::Name, Self::Mappings];
    Ending => [Self::Finished, Self::Error, Self::Exited, Self::Abandoned, Self::Lost, Self::Jumped];
    TurnKind => [Self::Request, Self::Call, Self::Connect];
    TurnEnding => [Self::Answered, Self::Unanswered, Self::Lost, Self::Handshake, Self::Dismissed];
    NoteKind => [
        Self::Http2, Self::WebSocket, Self::Replication, Self::Subscription, Self::Pipeline, Self::Interleaved,
        Self::Malformed, Self::Forgotten,
    ];
    TaskWaitKind => [
        Self::Other, Self::Ready, Self::Lock, Self::Task, Self::Network, Self::Sleep, Self::GarbageCollection,
    ];
    TargetKind => [Self::Process, Self::Thread, Self::Cgroup, Self::Command];
    Provenance => [Self::Observed, Self::Inferred, Self::Unknown];
}

impl Number for Limit {
    fn to_number(&self) -> i64 {
        *self as i64
    }

    fn from_number(number: i64) -> Option<Self> {
        Self::numbered(number as u64)
    }
}

impl Number for ResourceKind {
    fn to_number(&self) -> i64 {
        *self as i64
    }

    fn from_number(number: i64) -> Option<Self> {
        BlockClass(number as u8).kind()
    }
}

macro_rules! bytes {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn to_number(&self) -> i64 {
                self.0.into()
            }

            fn from_number(number: i64) -> Option<Self> {
                number.try_into().ok().map(Self)
            }
        }
    )*};
}

bytes!(BlockClass, TaskState);

/// `None` is stored as zero.
impl Number for Option<Limit> {
    fn to_number(&self) -> i64 {
        self.map_or(0, |limit| limit as i64)
    }

    fn from_number(number: i64) -> Option<Self> {
        Some(Limit::from_number(number))
    }
}

impl StoredAs<Comm> for Comm {
    #[inline(always)]
    fn store(&self, _: &mut Strings) -> Comm {
        *self
    }

    #[inline(always)]
    fn load(field: Field, payload: &[u8]) -> Option<Self> {
        field.comm(payload)
    }

    #[cfg(test)]
    fn example(seed: i64) -> Self {
        Self::new(format!("task {seed}").as_bytes())
    }
}

impl StoredAs<Text> for Vec<u8> {
    fn store(&self, strings: &mut Strings) -> Text {
        strings.add(self)
    }

    fn load(field: Field, payload: &[u8]) -> Option<Self> {
        field.text(payload).map(Vec::from)
    }

    #[cfg(test)]
    fn example(seed: i64) -> Self {
        b"\xff/".repeat(seed as usize % 100)
    }
}

impl StoredAs<Text> for Arc<[u8]> {
    fn store(&self, strings: &mut Strings) -> Text {
        strings.add(self)
    }

    fn load(field: Field, payload: &[u8]) -> Option<Self> {
        // The empty text is shared, and needs no allocation.
        field.text(payload).map(|text| if text.is_empty() { Arc::default() } else { text.into() })
    }

    #[cfg(test)]
    fn example(seed: i64) -> Self {
        <Vec<u8> as StoredAs<Text>>::example(seed).into()
    }
}

/// The set is stored as a list such as `0-3,8`, and `None` as the empty string.
impl StoredAs<Text> for Option<CpuSet> {
    fn store(&self, strings: &mut Strings) -> Text {
        strings.add(self.as_ref().map(ToString::to_string).unwrap_or_default().as_bytes())
    }

    fn load(field: Field, payload: &[u8]) -> Option<Self> {
        Some(str::from_utf8(field.text(payload)?).ok().and_then(|list| list.parse().ok()))
    }

    #[cfg(test)]
    fn example(seed: i64) -> Self {
        format!("1-{},70", seed % 5).parse().ok()
    }
}

/// The numbers are stored as a list such as `100,39`.
impl StoredAs<Text> for Vec<u32> {
    fn store(&self, strings: &mut Strings) -> Text {
        strings.add(self.iter().map(u32::to_string).collect::<Vec<_>>().join(",").as_bytes())
    }

    fn load(field: Field, payload: &[u8]) -> Option<Self> {
        let list = str::from_utf8(field.text(payload)?).ok()?;
        list.split_terminator(',').map(|number| number.parse().ok()).collect()
    }

    #[cfg(test)]
    fn example(seed: i64) -> Self {
        (0..seed as u32 % 4).collect()
    }
}
