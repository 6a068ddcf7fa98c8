//! Turns a sample's registers and stack bytes into an ordinary call chain.
//!
//! ```text
//! sample ─► walk ─► table_cache ─► table ─► framehop, or expression
//!             ├──► recovery, for a rule that needs another register
//!             ├──► frame pointers, for code that no table describes
//!             └──► kernel_chain, for frames that are not in the copy of the stack
//! ```

mod class;
mod debug_frame;
pub mod eh_frame;
pub mod expression;
mod kernel_chain;
mod outcome;
mod recovery;
pub mod registers;
mod rules;
mod sources;
mod table;
mod table_cache;
#[cfg(test)]
mod tests;
mod walk;

pub use outcome::{Outcome, StackCounts};
pub use registers::Processor;
pub use sources::{BinarySource, HeldBinaries};
use table_cache::TableCache;
pub use walk::Guide;
use walk::Walk;

use crate::events::Mapping;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::record::{Record, TaskId};
use crate::events::perf_data::sample::{Sample, context};
use crate::events::perf_data::user_stack::{UserStack, abi, with_chain};

pub struct Unwinder {
    /// The events' attrs, which describe the samples before unwinding. [`Attr::unwound`] describes them afterwards.
    attrs: Vec<Attr>,
    tables: TableCache,
    chain: Vec<u64>,
}

impl Unwinder {
    /// Returns an unwinder whose tables take at most `limit_bytes` of memory.
    pub fn new(
        processor: Processor,
        attrs: Vec<Attr>,
        binaries: impl BinarySource + 'static,
        limit_bytes: u64,
    ) -> Self {
        let tables = TableCache::new(processor, Box::new(binaries), limit_bytes);
        Self { attrs, tables, chain: Vec::new() }
    }

    /// Says whether the samples that follow are of the recorder itself.
    pub fn set_is_recorders(&mut self, is_recorders: bool) {
        self.tables.is_recorders = is_recorders;
    }

    /// Returns the attr that describes the event's samples before unwinding, or `None` if they carry no stack.
    #[inline]
    pub fn attr_of(&self, event: u32) -> Option<Attr> {
        self.attrs.get(event as usize).copied().filter(Attr::carries_user_stack)
    }

    /// Returns the task of a sample that has yet to be unwound, and its stack pointer if it has user registers.
    pub fn task_and_stack_pointer(&self, record: &Record) -> Option<(TaskId, Option<u64>)> {
        let attr = self.attr_of(record.event)?;
        let sample = Sample::parse(&record.bytes, &attr)?;
        let registers = self.tables.processor.first_registers(&UserStack::parse(
            &record.bytes,
            &sample,
            &attr,
        )?);
        Some((sample.origin.task, registers.map(|registers| registers.sp)))
    }

    /// Replaces the sample's registers and stack with user frames. `find` returns the mapping at an address in the
    /// sample's process. Returns `None` for a sample that has no user stack, which is one of a kernel thread, or one
    /// taken in exec, between two programs.
    pub fn unwind<'a>(
        &mut self,
        record: &mut Record,
        is_in_exec: bool,
        find: impl Fn(u64) -> Option<&'a Mapping>,
        mut guide: Option<&mut dyn Guide>,
    ) -> Option<Outcome> {
        let attr = self.attr_of(record.event)?;
        let sample = Sample::parse(&record.bytes, &attr)?;
        let sampled = UserStack::parse(&record.bytes, &sample, &attr);
        self.chain.clear();
        self.chain.extend(sample.chain.entries().take_while(|&entry| entry != context::USER));
        let processor = self.tables.processor;
        let is_of_former_program = |sampled| {
            is_in_exec
                && processor
                    .first_registers(sampled)
                    .is_none_or(|registers| find(registers.ip).is_none())
        };
        let usable = sampled
            .as_ref()
            .filter(|sampled| sampled.abi != abi::NONE && !is_of_former_program(sampled));
        let outcome = usable.map(|sampled| {
            self.chain.push(context::USER);
            let find_code = |address| find(address).filter(|mapping| mapping.span.is_code());
            let first = self.chain.len();
            let mut outcome = self.add_user_frames(&sample, sampled, &find_code, &mut guide);
            if let Some(guide) = guide {
                outcome = guide.complete(&mut self.chain, first, outcome);
            }
            self.chain.extend((outcome != Outcome::Whole).then_some(context::TRUNCATED));
            outcome
        });
        let fields =
            sampled.map_or(sample.raw_end(&attr)..record.bytes.len(), |sampled| sampled.fields);
        record.bytes = with_chain(&record.bytes, &sample, &attr, fields, &self.chain)?.into();
        outcome
    }

    fn add_user_frames<'a>(
        &mut self,
        sample: &Sample,
        sampled: &UserStack,
        find_code: &dyn Fn(u64) -> Option<&'a Mapping>,
        guide: &mut Option<&mut dyn Guide>,
    ) -> Outcome {
        let registers = self.tables.processor.first_registers(sampled);
        if let (Some(registers), Some(_), abi::BITS_64) = (registers, sampled.bytes, sampled.abi) {
            self.tables.now_ns = sample.origin.time_ns;
            let find_code = |address| find_code(address);
            let guide = guide.as_mut().map(|guide| &mut **guide as _);
            let walk = Walk::new(&mut self.tables, &find_code, guide, sample, sampled, registers);
            return walk.run(&mut self.chain);
        }
        self.chain.extend(registers.map(|registers| registers.ip));
        let callers = kernel_chain::user_frames(sample).skip(registers.is_some().into());
        self.chain.extend(callers.take_while(|&address| find_code(address).is_some()));
        if sampled.bytes.is_none() { Outcome::Overload } else { Outcome::NoTable }
    }
}
