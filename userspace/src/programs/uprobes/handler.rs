//! Describes what the eBPF program at a probe site reads, and what a hit there means.

use perfweave_abi::request::{Hit, Operand, Reading, call};

use super::arguments::Argument;
use super::points::LabelKind;
use crate::events::perf_data::record::TaskId;
use crate::events::{HitKind, RequestHit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handler {
    pub reading: Reading,
    pub kind: HitKind,
    /// The kind that a hit has instead of `kind` if the value that it read is null.
    pub kind_of_null: Option<HitKind>,
    pub may_be_stepped: bool,
    /// If the label is an integer, its size in bytes and whether it is signed.
    integer: Option<(u32, bool)>,
}

impl Handler {
    pub fn new(kind: HitKind) -> Self {
        let reading = Reading {
            value: Operand::constant(0),
            required: Operand::constant(1),
            excluded: Operand::constant(0),
            return_address: Operand::constant(0),
            stack_offset: 0,
            copies_string: 0,
            call: call::NONE,
        };
        Self { reading, kind, kind_of_null: None, may_be_stepped: false, integer: None }
    }

    pub fn with_stack_offset(self, stack_offset: i64) -> Self {
        Self { reading: Reading { stack_offset, ..self.reading }, ..self }
    }

    pub fn labelled(
        self,
        Argument { operand, bytes, is_signed }: Argument,
        kind: LabelKind,
    ) -> Self {
        let integer = match kind {
            LabelKind::Integer => Some((bytes, is_signed)),
            LabelKind::Integer32 => Some((4, true)),
            LabelKind::String => None,
        };
        Self {
            reading: Reading {
                value: operand,
                copies_string: integer.is_none().into(),
                ..self.reading
            },
            integer,
            ..self
        }
    }

    /// Converts an eBPF program's record to a `RequestHit`. `string` is the string that the program copied.
    pub fn hit(&self, hit: &Hit, string: &[u8]) -> RequestHit {
        let label = match self.integer.map(|(bytes, is_signed)| (64 - 8 * bytes, is_signed)) {
            Some((unused, true)) => {
                ((hit.value << unused) as i64 >> unused).to_string().into_bytes().into()
            }
            Some((unused, false)) => {
                (hit.value << unused >> unused).to_string().into_bytes().into()
            }
            None => string.into(),
        };
        RequestHit {
            task: TaskId { pid: hit.ids.pid, tid: hit.ids.tid },
            kind: self.kind_of_null.filter(|_| hit.value == 0).unwrap_or(self.kind),
            stack_pointer: hit.stack_pointer,
            label,
        }
    }
}
