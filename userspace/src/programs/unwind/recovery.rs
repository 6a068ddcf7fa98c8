//! Recovers the registers that the usual step does not follow, for the few rules that need one.
//!
//! A walk only notes the last frame from which every step has been by a table. When a rule needs another register, those
//! steps are taken again, this time with the rules of every register. No step is taken more than twice.

use super::expression::Frame;
use super::registers::{OtherRegisters, Registers};
use super::table_cache::{FindCode, Lookup, TableCache};

pub struct Recovery<'a> {
    frame: Frame<'a>,
    /// The frame's place in the chain.
    place: usize,
    /// What is known of the frame's other registers, besides those of the sample.
    others: Option<Box<OtherRegisters>>,
}

impl<'a> Recovery<'a> {
    #[inline]
    pub fn starting_at(
        frame: Frame<'a>,
        place: usize,
        others: Option<Box<OtherRegisters>>,
    ) -> Self {
        Self { frame, place, others }
    }

    /// Returns what can be known of the other registers in the last frame of `chain`.
    #[cold]
    pub fn catch_up(
        &mut self,
        chain: &[u64],
        tables: &mut TableCache,
        find_code: FindCode,
    ) -> Option<&OtherRegisters> {
        let frame = &mut self.frame;
        let others = self.others.get_or_insert_with(|| Box::new(frame.sampled_registers()));
        while let Some(&ip) = chain.get(self.place + 1) {
            let address = frame.code_address();
            let Lookup::Found(table, address, _) = tables.look_up(find_code(address)?, address)
            else {
                return None;
            };
            let (caller, callers_others) = table.step_unusually(address, frame, others).ok()?;
            // The chain has the address without its signature.
            frame.move_to(Registers { ip, ..caller }, false);
            (**others, self.place) = (callers_others, self.place + 1);
        }
        Some(others)
    }
}
