//! Finds out whether the runtime has stopped all goroutines, and whether it did so to collect garbage.
//!
//! The two variables that say so have no symbols in a stripped binary. Each is known by which functions use it.

use super::code::Code;
use crate::programs::runtimes::memory::Memory;

const STOP_THREAD: &str = "runtime.gcstopm";
const STOP_WORLD: &str = "runtime.stopTheWorldWithSema";
const START_WORLD: &str = "runtime.startTheWorldWithSema";
const START_CYCLE: &str = "runtime.gcStart";
const END_MARKING: &str = "runtime.gcMarkDone";
const END_CYCLE: &str = "runtime.gcMarkTermination";

pub const LANDMARKS: [&str; 6] =
    [STOP_THREAD, STOP_WORLD, START_WORLD, START_CYCLE, END_MARKING, END_CYCLE];

pub struct World {
    /// The address of `sched.gcwaiting`, which despite its name is set during a stop for any purpose.
    pub stop_flag: u64,
    /// The address of `gcsema`, a semaphore that the collector holds from before its first stop until after its last.
    pub collector_semaphore: u64,
}

pub enum Stop {
    ForCollector,
    /// The program asked for something that needs a stop, such as `runtime.ReadMemStats`.
    ForProgram,
}

impl World {
    pub fn find(code: &Code) -> Option<Self> {
        let [stop_thread, stop_world, start_world, mut start_cycle, end_marking, end_cycle] =
            LANDMARKS.map(|function| code.references(function));
        // A thread checks the flag before it does anything else to stop.
        let stop_flag = *stop_thread
            .first()
            .filter(|it| stop_world.contains(it) && start_world.contains(it))?;
        // A cycle takes two semaphores, which start at one. Only the other is given up while the collector marks.
        start_cycle.retain(|address| {
            code.memory.read(*address, 0u8) == Some(1u32)
                && end_cycle.contains(address)
                && !end_marking.contains(address)
        });
        start_cycle.dedup();
        let [collector_semaphore] = start_cycle.try_into().ok()?;
        Some(Self { stop_flag, collector_semaphore })
    }

    pub fn stop(&self, memory: &dyn Memory) -> Option<Stop> {
        memory.read::<u8>(self.stop_flag, 0u8).filter(|&flag| flag == 1)?;
        let is_held = memory.read::<u32>(self.collector_semaphore, 0u8)? == 0;
        Some(if is_held { Stop::ForCollector } else { Stop::ForProgram })
    }
}
