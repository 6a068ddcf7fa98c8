//! Finds a lead for a request that waited inside its program, where no thread is seen to work on it.
//!
//! An async task often waits for a call that its loop has made, or for a job in a pool of threads. Nothing ties either to
//! the request, but one that began after the request and filled most of it is worth naming.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use crate::analysis::explain::{ExplainedDelay, Subject};
use crate::timeline::replay::{Focus, Survey};
use crate::timeline::{Activity, Call, CallGroup, Interval, Kind, Observer, Request, Thread};

/// The most threads of a request's process that are looked at.
const THREADS_LIMIT: usize = 1024;

pub enum Lead {
    /// A call of the process that belongs to no request, with its span of its thread's time.
    Call(ExplainedDelay, CallGroup),
    /// The span in which the busiest of the process's other threads was busy, and what it did most then.
    Thread(ExplainedDelay, Activity),
}

/// What another thread of the request's process did during the request.
struct Helper {
    thread: Arc<Thread>,
    busy: Range<u64>,
    busy_ns: u64,
    disk_ns: u64,
    was_busy_before: bool,
}

struct Search<'a> {
    request: &'a Request,
    call: Option<Call>,
    /// The other threads of the request's process, by their serials.
    helpers: BTreeMap<u64, Helper>,
}

impl Search<'_> {
    fn into_lead(self) -> Option<Lead> {
        let half_ns = self.request.duration_ns() / 2;
        if let Some(Call { thread, peer, label, span, key, .. }) = self.call {
            let (ns, longest) = (span.end - span.start, (key, span.clone()));
            let group = CallGroup { peer, label, count: 1, total_ns: ns, waited_ns: ns, longest };
            return Some(Lead::Call(ExplainedDelay::unsplit(thread, span, Subject::Span), group));
        }
        let helpers = Vec::from_iter(self.helpers.into_values().filter(|of| !of.was_busy_before));
        // A pool may pass one job from thread to thread.
        let all_ns = helpers.iter().map(|helper| helper.busy_ns).fold(0, u64::saturating_add);
        let busiest =
            helpers.into_iter().max_by_key(|helper| helper.busy_ns).filter(|_| all_ns > half_ns)?;
        let activity = if busiest.disk_ns > busiest.busy_ns / 2 {
            Activity::OnDisk
        } else {
            Activity::Running
        };
        Some(Lead::Thread(
            ExplainedDelay::unsplit(busiest.thread, busiest.busy, Subject::Span),
            activity,
        ))
    }
}

impl Observer for Search<'_> {
    fn interval(&mut self, interval: &Interval) {
        let (thread, whole) = (interval.thread, &self.request.span);
        let span = interval.span.start.max(whole.start)..interval.span.end.min(whole.end);
        let is_busy = match &interval.kind {
            Kind::Run { .. } | Kind::Delay(_) => true,
            Kind::Block(block) => block.is_uninterruptible,
            Kind::Unknown => false,
        };
        let is_helper =
            thread.pid == self.request.first_thread().pid && !self.request.was_served_by(thread);
        if is_busy && !span.is_empty() && is_helper && self.helpers.len() < THREADS_LIMIT {
            let was_busy_before = interval.span.start < whole.start;
            let first = || Helper {
                thread: thread.clone(),
                busy: span.clone(),
                busy_ns: 0,
                disk_ns: 0,
                was_busy_before,
            };
            let helper = self.helpers.entry(thread.serial).or_insert_with(first);
            let ns = span.end - span.start;
            (helper.busy.end, helper.busy_ns) = (span.end, helper.busy_ns + ns);
            helper.disk_ns += if interval.block().is_some() { ns } else { 0 };
        }
    }

    fn call_ended(&mut self, call: &Call) {
        let length_ns = |call: &Call| call.span.end - call.span.start;
        let least_ns = self.call.as_ref().map_or(self.request.duration_ns() / 2, length_ns);
        let is_inside =
            self.request.span.start <= call.span.start && call.span.end <= self.request.span.end;
        let is_ownerless =
            call.parent_id.is_none() && call.thread.pid == self.request.first_thread().pid;
        if is_inside && is_ownerless && length_ns(call) > least_ns {
            self.call = Some(call.clone());
        }
    }
}

/// Returns the lead of each request, if it has one.
pub fn find(survey: &Survey, requests: &[&Request]) -> Result<Vec<Option<Lead>>> {
    let search = |&request| Search { request, call: None, helpers: BTreeMap::new() };
    let foci =
        requests.iter().map(|request| Focus::Thread(request.first_thread(), request.span.clone()));
    let searches =
        survey.revisit("Following", foci, Vec::from_iter(requests.iter().map(search)))?;
    Ok(searches.into_iter().map(Search::into_lead).collect())
}
