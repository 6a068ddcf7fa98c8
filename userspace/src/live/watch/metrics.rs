//! Holds the figures of `watch`, and writes them as OpenMetrics.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use super::blame_metrics::BlameTotals;
use super::history_buffer::Shedding;
use super::slow_requests::{RequestTotals, ServerTotals};
use super::triggers::TRIGGERS;
use super::wait_metrics::{BOUNDS_NS, Buckets, CgroupWaits, Totals};
use crate::events::container_ids::Container;
use crate::events::perfweave_events::CgroupFacts;
use crate::events::{Ending, Lane, ResourceKind, TimeByKind};
use crate::host::{resident_bytes, sys};
use crate::programs::unwind::{Outcome, StackCounts};
use crate::text::Printable;
use crate::timeline::{CauseName, Server};
use crate::views::json::cgroup;
use crate::views::json::cgroup::NAME_KEYS;

pub const EVENTS: [&str; 3] = ["switch", "wakeup", "migration"];

/// The reason why a trigger did not lead to a saved incident.
#[derive(Clone, Copy)]
pub enum Skip {
    Cooldown,
    Busy,
    Disk,
}

const SKIPS: [&str; 3] = ["cooldown", "busy", "disk"];

#[derive(Clone, Default)]
pub struct Counts {
    pub waits: Totals,
    pub blame: BlameTotals,
    /// The totals of requests, which are present only under `--request` or `--sockets`.
    pub requests: Option<RequestTotals>,
    pub events: [u64; EVENTS.len()],
    pub lost: [u64; Lane::NAMES.len()],
    pub long_waits: u64,
    pub long_stalls: u64,
    pub incidents: [u64; TRIGGERS.len()],
    pub skipped: [u64; SKIPS.len()],
    pub shedding: Shedding,
    pub shed_wakeups: u64,
    pub dropped_mappings: u64,
    pub stacks: StackCounts,
    pub history_ns: u64,
    pub buffer_bytes: u64,
}

/// The counts that the threads share. The lock is held only for as long as a copy takes.
#[derive(Default)]
pub struct SharedMetrics(Mutex<Counts>);

impl SharedMetrics {
    pub fn update<T>(&self, change: impl FnOnce(&mut Counts) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn counts(&self) -> Counts {
        self.update(|counts| counts.clone())
    }

    pub fn exposition(&self) -> Result<String, fmt::Error> {
        let (mut registry, mut out) = (Registry::with_prefix("perfweave"), String::new());
        registry.register_collector(Box::new(self.counts()));
        text::encode(&mut out, &registry).map(|()| out)
    }
}

impl fmt::Debug for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Counts").finish_non_exhaustive()
    }
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn histogram(mut encoder: MetricEncoder, buckets: &Buckets) -> fmt::Result {
    let bounds = BOUNDS_NS.map(seconds).into_iter().chain([f64::INFINITY]);
    let counts: Vec<_> = bounds.zip(buckets.counts).collect();
    encoder.encode_histogram::<NoLabelSet>(
        seconds(buckets.sum_ns),
        buckets.counts.iter().sum(),
        &counts,
        None,
    )
}

/// Returns bytes as the value of a label. Backslashes are escaped too, or two names could make one value.
fn label_value(bytes: &[u8]) -> String {
    let pieces = bytes.split(|&byte| byte == b'\\').map(|piece| Printable(piece).to_string());
    pieces.collect::<Vec<_>>().join(r"\x5c")
}

