//! A copy of the fields of a goroutine's `g`.

use std::ops::Range;

use super::offsets::Offsets;
use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::registers::Registers;

/// The collector adds this to the status while it looks at the goroutine's stack.
const SCAN_BIT: u32 = 0x1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    OnThread,
    Runnable,
    Preempted,
    Parked,
}

#[derive(PartialEq, Eq)]
pub struct Goroutine {
    pub id: u64,
    pub status: Status,
    pub reason: u8,
    pub stack: Range<u64>,
    /// The registers with which the goroutine will go on, if it is on no thread.
    pub saved: Registers,
}

impl Goroutine {
    /// Returns `None` for a goroutine that has ended.
    pub fn read(memory: &dyn Memory, address: u64, offsets: &Offsets) -> Option<Self> {
        let copy: &dyn Memory = &vec![(0, memory.bytes(address, offsets.bytes.into())?)];
        let word = |offset| copy.read::<u64>(0, offset);
        // Go never gives the number of a status another meaning.
        let status = match copy.read::<u32>(0, offsets.status)? & !SCAN_BIT {
            1 => Status::Runnable,
            // It is running, is in a system call, or is growing its stack.
            2 | 3 | 8 => Status::OnThread,
            // A goroutine that works for the collector says that it waits, so that its own stack can be scanned.
            4 if word(offsets.m)? != 0 => Status::OnThread,
            // It is waiting, or has been found to wait for ever.
            4 | 10 => Status::Parked,
            9 => Status::Preempted,
            _ => return None,
        };
        Some(Self {
            id: word(offsets.id)?,
            status,
            reason: copy.read(0, offsets.reason)?,
            stack: word(offsets.stack_low)?..word(offsets.stack_high)?,
            saved: Registers {
                ip: word(offsets.pc)?,
                sp: word(offsets.sp)?,
                fp: word(offsets.fp)?,
                lr: word(offsets.lr)?,
            },
        })
    }
}
