//! Steps from a frame of generated code to its caller, and names the frame.
//!
//! A frame that waits for a call is complete, and HotSpot's own rules apply to it. For any other, each possible caller is
//! tried in turn. One counts only if its address is a place to return to, and its own frame leads to another such place.

use std::sync::Arc;
use std::time::Instant;

use super::clock::{Clock, Moment};
use super::interpreter::{self, InterpretedFrame};
use super::sites::{Kind, Site, Sites};
use super::way_out::{End, WayOut};
use crate::events::Mapping;
use crate::programs::runtimes::function::Call;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Caller, FrameReader};
use crate::programs::unwind::expression::{Frame, StepError};
use crate::programs::unwind::registers::Registers;

/// The frame of a compiled method that makes calls is at least this large.
const COMPILED_FRAME_BYTES: u64 = 32;

type Step = Result<Registers, StepError>;

pub struct Reader {
    sites: Sites,
    clock: Clock,
    /// Whether compiled code keeps frame pointers, so that the usual rules can pass code that cannot be read.
    keeps_frame_pointers: bool,
    /// The caller of the last frame of generated code.
    last_caller: Option<Registers>,
}

/// The reading of one frame.
struct Visit<'a> {
    sites: &'a mut Sites,
    memory: &'a dyn Memory,
    moment: Moment,
}

impl Reader {
    pub fn new(sites: Sites, clock: Clock, keeps_frame_pointers: bool) -> Self {
        Self { sites, clock, keeps_frame_pointers, last_caller: None }
    }

    pub fn read_at(
        &mut self,
        frame: &Frame,
        memory: &dyn Memory,
        calls: &mut Vec<Call>,
        now: Instant,
    ) -> Caller {
        let has_called_native = self.last_caller.map(|it| it.sp) != Some(frame.registers.sp);
        let moment = self.clock.moment(memory, now);
        let mut visit = Visit { sites: &mut self.sites, memory, moment };
        let step = match visit.site_of(frame) {
            Some(site) if site.kind == Kind::Interpreter => {
                visit.read_interpreted(frame, &site, has_called_native, calls)
            }
            Some(site) => visit.read_generated(frame, &site, calls),
            None if self.keeps_frame_pointers => return None,
            None => Err(StepError::BadRule),
        };
        self.last_caller = step.ok();
        Some(step)
    }
}

impl FrameReader for Reader {
    fn read(
        &mut self,
        frame: &Frame,
        _: &Mapping,
        memory: &dyn Memory,
        calls: &mut Vec<Call>,
    ) -> Caller {
        self.sites
            .code_cache
            .contains(frame.registers.ip)
            .then(|| self.read_at(frame, memory, calls, Instant::now()))?
    }
}