/// Returns a cgroup's labels: its path, and whichever of its namespace, pod, container and unit names are known.
fn cgroup_labels(prefix: &str, cgroup: &CgroupFacts) -> Vec<(String, String)> {
    let names = NAME_KEYS.into_iter().zip(cgroup::names(Some(cgroup)));
    let known = [("cgroup", &cgroup.path[..])]
        .into_iter()
        .chain(names.filter(|(_, name)| !name.is_empty()));
    known.map(|(key, value)| (format!("{prefix}{key}"), label_value(value))).collect()
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn counter(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        let mut encoder = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> fmt::Result {
        let mut encoder = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        values.into_iter().try_for_each(|(which, value)| {
            encoder
                .encode_family(&[(label, which)])?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    fn waits(&mut self, waits: &Totals) -> fmt::Result {
        let help = "Waits on a run queue that have ended, of every thread, whatever the filters.";
        histogram(
            self.0.encode_descriptor("wait_seconds", help, None, MetricType::Histogram)?,
            &waits.machine,
        )?;

        let help = "Waits on a run queue that have ended, by the thread's cgroup.";
        let mut family =
            self.0.encode_descriptor("cgroup_wait_seconds", help, None, MetricType::Histogram)?;
        for CgroupWaits { cgroup, buckets, .. } in &waits.cgroups {
            let Container { id, pod } = Container::of(&cgroup.path);
            let ids = [("container_id", id), ("pod_uid", pod)];
            let mut labels = cgroup_labels("", cgroup);
            labels.splice(
                1..1,
                ids.into_iter().filter_map(|(name, id)| Some((name.to_owned(), id?))),
            );
            histogram(family.encode_family(&labels)?, buckets)?;
        }
        histogram(family.encode_family(&[("cgroup", "other")])?, &waits.other_cgroups)?;

        let causes = CauseName::OF_WAITS
            .map(|cause| (cause.as_str(), seconds(waits.by_cause_ns[cause as usize])));
        self.counters(
            "wait_cause_seconds",
            "Time in waits that have ended, by cause.",
            "cause",
            causes,
        )
    }

    fn blame(&mut self, totals: &BlameTotals) -> fmt::Result {
        let help = "Time in waits that have ended, by the victim's cgroup and the culprit's.";
        let mut family =
            self.0.encode_descriptor("blame_seconds", help, None, MetricType::Counter)?;
        let label = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        let pairs = totals.pairs.iter().map(|pair| {
            let mut labels = cgroup_labels("", &pair.victim);
            labels
                .extend(pair.culprit.iter().flat_map(|culprit| cgroup_labels("culprit_", culprit)));
            labels.extend(pair.relation.map(|relation| label("relation", relation.as_str())));
            (labels, pair.cause, pair.ns)
        });
        let others = CauseName::OF_WAITS
            .map(|cause| (vec![label("cgroup", "other")], cause, totals.other_ns[cause as usize]));
        pairs.chain(others).try_for_each(|(mut labels, cause, ns)| {
            labels.push(label("cause", cause.as_str()));
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&seconds(ns), None)
        })
    }

    fn blocks(&mut self, totals: &Totals) -> fmt::Result {
        let by_kind =
            |time: TimeByKind| ResourceKind::ALL.map(|(kind, name)| (name, seconds(time.ns(kind))));
        let help = "Time in blocks that have ended, of every thread, by the kind of resource.";
        self.counters("blocked_seconds", help, "kind", by_kind(totals.blocked))?;
        let help = "The part of that in which threads were stalled, and not idle.";
        self.counters("stalled_seconds", help, "kind", by_kind(totals.stalled))
    }

    fn requests(&mut self, totals: &RequestTotals) -> fmt::Result {
        let help = "Requests of watched threads that have finished.";
        histogram(
            self.0.encode_descriptor("request_seconds", help, None, MetricType::Histogram)?,
            &totals.all.durations,
        )?;
        let endings = Ending::ALL
            .into_iter()
            .filter(|(ending, _)| !matches!(ending, Ending::Finished | Ending::Ongoing));
        let endings = endings.map(|(ending, name)| (name, totals.endings[ending as usize] as f64));
        self.counters(
            "unfinished_requests",
            "Requests that ended in another way.",
            "ending",
            endings,
        )?;
        self.counter(
            "slow_requests",
            "Requests that passed --slow-request.",
            totals.all.slow as f64,
        )?;
        self.servers(totals)
    }

    fn servers(&mut self, totals: &RequestTotals) -> fmt::Result {
        let labels = |server: &Option<Server>| match server {
            Some(server) => [
                ("server", label_value(server.process.bytes())),
                ("address", label_value(&server.address)),
            ],
            None => [("server", "other".to_owned()), ("address", String::new())],
        };
        let help = "Requests that have finished, by their server.";
        let mut family = self.0.encode_descriptor(
            "server_request_seconds",
            help,
            None,
            MetricType::Histogram,
        )?;
        for (server, own) in &totals.by_server {
            histogram(family.encode_family(&labels(server))?, &own.durations)?;
        }
        type Reading = fn(&ServerTotals) -> f64;
        let counters: [(_, _, Reading); 2] = [
            ("server_queued_seconds", "Time for which those requests were queued.", |own| {
                seconds(own.queued_ns)
            }),
            (
                "server_slow_requests",
                "Requests that passed --slow-request, by their server.",
                |own| own.slow as f64,
            ),
        ];
        for (name, help, value) in counters {
            let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (server, own) in &totals.by_server {
                family
                    .encode_family(&labels(server))?
                    .encode_counter::<NoLabelSet, _, u64>(&value(own), None)?;
            }
        }
        let notes = totals.notes.iter().map(|(kind, &count)| (kind.name(), count as f64));
        let help = "Streams, pipelines, malformed messages and forgotten connections, whose requests are not counted.";
        self.counters("uncounted_traffic", help, "kind", notes)
    }

    fn own_cost(&mut self) -> fmt::Result {
        let cpu_ns = sys::nanoseconds(clock_gettime(ClockId::ProcessCPUTime));
        let resident_bytes = resident_bytes().unwrap_or(0);
        let descriptors = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        self.counter(
            "cpu_seconds",
            "CPU time of the watcher, without its probes.",
            seconds(cpu_ns),
        )?;
        self.gauge("resident_memory_bytes", "Memory of the watcher.", resident_bytes as f64)?;
        self.gauge("open_descriptors", "Descriptors of the watcher.", descriptors as f64)
    }
}

impl Collector for Counts {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        fn named<const N: usize>(
            names: [&str; N],
            counts: [u64; N],
        ) -> impl Iterator<Item = (&str, f64)> {
            names.into_iter().zip(counts.map(|count| count as f64))
        }
        let mut page = Page(encoder);
        page.waits(&self.waits)?;
        page.blame(&self.blame)?;
        page.counter(
            "long_waits",
            "Waits of watched threads that passed the threshold.",
            self.long_waits as f64,
        )?;
        page.blocks(&self.waits)?;
        page.counter(
            "long_stalls",
            "Stalls of watched threads that passed --blocked.",
            self.long_stalls as f64,
        )?;
        self.requests.iter().try_for_each(|totals| page.requests(totals))?;
        page.counters("incidents", "Incidents saved.", "trigger", named(TRIGGERS, self.incidents))?;
        page.counters(
            "skipped_incidents",
            "Long waits, stalls, requests and signals that no incident has.",
            "reason",
            named(SKIPS, self.skipped),
        )?;
        page.counters("events", "Scheduler events received.", "kind", named(EVENTS, self.events))?;
        page.counters(
            "lost_records",
            "Records that a full ring dropped.",
            "lane",
            named(Lane::NAMES, self.lost),
        )?;
        page.counter("shed_wakeups", "Wake-ups left out of the buffer.", self.shed_wakeups as f64)?;
        page.counter(
            "dropped_mappings",
            "Mappings of code that were forgotten to save memory.",
            self.dropped_mappings as f64,
        )?;
        page.counters(
            "unwound_stacks",
            "Stacks under --call-graph unwind: whole, or why they were cut short.",
            "outcome",
            named(Outcome::NAMES, self.stacks.0),
        )?;
        page.gauge(
            "shedding_step",
            "0 keeps everything, 1 sheds wake-ups, 2 also history.",
            f64::from(self.shedding as u8),
        )?;
        page.gauge(
            "history_seconds",
            "How far back the buffer reaches.",
            seconds(self.history_ns),
        )?;
        page.gauge("buffer_bytes", "Memory of the buffer.", self.buffer_bytes as f64)?;
        page.own_cost()
    }
}
