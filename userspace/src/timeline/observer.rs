//! Defines how the timeline and the samples reach an analysis, and how several analyses share one pass.

use super::interval::{Interval, LongWait, SwitchIn};
use super::requests::{Call, Request, RequestTime};
use super::segments::Segment;
use super::thread::Thread;
use crate::events::perf_data::side_band::SideBand;
use crate::events::{Event, Sampled};

/// A receiver of the timeline. An observer implements only the methods for what it is interested in.
pub trait Observer {
    /// Returns the optional work that the observer wants. Each model asks once, before its first event.
    fn needs(&mut self) -> Needs {
        Needs::USUAL
    }

    /// Receives an interval when the interval has ended. Each thread's intervals come in order of time.
    fn interval(&mut self, _interval: &Interval) {}

    /// Receives the block of a thread that is first seen at a wake-up, and so has been blocked since the recording
    /// began. That block is no part of the thread's timeline, but a chain of wakers can lead through it.
    fn block_from_start(&mut self, _thread: &Thread, _block: &Segment) {}

    fn switch_in(&mut self, _switch_in: &SwitchIn) {}

    /// Receives a wait of at least [`Needs::long_wait_ns`] when the wait has ended. If the wait's start was not
    /// recorded, the kernel's count of the wait gives the start.
    fn long_wait(&mut self, _wait: &LongWait) {}

    /// Receives a request when the request or the recording has ended. The run in which the request ended has not been
    /// described yet.
    fn request_ended(&mut self, _request: &Request) {}

    /// Receives a request that has ended, once all of its time is known. The model calls this only under
    /// [`Needs::joins_requests`].
    fn request_completed(&mut self, _request: &Request, _time: &RequestTime) {}

    /// Receives a call on a socket when the call or the recording has ended.
    fn call_ended(&mut self, _call: &Call) {}

    /// Receives each event of a saved file after the model has had the event. Live sessions do not call this.
    fn event(&mut self, _event: &Event) {}

    /// Receives a sample. Only a pass that was asked for samples calls this.
    fn sample(&mut self, _sampled: &Sampled) {}

    /// Receives a saved file's COMM, FORK and EXIT records, and in a pass with samples the file's mappings too.
    fn side_band(&mut self, _record: &SideBand, _time_ns: u64) {}
}

/// The work that the model does only for an observer that asks for it.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The shortest wait for which [`Observer::long_wait`] is called.
    pub long_wait_ns: u64,
    /// Whether intervals say which requests they were spent on, and requests get their time.
    pub joins_requests: bool,
}

impl Needs {
    pub const USUAL: Self = Self { long_wait_ns: u64::MAX, joins_requests: false };

    fn and(self, other: Self) -> Self {
        Self {
            long_wait_ns: self.long_wait_ns.min(other.long_wait_ns),
            joins_requests: self.joins_requests || other.joins_requests,
        }
    }
}

/// Several observers that act as one, so that they share a pass. Tuples, vectors and options of observers are sets, and
/// a struct becomes one by listing its members.
pub trait ObserverSet {
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer));
}

/// This is the only place that forwards an observer's methods. After inlining, every forwarded call is a direct call.
#[deny(
    clippy::missing_trait_methods,
    reason = "a method that is not forwarded would silently do nothing"
)]
impl<S: ObserverSet> Observer for S {
    fn needs(&mut self) -> Needs {
        let mut needs = Needs::USUAL;
        self.for_each(&mut |member| needs = needs.and(member.needs()));
        needs
    }

    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        self.for_each(&mut |member| member.interval(interval));
    }

    #[inline(always)]
    fn block_from_start(&mut self, thread: &Thread, block: &Segment) {
        self.for_each(&mut |member| member.block_from_start(thread, block));
    }

    #[inline(always)]
    fn switch_in(&mut self, switch_in: &SwitchIn) {
        self.for_each(&mut |member| member.switch_in(switch_in));
    }

    #[inline(always)]
    fn long_wait(&mut self, wait: &LongWait) {
        self.for_each(&mut |member| member.long_wait(wait));
    }

    #[inline(always)]
    fn request_ended(&mut self, request: &Request) {
        self.for_each(&mut |member| member.request_ended(request));
    }

    #[inline(always)]
    fn request_completed(&mut self, request: &Request, time: &RequestTime) {
        self.for_each(&mut |member| member.request_completed(request, time));
    }

    #[inline(always)]
    fn call_ended(&mut self, call: &Call) {
        self.for_each(&mut |member| member.call_ended(call));
    }

    #[inline(always)]
    fn event(&mut self, event: &Event) {
        self.for_each(&mut |member| member.event(event));
    }

    #[inline(always)]
    fn sample(&mut self, sampled: &Sampled) {
        self.for_each(&mut |member| member.sample(sampled));
    }

    #[inline(always)]
    fn side_band(&mut self, record: &SideBand, time_ns: u64) {
        self.for_each(&mut |member| member.side_band(record, time_ns));
    }
}

impl Observer for () {}

impl<O: Observer> ObserverSet for &mut O {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        visit(*self);
    }
}

/// The model is compiled once for each type of observer. Passes whose speed does not depend on the observer's calls
/// share this type, which keeps the program small and its build short.
impl ObserverSet for &mut dyn Observer {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        visit(*self);
    }
}

impl<O: Observer> ObserverSet for Option<O> {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        if let Some(member) = self {
            visit(member);
        }
    }
}

impl<O: Observer> ObserverSet for Vec<O> {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        for member in self {
            visit(member);
        }
    }
}

macro_rules! tuple_sets {
    ($(($($member:ident $place:tt),*))*) => {$(
        impl<$($member: Observer),*> ObserverSet for ($($member,)*) {
            #[inline(always)]
            fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
                $(visit(&mut self.$place);)*
            }
        }
    )*};
}

tuple_sets! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5) }
