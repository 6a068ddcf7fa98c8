//! The user registers and the copy of the user stack that a sample can carry.

use std::ops::Range;

use super::attr::{Attr, branch, field, flag};
use super::cursor::Cursor;
use super::record::{Builder, HEADER_BYTES, Header, RECORD_BYTES_LIMIT, Record};
use super::sample::{Mode, Sample};

/// The kernel's `PERF_SAMPLE_REGS_ABI_*` values, for [`UserStack::abi`].
pub mod abi {
    /// The sample is of a kernel thread, which has no user registers.
    pub const NONE: u64 = 0;
    pub const BITS_64: u64 = 2;
}

#[derive(Clone, Debug)]
pub struct UserStack<'a> {
    pub abi: u64,
    register_mask: u64,
    registers: &'a [u8],
    /// The copy of the stack, from the stack pointer upwards. It is `None` if the sample has no room for a copy.
    pub bytes: Option<&'a [u8]>,
    /// Where the registers and the stack lie in the record.
    pub fields: Range<usize>,
}

impl Attr {
    pub fn carries_user_stack(&self) -> bool {
        self.carries(field::REGS_USER) && self.carries(field::STACK_USER)
    }

    /// Returns this attr, changed so that each sample has the registers in `register_mask` and up to `stack_bytes` of
    /// stack.
    pub fn with_user_stack(self, register_mask: u64, stack_bytes: u32) -> Self {
        let sample_type = self.sample_type | field::REGS_USER | field::STACK_USER;
        Self {
            sample_type,
            sample_regs_user: register_mask,
            sample_stack_user: stack_bytes,
            ..self
        }
    }

    /// Returns the attr that describes this event's samples once their stacks have been unwound into call chains.
    pub fn unwound(self) -> Self {
        if !self.carries_user_stack() {
            return self;
        }
        Self {
            sample_type: self.sample_type & !(field::REGS_USER | field::STACK_USER)
                | field::CALLCHAIN,
            flags: self.flags & !flag::EXCLUDE_CALLCHAIN_USER,
            sample_regs_user: 0,
            sample_stack_user: 0,
            ..self
        }
    }
}

impl<'a> UserStack<'a> {
    /// Parses a sample's registers and stack. `sample` must have been parsed from `record`, and `attr` must carry a
    /// user stack.
    pub fn parse(record: &'a [u8], sample: &Sample, attr: &Attr) -> Option<Self> {
        let (mut stack, room_bytes) = Self::parse_registers(record, sample, attr)?;
        if room_bytes > 0 {
            let mut fields = Cursor::new(&record[stack.fields.end..]);
            let (room, filled_bytes) = (fields.take(room_bytes)?, fields.u64()?);
            stack.bytes = Some(&room[..filled_bytes.min(room_bytes as u64) as usize]);
            stack.fields.end += fields.position();
        }
        Some(stack)
    }

    /// Parses like [`Self::parse`], but stops before the room that the sample has for the stack, so `fields` ends there
    /// and `bytes` is `None`. Also returns the size of that room in bytes.
    pub fn parse_registers(
        record: &'a [u8],
        sample: &Sample,
        attr: &Attr,
    ) -> Option<(Self, usize)> {
        let mut fields = Cursor::new(record);
        fields.take(sample.raw_end(attr))?;
        if attr.carries(field::BRANCH_STACK) {
            let has_index = attr.branch_sample_type & branch::HARDWARE_INDEX != 0;
            let branches = fields.u64()?;
            fields.words(branches.checked_mul(3)?.checked_add(has_index.into())?)?;
        }
        let (start, abi) = (fields.position(), fields.u64()?);
        let register_mask = if abi == abi::NONE { 0 } else { attr.sample_regs_user };
        let registers = fields.words(register_mask.count_ones().into())?;
        let room_bytes = fields.u64()?.try_into().ok()?;
        Some((
            Self { abi, register_mask, registers, bytes: None, fields: start..fields.position() },
            room_bytes,
        ))
    }

    /// Returns a register's value, or `None` if the sample lacks it. `number` is a `PERF_REG_*` value.
    pub fn register(&self, number: u32) -> Option<u64> {
        let bit = 1_u64.checked_shl(number).filter(|bit| self.register_mask & bit != 0)?;
        let place = (self.register_mask & (bit - 1)).count_ones() as usize;
        Cursor::new(&self.registers[8 * place..]).u64()
    }
}

/// Returns a sample that ends with no room for a stack, with `stack` added. `stack` must be whole words.
pub fn with_stack(record: &[u8], stack: &[u8]) -> Option<Vec<u8>> {
    let (header, mut out) = (Header::of(record)?, Vec::new());
    let fields = record.get(HEADER_BYTES..record.len().checked_sub(8)?)?;
    Builder::new(&mut out, header.kind, header.misc)
        .put(fields)
        .put(&stack.len())
        .put(stack)
        .put(&stack.len())
        .finish();
    Some(out)
}

/// Gives a sample of user code the first frame of its chain as its own address, for when that frame has been replaced.
pub fn take_ip_from_chain(record: &mut Record, attr: &Attr) -> Option<()> {
    let sample = Sample::parse(&record.bytes, attr).filter(|sample| sample.mode == Mode::User)?;
    let (_, first) =
        sample.chain.frames(sample.mode).next().filter(|&(_, first)| Some(first) != sample.ip)?;
    let mut bytes = record.bytes.to_vec();
    // The address is the field before the task.
    bytes[sample.ip.map(|_| sample.task_at - 8)?..][..8].copy_from_slice(&first.to_le_bytes());
    record.bytes = bytes.into();
    Some(())
}

/// Rewrites a sample in the layout of [`Attr::unwound`]: `chain` replaces the sample's call chain, and the bytes in
/// `stack_fields` are removed. A chain that does not fit in a record loses its outermost entries.
pub fn with_chain(
    record: &[u8],
    sample: &Sample,
    attr: &Attr,
    stack_fields: Range<usize>,
    chain: &[u64],
) -> Option<Vec<u8>> {
    let header = Header::of(record)?;
    let before = &record[HEADER_BYTES..sample.chain_at];
    let between = &record[sample.chain_end(attr)..stack_fields.start];
    let after = &record[stack_fields.end..];
    let other_bytes = HEADER_BYTES + before.len() + 8 + between.len() + after.len();
    let chain = &chain[..chain.len().min(RECORD_BYTES_LIMIT.saturating_sub(other_bytes) / 8)];
    let mut out = Vec::with_capacity(other_bytes + size_of_val(chain));
    Builder::new(&mut out, header.kind, header.misc)
        .put(before)
        .put(&chain.len())
        .put(chain)
        .put(between)
        .put(after)
        .finish();
    Some(out)
}
