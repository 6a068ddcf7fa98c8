//! Defines the `tracepoints!` macro. From one definition of an event, the macro makes the struct, the format text that
//! the file embeds, the encoder and the decoder.
//!
//! We always write the layout of the definition. We read through the file's own format text, by
//! field name, so one decoder serves our files of every release and perf's of every kernel.

use std::fmt::Write;
use std::marker::PhantomData;

use zerocopy::{Immutable, IntoBytes};

use super::field_types::{CType, StringBytes, Strings};
use super::perf_data::record::TaskId;
use super::perf_data::tracing::{Field, FormatText};

/// The id of our first tracepoint. It is well above the ids of the kernel's tracepoints, which share the file with
/// ours.
const FIRST_ID: u16 = 60_000;
/// Every [`Tracepoint::number`] is below this limit.
pub const NUMBER_LIMIT: usize = 64;
const FIELDS_LIMIT: usize = 12;

/// The settings of an event, which form the second half of its definition. A setting that the definition leaves out
/// takes its value from [`Self::USUAL`].
pub struct Tracepoint {
    /// The event's system and name, as in `sched:sched_switch`.
    pub name: &'static str,
    /// The number that determines the event's id in a file. A new event takes the next free number, and never changes
    /// it.
    pub number: usize,
    pub recorded: Recorded,
    /// The eBPF programs to attach for this event, each named after its kernel tracepoint. A program is left out if the
    /// kernel lacks its tracepoint.
    pub hooks: &'static [&'static str],
    /// The kernel function that the event's samples give as their address.
    pub function: &'static str,
    /// The `print fmt` of the event's format. If it is `None`, each field prints as `name=value`.
    pub print: Option<&'static str>,
    /// The event's fields, which the macro fills in.
    pub fields: &'static [FieldDefinition],
    #[cfg(test)]
    pub assert_round_trip: fn(i64),
}

/// Which recordings have an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    Always,
    /// The event is recorded unless `--no-sched` is given.
    WithScheduler,
    WithIrq,
    /// The event is recorded when long blocks are named, as they are under `--off-cpu`, `--full`, `--request` and
    /// `watch --blocked`.
    WithBlockNames,
    WithRequests,
    WithSockets,
    /// The event is recorded under `--runtimes`.
    WithRuntimes,
    /// The event's samples have call chains, so `live/capture/off_cpu.rs` lists and writes the event itself.
    WithOffCpu,
}

pub struct FieldDefinition {
    name: &'static str,
    offset: usize,
    bytes: usize,
    declaration: &'static str,
    is_signed: bool,
    print: [&'static str; 2],
    /// Whether a file may lack this field.
    is_optional: bool,
}

impl FieldDefinition {
    pub const fn new<C: CType>(name: &'static str, offset: usize, is_optional: bool) -> Self {
        let (declaration, is_signed, print) = (C::DECLARATION, C::IS_SIGNED, C::PRINT);
        Self { name, offset, bytes: size_of::<C>(), declaration, is_signed, print, is_optional }
    }
}

/// The fields that begin every payload.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Common {
    id: u16,
    flags: u8,
    preempt_count: u8,
    tid: u32,
}

const COMMON_FIELDS: [FieldDefinition; 4] = [
    FieldDefinition::new::<u16>("common_type", 0, false),
    FieldDefinition::new::<u8>("common_flags", 2, false),
    FieldDefinition::new::<u8>("common_preempt_count", 3, false),
    FieldDefinition::new::<i32>("common_pid", 4, false),
];

impl Tracepoint {
    pub const USUAL: Self = Self {
        name: "",
        number: NUMBER_LIMIT,
        recorded: Recorded::WithScheduler,
        hooks: &[],
        function: "__schedule",
        print: None,
        fields: &[],
        #[cfg(test)]
        assert_round_trip: |_| unreachable!(),
    };

    pub const fn id(&self) -> u16 {
        FIRST_ID + self.number as u16
    }

    pub fn format(&self) -> FormatText {
        let each = |print: fn(&FieldDefinition) -> String| self.fields.iter().map(print);
        let conversions: Vec<_> =
            each(|field| format!("{}={}", field.name, field.print[0])).collect();
        let arguments: Vec<_> = each(|field| field.print[1].replace("{}", field.name)).collect();
        let usual = format!("\"{}\", {}", conversions.join(" "), arguments.join(", "));
        format_text(self.name, self.id().into(), self.fields, self.print.unwrap_or(&usual))
    }
}

fn format_text(full_name: &str, id: u64, fields: &[FieldDefinition], print: &str) -> FormatText {
    let (system, name) = full_name.split_once(':').unwrap_or_default();
    let mut text = format!("name: {name}\nID: {id}\nformat:\n");
    for group in [&COMMON_FIELDS, fields] {
        for FieldDefinition { name, offset, bytes, declaration, is_signed, .. } in group {
            let (declaration, signed) = (declaration.replace("{}", name), u8::from(*is_signed));
            let _ = writeln!(
                text,
                "\tfield:{declaration};\toffset:{offset};\tsize:{bytes};\tsigned:{signed};"
            );
        }
        text.push('\n');
    }
    let text = format!("{text}print fmt: {print}\n");
    FormatText { system: system.to_owned(), text, is_big_endian: false }
}

/// Returns a stand-in for a format that cannot be found, because perf refuses a file that lacks a tracepoint's format.
pub fn unknown_format(id: u64) -> FormatText {
    // perf needs at least one field besides the common ones, and every payload is padded far enough to hold this field.
    let field = FieldDefinition::new::<u32>("first_word", size_of::<Common>(), false);
    format_text(&format!("unknown:tracepoint_{id}"), id, &[field], "\"(format unknown)\"")
}

