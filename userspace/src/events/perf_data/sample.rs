//! Parses the fields of a SAMPLE record, up to and including its raw payload.

use super::attr::{Attr, field, read_format};
use super::cursor::Cursor;
use super::record::{HEADER_BYTES, Header, Origin, misc};

/// The kernel's `PERF_CONTEXT_*` values: call chain entries that give the mode of the frames after them.
pub mod context {
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    /// The entry that ends a chain which was cut short. No frame follows it, so other readers ignore it.
    pub const TRUNCATED: u64 = USER;
    /// This entry is followed by a cookie, which a later CALLCHAIN_DEFERRED record repeats.
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    pub const GUEST: u64 = -2048_i64 as u64;
    pub const GUEST_KERNEL: u64 = -2176_i64 as u64;
    pub const GUEST_USER: u64 = -2560_i64 as u64;
    pub const LOWEST: u64 = -4095_i64 as u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Kernel,
    User,
    /// A virtual machine's kernel or user space.
    Guest,
    /// A hypervisor, or a mode that the record does not state.
    Other,
}

impl Mode {
    #[inline(always)]
    pub fn of(misc: u16) -> Self {
        match misc & misc::MODE_MASK {
            misc::KERNEL => Self::Kernel,
            misc::USER => Self::User,
            misc::GUEST_KERNEL | misc::GUEST_USER => Self::Guest,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub origin: Origin,
    pub mode: Mode,
    pub ip: Option<u64>,
    pub period: u64,
    pub chain: CallChain<'a>,
    pub raw: &'a [u8],
    /// The offset of the pid and tid in the record.
    pub task_at: usize,
    /// The offset of the call chain's length in the record.
    pub chain_at: usize,
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub fn parse(record: &'a [u8], attr: &Attr) -> Option<Self> {
        let mut fields = Cursor::new(record);
        let header: Header = fields.read()?;
        let mut word =
            |field| if attr.carries(field) { fields.u64().map(Some) } else { Some(None) };
        let identifier = word(field::IDENTIFIER)?;
        let ip = word(field::IP)?;
        let task = word(field::TID)?;
        let time_ns = word(field::TIME)?;
        word(field::ADDR)?;
        let id = word(field::ID)?;
        word(field::STREAM_ID)?;
        let cpu = word(field::CPU)?;
        let period = word(field::PERIOD)?;
        if attr.carries(field::READ) {
            let counters =
                if attr.read_format & read_format::GROUP == 0 { 1 } else { fields.u64()? };
            fields.words(read_format::words(attr.read_format, counters)?)?;
        }
        let chain_at = fields.position();
        let frames = if attr.carries(field::CALLCHAIN) { fields.u64()? } else { 0 };
        let chain = CallChain(fields.words(frames)?);
        let raw_bytes = if attr.carries(field::RAW) { fields.u32()? } else { 0 };
        let raw = fields.take(raw_bytes as usize)?;

        let mut origin = Origin::NONE;
        if let Some(task) = task {
            (origin.task.pid, origin.task.tid) = (task as u32, (task >> 32) as u32);
        }
        origin.time_ns = time_ns.unwrap_or(0);
        origin.cpu = cpu.map_or(origin.cpu, |cpu| cpu as u32);
        origin.id = identifier.or(id).unwrap_or(0);
        Some(Self {
            origin,
            mode: Mode::of(header.misc),
            ip,
            period: period.unwrap_or(attr.period_or_frequency),
            chain,
            raw,
            task_at: HEADER_BYTES
                + 8 * (usize::from(identifier.is_some()) + usize::from(ip.is_some())),
            chain_at,
        })
    }

    /// Returns the offset in the record of the field after the call chain.
    pub fn chain_end(&self, attr: &Attr) -> usize {
        self.chain_at + if attr.carries(field::CALLCHAIN) { 8 + self.chain.0.len() } else { 0 }
    }

    /// Returns the offset in the record of the field after the raw payload.
    pub fn raw_end(&self, attr: &Attr) -> usize {
        self.chain_end(attr) + if attr.carries(field::RAW) { 4 + self.raw.len() } else { 0 }
    }

    /// Whether a reader needs the mappings of the sample's process.
    #[inline(always)]
    pub fn has_addresses_to_look_up(&self, attr: &Attr) -> bool {
        self.mode == Mode::User || attr.sample_type & (field::CALLCHAIN | field::STACK_USER) != 0
    }
}

/// Addresses and context markers, innermost first.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallChain<'a>(pub &'a [u8]);

impl CallChain<'_> {
    pub fn entries(self) -> impl DoubleEndedIterator<Item = u64> {
        self.0.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry))
    }

    /// Returns the chain's addresses, each with its mode. Addresses before the first context marker get `mode`.
    pub fn frames(self, mut mode: Mode) -> impl Iterator<Item = (Mode, u64)> {
        self.entries().take_while(|&entry| entry != context::USER_DEFERRED).filter_map(
            move |entry| {
                mode = match entry {
                    ..context::LOWEST => return Some((mode, entry)),
                    context::KERNEL => Mode::Kernel,
                    context::USER => Mode::User,
                    context::GUEST | context::GUEST_KERNEL | context::GUEST_USER => Mode::Guest,
                    _ => Mode::Other,
                };
                None
            },
        )
    }

    pub fn is_truncated(self) -> bool {
        self.entries().next_back() == Some(context::TRUNCATED)
    }

    /// Returns the cookie that stands in for the user frames, if those frames are still to come in a later record.
    pub fn deferred_cookie(self) -> Option<u64> {
        let mut backwards = self.entries().rev();
        let cookie = backwards.next()?;
        (backwards.next()? == context::USER_DEFERRED).then_some(cookie)
    }
}

/// The body of a CALLCHAIN_DEFERRED record.
pub struct DeferredChain<'a> {
    pub cookie: u64,
    pub user_frames: CallChain<'a>,
}

impl<'a> DeferredChain<'a> {
    pub fn parse(mut body: Cursor<'a>) -> Option<Self> {
        let (cookie, frames) = (body.u64()?, body.u64()?);
        Some(Self { cookie, user_frames: CallChain(body.words(frames)?) })
    }
}