impl Visit<'_> {
    fn site_of(&mut self, frame: &Frame) -> Option<Arc<Site>> {
        let address = frame.processor.without_signature(frame.registers.ip).next()?;
        let site = self.sites.at(self.memory, address, frame.is_interrupted, self.moment)?;
        let Kind::DeoptimizedCall(offset) = site.kind else { return Some(site) };
        let original = frame.stack.word_at(frame.registers.sp.wrapping_add(offset));
        let original = original.and_then(|it| self.sites.at(self.memory, it, false, self.moment));
        Some(
            original
                .filter(|it| it.kind == Kind::Call && it.frame_bytes == site.frame_bytes)
                .unwrap_or(site),
        )
    }

    fn read_interpreted(
        &mut self,
        frame: &Frame,
        site: &Site,
        has_called_native: bool,
        calls: &mut Vec<Call>,
    ) -> Step {
        let is_innermost = frame.is_interrupted || has_called_native;
        let own = InterpretedFrame::at(frame).and_then(|own| match own.bytes_since_call {
            // Between two methods, the frame pointer is the caller's. If that is compiled, it may be any older frame's.
            Some(COMPILED_FRAME_BYTES..) if is_innermost => Err(StepError::BadRule),
            _ => Ok(own),
        });
        let (step, call) = match own {
            Ok(own) => {
                (Ok(own.caller), own.call(frame, &mut self.sites.methods, self.memory, self.moment))
            }
            Err(_) if frame.is_interrupted => self.leave_between_methods(frame),
            Err(error) => (Err(error), None),
        };
        match call {
            Some(call) => calls.push(call),
            None => calls.extend_from_slice(&site.calls),
        }
        step
    }

    /// Returns the caller of the interpreter while it has no frame, and the method that it is entering.
    fn leave_between_methods(&mut self, frame: &Frame) -> (Step, Option<Call>) {
        if let Some(caller) =
            interpreter::callers_on_exit(frame).find(|&it| self.is_caller(frame, it))
        {
            return (Ok(caller), None);
        }
        let caller = interpreter::callers_on_entry(frame).find(|&it| self.is_caller(frame, it));
        let method = caller.and(interpreter::entered_method(frame));
        let method = method.and_then(|it| self.sites.methods.at(self.memory, it, self.moment));
        (caller.ok_or(StepError::BadRule), method.map(|method| method.call(Some(0))))
    }

    fn read_generated(&mut self, frame: &Frame, site: &Site, calls: &mut Vec<Call>) -> Step {
        let step = self.caller_of(frame, site);
        // If compiled code's frame does not fit the stack, the sample may have been in code that has been replaced.
        let fits =
            matches!(site.kind, Kind::Stub | Kind::Boundary) || self.leads_to_call(frame, step);
        if fits {
            calls.extend_from_slice(&site.calls);
        }
        step
    }

    fn caller_of(&mut self, frame: &Frame, site: &Site) -> Step {
        let least_sp = frame.registers.sp.saturating_add((!frame.is_interrupted).into());
        let advancing = |step: Step| {
            step.and_then(|it| if it.sp >= least_sp { Ok(it) } else { Err(StepError::BadRule) })
        };
        let followed = advancing(site.way_out.caller(frame, site.frame_bytes));
        if !matches!(site.kind, Kind::Compiled | Kind::Stub) {
            return followed;
        }
        // The JVM's own code calls a few stubs, and so does native code that calls back into Java.
        if let (Kind::Stub, End::Returns, Ok(caller)) = (site.kind, site.way_out.end, followed)
            && !self.sites.code_cache.contains(caller.ip)
        {
            return followed;
        }
        let direct = |end| advancing(WayOut::direct(end).caller(frame, site.frame_bytes)).ok();
        let by_size = direct(End::Stays).filter(|_| site.frame_bytes != 0);
        let candidates = match (site.kind, frame.is_interrupted) {
            (Kind::Stub, false) => [by_size, followed.ok(), None],
            (_, false) => [followed.ok(), by_size, None],
            (_, true) => [followed.ok(), by_size, direct(End::Returns)],
        };
        let of_adapter = (site.kind == Kind::Stub && frame.is_interrupted)
            .then(|| interpreter::callers_on_entry(frame));
        let mut candidates =
            candidates.into_iter().flatten().chain(of_adapter.into_iter().flatten());
        candidates
            .find(|&it| self.is_caller(frame, it))
            .ok_or(followed.err().unwrap_or(StepError::BadRule))
    }

    /// Returns whether `registers` are those of a frame that can be waiting for a call.
    fn is_caller(&mut self, callee: &Frame, registers: Registers) -> bool {
        let frame = waiting(callee, registers);
        let Some(site) = self.site_of(&frame) else { return false };
        let step = match site.kind {
            Kind::Interpreter => InterpretedFrame::at(&frame).map(|own| own.caller),
            // Native code may have called these, so their callers say nothing.
            Kind::Boundary | Kind::Stub => return true,
            _ => site.way_out.caller(&frame, site.frame_bytes),
        };
        self.leads_to_call(&frame, step)
    }

    /// Returns whether `step` comes to a place where a method can have been called, or goes beyond the copy of the stack.
    fn leads_to_call(&mut self, callee: &Frame, step: Step) -> bool {
        match step {
            Ok(registers) => self
                .site_of(&waiting(callee, registers))
                .is_some_and(|it| it.kind != Kind::Compiled),
            Err(error) => error == StepError::OutOfStack,
        }
    }
}

/// Returns the frame of a caller of `callee`.
fn waiting<'a>(callee: &Frame<'a>, registers: Registers) -> Frame<'a> {
    Frame { registers, is_interrupted: false, sampled: None, ..*callee }
}