/// An event that can be stored as a tracepoint's payload. The `tracepoints!` macro implements this trait.
pub trait Payload: Sized {
    const TRACEPOINT: Tracepoint;
    /// The fields as they are stored.
    type Packed: IntoBytes + Immutable;

    fn pack(&self, strings: &mut Strings) -> Self::Packed;

    /// Reads the event from a payload. `fields` has the location in the file's format of each field of the definition.
    fn unpack(fields: &[Option<Field>], payload: &[u8]) -> Option<Self>;

    /// Returns the three parts of the payload in order: the common fields, the event's own fields and its strings.
    /// `tid` is the task that was on the CPU.
    #[inline(always)]
    fn encode(&self, tid: u32) -> (Common, Self::Packed, StringBytes) {
        let offset = size_of::<Common>() + size_of::<Self::Packed>();
        let mut strings = Strings { offset, bytes: StringBytes::new() };
        let common = Common { id: Self::TRACEPOINT.id(), flags: 0, preempt_count: 0, tid };
        (common, self.pack(&mut strings), strings.bytes)
    }
}

/// Writes payloads as samples.
pub trait SampleWriter {
    /// Writes one sample. `task` is the task that was on the CPU.
    fn write<P: Payload>(&mut self, task: TaskId, payload: &P);
}

/// Reads an event from the payloads of one file.
pub struct PayloadDecoder<P> {
    fields: [Option<Field>; FIELDS_LIMIT],
    payload: PhantomData<fn() -> P>,
}

impl<P: Payload> PayloadDecoder<P> {
    /// Returns a decoder for payloads of this format, or `None` if the format lacks a field that has no default.
    pub fn new(format: &FormatText) -> Option<Self> {
        const { assert!(P::TRACEPOINT.fields.len() <= FIELDS_LIMIT) };
        let mut fields = [None; _];
        for (field, definition) in fields.iter_mut().zip(P::TRACEPOINT.fields) {
            *field = format.field(definition.name);
            (field.is_some() || definition.is_optional).then_some(())?;
        }
        Some(Self { fields, payload: PhantomData })
    }

    #[inline(always)]
    pub fn decode(&self, payload: &[u8]) -> Option<P> {
        P::unpack(&self.fields, payload)
    }
}

/// Expands to its first argument. A later argument thus serves as the default when an optional first one is absent.
macro_rules! first {
    ({ $($first:tt)* } $($others:tt)*) => { $($first)* };
}

/// Defines events, and a constant that lists them. A field is written
///
/// ```text
/// rust_name "name_in_the_file": RustType as StoredType = default,
/// ```
///
/// Only `rust_name: RustType` is required. `field_types.rs` defines the types that a field can have. The default is for
/// files that lack the field, so a field that is added to a released event must have one.
macro_rules! tracepoints {
    ($list:ident: $(
        $(#[$doc:meta])*
        struct $event:ident {$(
            $(#[$field_doc:meta])*
            $field:ident $($name:literal)?: $type:ty $(as $stored:ty)? $(= $default:expr)?,
        )*}
        { $($key:ident: $value:expr),* $(,)? }
    )*) => {
        pub const $list: &[$crate::events::tracepoint::Tracepoint] =
            &[$(<$event as $crate::events::tracepoint::Payload>::TRACEPOINT),*];
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq, Eq)]
            pub struct $event { $($(#[$field_doc])* pub $field: $type,)* }

            const _: () = {
                use $crate::events::field_types::{StoredAs, Strings};
                use $crate::events::tracepoint::{self, FieldDefinition, Tracepoint, first};

                #[derive(zerocopy::IntoBytes, zerocopy::Immutable)]
                #[repr(C, packed)]
                pub struct Packed { $($field: first!($({ $stored })? { $type }),)* }

                impl tracepoint::Payload for $event {
                    #[allow(clippy::needless_update, reason = "a definition may give every setting")]
                    const TRACEPOINT: Tracepoint = Tracepoint {
                        $($key: $value,)*
                        fields: &[$(FieldDefinition::new::<first!($({ $stored })? { $type })>(
                            first!($({ $name })? { stringify!($field) }),
                            size_of::<tracepoint::Common>() + std::mem::offset_of!(Packed, $field),
                            !stringify!($($default)?).is_empty(),
                        )),*],
                        #[cfg(test)]
                        assert_round_trip: |seed| {
                            let mut seeds = seed..;
                            tracepoint::assert_round_trip(&Self {$(
                                $field: StoredAs::<first!($({ $stored })? { $type })>::example(seeds.next().unwrap()),
                            )*})
                        },
                        ..Tracepoint::USUAL
                    };
                    type Packed = Packed;

                    #[inline(always)]
                    fn pack(&self, strings: &mut Strings) -> Packed {
                        Packed { $($field: self.$field.store(strings),)* }
                    }

                    #[inline(always)]
                    fn unpack(fields: &[Option<$crate::events::perf_data::tracing::Field>], payload: &[u8]) -> Option<Self> {
                        let mut fields = fields.iter();
                        Some(Self {$(
                            $field: fields.next()?
                                .and_then(|field| StoredAs::<first!($({ $stored })? { $type })>::load(field, payload))
                                $(.or(Some($default)))??,
                        )*})
                    }
                }
            };
        )*
    };
}

pub(super) use first;
pub(super) use tracepoints;

#[cfg(test)]
pub fn assert_round_trip<P: Payload + PartialEq + std::fmt::Debug>(event: &P) {
    let (common, packed, strings) = event.encode(7);
    let payload = [common.as_bytes(), packed.as_bytes(), &strings].concat();
    let decoder = PayloadDecoder::<P>::new(&P::TRACEPOINT.format()).unwrap();
    assert_eq!(decoder.decode(&payload).as_ref(), Some(event));
}
