//! Unwinds a sample's stack, using the mappings that its process had at the time of the sample.

use super::Synthesizer;
use crate::events::perf_data::record::{Record, TaskId};
use crate::events::perf_data::sample::Sample;
use crate::programs::unwind::Outcome;
use crate::recording::pipeline::sink::Sink;
use crate::recording::pipeline::task_info::TaskInfoSource;

impl<S: TaskInfoSource, K: Sink> Synthesizer<S, K> {
    /// Replaces the sample's copy of the stack with a call chain. Does nothing unless there is an unwinder and the
    /// sample's event carries stacks.
    #[inline]
    pub fn unwind(&mut self, record: &mut Record) -> Option<()> {
        let (outcome, is_recorders) = self.unwind_uncounted(record)?;
        // The recorder's own samples are not counted. On a quiet machine its deep stack would otherwise decide the
        // summary's advice.
        if !is_recorders {
            self.stacks.add(outcome);
            self.out.merger.sink.note_unwound(outcome);
        }
        Some(())
    }

    /// Unwinds as [`Self::unwind`] does, without counting the outcome. Also returns whether the sample is the recorder's.
    #[inline]
    pub fn unwind_uncounted(&mut self, record: &mut Record) -> Option<(Outcome, bool)> {
        let attr = self.unwinder.as_ref()?.attr_of(record.event)?;
        let task = Sample::parse(&record.bytes, &attr)?.origin.task;
        if task.pid != 0 && task.pid != TaskId::NO_ID && task.tid != TaskId::NO_ID {
            self.need_name(task);
            self.verify_mappings(task);
        }
        let process = self.tasks.process(task.pid);
        let is_in_exec = process.is_some_and(|process| process.is_in_exec);
        let is_recorders = self.tasks.comm(task.tid).is_some_and(|comm| comm.is_perfweave());
        let unwinder = self.unwinder.as_mut()?;
        unwinder.set_is_recorders(is_recorders);
        Some((
            unwinder.unwind(record, is_in_exec, |address| process?.maps.find(address), None)?,
            is_recorders,
        ))
    }
}
