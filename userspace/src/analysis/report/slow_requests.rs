//! Finds where requests lost time, and which of those losses are more than a healthy server has.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::suspect::Suspect;
use super::tallies::{LONG_NS, Loss, Size, Tallies, Tally};
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::findings::repeated_calls;
use crate::analysis::histogram::Histogram;
use crate::events::{Address, Ending};
use crate::timeline::{Activity, Request, RequestTime, Server};

/// The most servers whose requests are looked at.
const SERVERS_LIMIT: usize = 1024;
/// An activity is a loss if it takes a request's duration divided by this number.
const LOSS_DIVISOR: u64 = 4;
/// Long losses matter if they add up to the server's time divided by this number, or if one is very long.
const LONG_SHARE_DIVISOR: u64 = 100;
/// Shorter losses matter if those of one activity add up to the server's time divided by this number, and if there are
/// at least [`LEAST_RECURRENCES`] of them.
const SHORT_SHARE_DIVISOR: u64 = 3;
const LEAST_RECURRENCES: u64 = 20;
/// A request stands out if it takes this many times as long as its server's median.
const OUTLIER_FACTOR: u64 = 10;

/// All that the first pass can tell of the cause of a request's loss.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    /// The server's place in [`SlowRequests::servers`].
    server: usize,
    activity: Activity,
    /// The label of the request that is to blame, which is the victim's own if it ran or slept.
    label: Arc<[u8]>,
    /// The peer and the label of the calls.
    calls: (Address, Arc<[u8]>),
    are_repeated: bool,
}

pub struct ServerLoad {
    pub server: Server,
    /// The durations of the requests that finished.
    pub durations: Histogram,
    pub total_ns: u64,
}

#[derive(Default)]
pub struct SlowRequests {
    pub servers: Vec<ServerLoad>,
    places: FxHashMap<Server, usize>,
    /// The place of the last request's server, which is often the next one's too.
    last: usize,
    tallies: Tallies<Signature>,
}

impl SlowRequests {
    fn place_of(&mut self, server: &Server) -> Option<usize> {
        if self.servers.get(self.last).is_none_or(|last| last.server != *server) {
            self.last = match self.places.get(server) {
                Some(&place) => place,
                None if self.servers.len() >= SERVERS_LIMIT => return None,
                None => {
                    let durations = Histogram::default();
                    self.servers.push(ServerLoad {
                        server: server.clone(),
                        durations,
                        total_ns: 0,
                    });
                    self.places.insert(server.clone(), self.servers.len() - 1);
                    self.servers.len() - 1
                }
            };
        }
        Some(self.last)
    }

    #[inline]
    pub fn add(&mut self, request: &Request, time: &RequestTime) {
        let Some(place) = self.place_of(&request.server) else { return };
        let (load, duration_ns) = (&mut self.servers[place], request.duration_ns());
        if request.ending == Ending::Finished {
            load.durations.add(duration_ns);
        }
        load.total_ns = load.total_ns.saturating_add(duration_ns);
        if Size::of(duration_ns) >= Size::SHORT {
            self.add_losses(place, request, time);
        }
    }

    fn add_losses(&mut self, server: usize, request: &Request, time: &RequestTime) {
        let (duration_ns, repeated) = (request.duration_ns(), repeated_calls(request));
        let calls = repeated.or_else(|| request.calls().iter().max_by_key(|group| group.waited_ns));
        let behind = request.socket.as_ref().and_then(|socket| socket.behind.as_ref());
        for (activity, ns) in Activity::ALL.into_iter().zip(time.by_activity_ns) {
            let mut signature = Signature {
                server,
                activity,
                label: Arc::default(),
                calls: Default::default(),
                are_repeated: false,
            };
            let (ns, size_ns) = match (activity, calls, repeated, behind) {
                (Activity::InCalls, _, Some(group), _) => {
                    (signature.label, signature.are_repeated) = (request.label.clone(), true);
                    signature.calls = (group.peer.clone(), group.label.clone());
                    [group.total_ns.min(duration_ns); 2].into()
                }
                _ if ns < duration_ns / LOSS_DIVISOR => continue,
                // The running and the wake-ups between repeated calls are a part of what the calls cost.
                (Activity::Running | Activity::Waiting | Activity::Queued, _, Some(_), _) => {
                    continue;
                }
                (Activity::InCalls, Some(group), ..) => {
                    signature.calls = (group.peer.clone(), group.label.clone());
                    (group.waited_ns, group.waited_ns)
                }
                // All who queued behind one long request belong together, however late they came.
                (Activity::Queued, .., Some(behind)) if behind.ns > ns / 2 => {
                    signature.label = behind.label.clone();
                    (ns, ns.max(behind.held_ns))
                }
                (Activity::Running | Activity::Asleep | Activity::Unknown, ..) => {
                    signature.label = request.label.clone();
                    (ns, ns)
                }
                _ => (ns, ns),
            };
            if Size::of(size_ns) >= Size::SHORT {
                let mut loss = Loss::of(request.first_thread(), ns);
                loss.label = Some(&request.label);
                let example = || ExplainedDelay::of_request(request.clone());
                self.tallies.add(signature, Size::of(size_ns), loss, example);
            }
        }
    }

