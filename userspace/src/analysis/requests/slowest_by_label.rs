//! Finds the slowest request of each server and label, for the few of them whose requests were slowest.

use crate::analysis::Filter;
use crate::timeline::{Observer, Request};

pub struct SlowestByLabel<'a> {
    filter: &'a Filter,
    limit: usize,
    /// The requests, with the longest first.
    pub requests: Vec<Request>,
}

impl<'a> SlowestByLabel<'a> {
    pub fn new(filter: &'a Filter, limit: usize) -> Self {
        Self { filter, limit, requests: Vec::new() }
    }
}

impl Observer for SlowestByLabel<'_> {
    fn request_ended(&mut self, request: &Request) {
        let place =
            self.requests.partition_point(|kept| kept.duration_ns() >= request.duration_ns());
        let is_alike =
            |kept: &Request| kept.label == request.label && kept.server == request.server;
        if place < self.limit
            && request.ending.has_duration()
            && !self.requests[..place].iter().any(is_alike)
            && self.filter.selects_request(request)
        {
            self.requests.retain(|kept| !is_alike(kept));
            self.requests.insert(place, request.clone());
            self.requests.truncate(self.limit);
        }
    }
}
