//! Sums the requests and finds the worst, in memory that does not grow with their number.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::groups::Groups;
use super::summary::Sums;
use super::traffic::OtherTraffic;
use crate::analysis::Filter;
use crate::events::perfweave_events::Fact;
use crate::events::{Address, Body, Event, NoteKind, RequestId, port_of};
use crate::timeline::{Call, Needs, Observer, Request, RequestTime};

/// Which requests to keep, of those that the filter selects.
#[derive(Clone, Default)]
pub enum Choice {
    #[default]
    All,
    /// The requests that came to this TCP port.
    Port(u16),
    One(RequestId),
}

pub struct Search<'a> {
    filter: &'a Filter,
    choice: Choice,
    /// The last address that was compared with the choice, and whether it matched.
    last_address: (Address, bool),
    pub(super) whole: Sums,
    pub(super) groups: Groups,
    pub(super) other_traffic: OtherTraffic,
    /// Whether the recording has any request, including those that the filter leaves out.
    pub(super) has_any: bool,
    /// The worst requests so far. The longest comes first, and among equals the earliest.
    pub(super) worst: BTreeMap<(Reverse<u64>, u64, RequestId), Request>,
    worst_limit: usize,
}

impl<'a> Search<'a> {
    pub fn new(filter: &'a Filter, worst_limit: usize) -> Self {
        let (choice, last_address, whole, groups, other_traffic, has_any, worst) =
            Default::default();
        Self {
            filter,
            choice,
            last_address,
            whole,
            groups,
            other_traffic,
            has_any,
            worst,
            worst_limit,
        }
    }

    pub fn choosing(self, choice: Choice) -> Self {
        Self { choice, ..self }
    }

    fn is_chosen_address(&mut self, address: &Address) -> bool {
        let Choice::Port(port) = self.choice else { return true };
        if self.last_address.0 != *address {
            self.last_address = (address.clone(), port_of(address) == Some(port));
        }
        self.last_address.1
    }

    fn offer_as_worst(&mut self, request: &Request) {
        let rank = (Reverse(request.duration_ns()), request.span.start, request.id);
        if self.worst.len() < self.worst_limit
            || self.worst.last_key_value().is_some_and(|(last, _)| rank < *last)
        {
            self.worst.insert(rank, request.clone());
            if self.worst.len() > self.worst_limit {
                self.worst.pop_last();
            }
        }
    }
}

impl Observer for Search<'_> {
    fn needs(&mut self) -> Needs {
        Needs { joins_requests: true, ..Needs::USUAL }
    }

    fn request_completed(&mut self, request: &Request, time: &RequestTime) {
        self.has_any = true;
        let is_other = matches!(self.choice, Choice::One(id) if id != request.id);
        if is_other
            || !self.filter.selects_request(request)
            || !self.is_chosen_address(&request.server.address)
        {
            return;
        }
        self.whole.add(request, time, 0);
        self.groups.add(request, time);
        if request.ending.has_duration() {
            self.offer_as_worst(request);
        }
    }

    fn call_ended(&mut self, call: &Call) {
        if call.parent_id.is_none()
            && self.filter.selects_call(call)
            && self.is_chosen_address(&call.peer)
        {
            self.other_traffic.add_call(call);
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        if let Body::Fact(Fact::SocketNote(note)) = &event.body {
            let is_admitted = self.filter.pids.is_empty() || self.filter.pids.contains(&note.pid);
            if note.kind == NoteKind::Forgotten
                || (is_admitted && self.is_chosen_address(&note.address))
            {
                self.other_traffic.add_note(note);
            }
        }
    }
}
