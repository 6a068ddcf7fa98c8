//! Unwinds a sample's stack, using the mappings that its process had at the time of the sample.

use super::{Frames, Synthesizer};
use crate::events::Body;
use crate::events::perf_data::attr::{Attr, kind, software};
use crate::events::perf_data::record::{Origin, Record, TaskId};
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::user_stack::take_ip_from_chain;
use crate::events::perfweave_events::{BlockedStack, Fact, InterpreterLock, Waker};
use crate::events::tracepoint::Payload;
use crate::programs::unwind::{Guide, Outcome};
use crate::recording::pipeline::runtimes::{Gain, Occasion};
use crate::recording::pipeline::sink::{Curiosity, Sink};
use crate::recording::pipeline::task_info::TaskInfoSource;

impl<S: TaskInfoSource, K: Sink> Synthesizer<S, K> {
    /// Replaces the sample's copy of the stack with a call chain. Does nothing unless there is an unwinder and the
    /// sample's event carries stacks.
    #[inline]
    pub fn unwind(&mut self, record: &mut Record) -> Option<()> {
        let (outcome, is_recorders) = self.unwind_uncounted(record, Frames::All)?;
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
    pub fn unwind_uncounted(
        &mut self,
        record: &mut Record,
        frames: Frames,
    ) -> Option<(Outcome, bool)> {
        let attr = self.unwinder.as_ref()?.attr_of(record.event)?;
        let origin @ Origin { task, .. } = Sample::parse(&record.bytes, &attr)?.origin;
        if task.pid != 0 && task.pid != TaskId::NO_ID && task.tid != TaskId::NO_ID {
            self.need_name(task);
            self.verify_mappings(task);
        }
        let process = self.tasks.process(task.pid);
        let is_in_exec = process.is_some_and(|process| process.is_in_exec);
        let is_recorders = self.tasks.comm(task.tid).is_some_and(|comm| comm.is_perfweave());
        let unwinder = self.unwinder.as_mut()?;
        unwinder.set_is_recorders(is_recorders);
        let mut unwind = |guide: Option<&mut dyn Guide>| {
            unwinder.unwind(record, is_in_exec, |address| process?.maps.find(address), guide)
        };
        let is_wanted = |_: &_| {
            frames == Frames::All
                && !is_in_exec
                && self.out.merger.sink.curiosity(task.tid) != Curiosity::None
        };
        let Some((runtimes, process)) = self.runtimes.as_mut().zip(process).filter(is_wanted)
        else {
            return Some((unwind(None)?, is_recorders));
        };
        let (occasion, has_threads) = (occasion_of(&attr), process.tids.len() > 1);
        let (outcome, Gain { mapping, holds_lock }) =
            runtimes.unwind((origin, occasion), process, unwind);
        if let Some(mapping) = mapping {
            self.add_made_up(task, mapping);
            take_ip_from_chain(record, &attr.unwound());
        }
        if let Some(is_held) = holds_lock.filter(|_| has_threads && occasion == Occasion::OnCpu)
            && self.tasks.thread_entry(task).holds_interpreter_lock.replace(is_held)
                != Some(is_held)
        {
            self.emit(Body::Fact(Fact::InterpreterLock(InterpreterLock {
                tid: task.tid,
                is_held,
            })));
        }
        Some((outcome?, is_recorders))
    }

    /// Reads the frames of a blocked thread's interpreter, which its sample gets when it is unwound.
    pub fn read_interpreter_frames(&mut self, record: &Record, thread_pointer: u64) -> Option<()> {
        let attr = self.runtimes.as_ref().and(self.unwinder.as_ref())?.attr_of(record.event)?;
        let origin = Sample::parse(&record.bytes, &attr)?.origin;
        self.verify_mappings(origin.task);
        self.runtimes.as_mut()?.read_blocked(
            origin,
            self.tasks.process(origin.task.pid)?,
            thread_pointer,
        )
    }
}

fn occasion_of(attr: &Attr) -> Occasion {
    match (attr.kind, attr.config) {
        (kind::SOFTWARE, software::BPF_OUTPUT) => Occasion::Block,
        (kind::TRACEPOINT, id) if id == u64::from(BlockedStack::TRACEPOINT.id()) => Occasion::Block,
        (kind::TRACEPOINT, id) if id == u64::from(Waker::TRACEPOINT.id()) => Occasion::Waker,
        (kind::TRACEPOINT, _) => Occasion::Other,
        _ => Occasion::OnCpu,
    }
}