    pub fn take_suspects(&mut self) -> Vec<Suspect> {
        let all = std::mem::take(&mut self.tallies).into_all();
        let may_recur = |signature: &Signature, size| {
            let median_ns = self.servers[signature.server].durations.percentile_ns(50);
            size >= least_size(signature.activity)
                || size > Size::of(median_ns.saturating_mul(OUTLIER_FACTOR))
        };
        // The number and the cost of the losses of each server and activity: of those that may recur, and of the long ones.
        let mut sums = FxHashMap::<_, [(u64, u64); 2]>::default();
        for (signature, size, tally) in &all {
            let sums = sums.entry((signature.server, signature.activity)).or_default();
            let counts = [may_recur(signature, *size), *size >= Size::LONG];
            for (sum, _) in sums.iter_mut().zip(counts).filter(|&(_, counts)| counts) {
                *sum = (sum.0 + tally.times, sum.1.saturating_add(tally.lost_ns));
            }
        }
        let suspects = all.into_iter().filter(|(signature, size, tally)| {
            let ServerLoad { durations, total_ns, .. } = &self.servers[signature.server];
            let [(times, recurring_ns), (_, long_ns)] =
                sums[&(signature.server, signature.activity)];
            let outlier_ns =
                (5 * LONG_NS).max(durations.percentile_ns(50).saturating_mul(OUTLIER_FACTOR));
            let recurs =
                times >= LEAST_RECURRENCES && recurring_ns > total_ns / SHORT_SHARE_DIVISOR;
            recurs && may_recur(signature, *size)
                || *size >= Size::LONG && long_ns > total_ns / LONG_SHARE_DIVISOR
                || tally.longest_ns() >= outlier_ns
        });
        let suspects = Vec::from_iter(suspects);
        let is_told = Vec::from_iter(
            suspects
                .iter()
                .map(|(of, _, tally)| self.lost_at_peer_ns(of, &suspects) > tally.lost_ns / 2),
        );
        let untold = suspects.into_iter().zip(is_told).filter(|(_, is_told)| !is_told);
        untold.map(|((signature, _, tally), _)| Suspect::new(signature.activity, tally)).collect()
    }

    /// Returns the time that the `suspects` lost in the server that the caller called. A caller that lost little more
    /// than that only repeats what its server's suspects tell better. Repeated calls are the caller's own doing.
    fn lost_at_peer_ns(&self, caller: &Signature, suspects: &[(Signature, Size, Tally)]) -> u64 {
        let is_peers = |(of, ..): &&(Signature, Size, Tally)| {
            let is_plain_call = caller.activity == Activity::InCalls && !caller.are_repeated;
            is_plain_call
                && of.server != caller.server
                && self.servers[of.server].server.address == caller.calls.0
        };
        suspects
            .iter()
            .filter(is_peers)
            .map(|(.., tally)| tally.lost_ns)
            .fold(0, u64::saturating_add)
    }
}

/// Returns the least size of the losses that matter if they recur. A healthy server has a few milliseconds of work and of
/// calls in each request, and so of queueing, whereas any wait for a CPU, a lock or memory is waste.
fn least_size(activity: Activity) -> Size {
    match activity {
        Activity::Running => Size::LONG,
        Activity::InCalls | Activity::Queued | Activity::Unknown => Size::MEDIUM,
        _ => Size::SHORT,
    }
}
