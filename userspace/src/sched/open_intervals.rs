//! The intervals that have not ended, for a live view. A thread that starves would otherwise show only
//! once it had run.

use std::ops::Range;
use std::slice;

use super::model::Model;
use super::observer::{Interval, Kind, Observer};
use super::segments::{Block, Cause, Cut, Resource, Segment, State, Verdict};
use super::thread_state::Status;
use crate::event::{Purpose, TaskState};

impl<O: Observer> Model<O> {
    /// Gives the observer each thread's present interval as far as the end of `window`, and changes nothing.
    /// Threads that have been idle or asleep since before `window` are left out. Every event before its
    /// end must have been pushed.
    pub fn show_open_intervals(&mut self, window: Range<u64>) {
        for entry in self.threads.entries.values() {
            let (thread, span, cut) =
                (&entry.thread, entry.since_ns..window.end, Some(Cut::Present));
            let is_whole = self.is_whole(entry);
            let (kind, segment) = match entry.status {
                _ if span.is_empty() => continue,
                Status::Running { cpu } if entry.since_ns >= self.cpus.lossy_until_ns(cpu) => {
                    let run = Segment::new(span.clone(), State::Running, Cause::Running, Some(cpu));
                    (Kind::Run { cpu }, run)
                }
                Status::Runnable { .. } if is_whole => {
                    if let Some(delay) = self.splitter.split(entry, span.end, None, &mut self.cpus)
                    {
                        let (kind, segments) = (Kind::Delay(delay), &self.splitter.segments[..]);
                        self.observer.interval(&Interval { thread, span, kind, segments, cut });
                    }
                    continue;
                }
                Status::Blocked(sleep) if entry.since_ns >= self.losses.until_ns => {
                    let resource = sleep
                        .class
                        .kind()
                        .map(|kind| Resource { kind, details: entry.block_details.clone() });
                    // A wait for an event can be judged only by how it ends.
                    let is_stall = resource.is_some() && sleep.class.purpose() == Purpose::Resource;
                    if !is_stall && span.start < window.start {
                        continue;
                    }
                    let block = Block {
                        verdict: if is_stall { Verdict::Stall } else { Verdict::Sleep },
                        is_uninterruptible: sleep.state == TaskState::UNINTERRUPTIBLE,
                        is_for_event: sleep.class.purpose() == Purpose::Event,
                        has_timed_out: false,
                        retries: 0,
                        first_try_ns: span.start,
                        judged: span.clone(),
                        judged_ns: span.end - span.start,
                    };
                    let blocked = Segment::new(span.clone(), State::Blocked, Cause::Unknown, None);
                    (Kind::Block(block), Segment { resource, ..blocked })
                }
                _ => continue,
            };
            self.observer.interval(&Interval {
                thread,
                span,
                kind,
                segments: slice::from_ref(&segment),
                cut,
            });
        }
    }
}
