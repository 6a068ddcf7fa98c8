//! `explain --json`. A key that does not apply, or is not known, is left out.

use std::cell::RefCell;

use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::parts::{self, ExplainedDelay};
use crate::event::Limit;
use crate::event::perfweave_events::CgroupFacts;
use crate::report::container_ids::Container;
use crate::report::describe;
use crate::saved::Coverage;
use crate::sched;
use crate::sched::{Cause, CauseName};
use crate::text::for_json;

#[derive(Serialize)]
pub struct Report<D = Vec<Delay>> {
    delays: D,
    cannot_show: Vec<&'static str>,
}

/// Takes each delay from the iterator only when it is its turn to be written.
struct Streamed<I>(RefCell<I>);

impl<I: Iterator<Item = anyhow::Result<ExplainedDelay>>> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for explained in &mut *self.0.borrow_mut() {
            list.serialize_element(&delay(&explained.map_err(S::Error::custom)?))?;
        }
        list.end()
    }
}

#[derive(Serialize)]
pub struct Delay {
    #[serde(flatten)]
    thread: Thread,
    start_ns: u64,
    duration_ns: u64,
    wait_ns: u64,
    cut_short: bool,
    parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_cpu: Option<IdleCpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority_inversion: Option<Inversion>,
}

#[derive(Serialize)]
struct Thread {
    tid: u32,
    comm: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<&'static str>,
    priority: i16,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
}

#[derive(Serialize)]
struct IdleCpu {
    cpu: u32,
    idle_ns: u64,
    allowed: Option<bool>,
}

#[derive(Serialize)]
struct Inversion {
    holder_tid: u32,
    culprit_tid: u32,
    ns: u64,
}

#[derive(Serialize)]
struct Part {
    cause: CauseName,
    ns: u64,
    #[serde(flatten)]
    thread: Option<Thread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    /// Of an interrupt.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(flatten)]
    throttle: Option<Throttle>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waker_stack: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Part>,
}

#[derive(Serialize)]
struct Throttle {
    limit: Limit,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quota_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    period_ns: Option<u64>,
}

pub fn report(delays: &[ExplainedDelay], coverage: Coverage) -> Report {
    Report { delays: delays.iter().map(delay).collect(), cannot_show: coverage.blind_spots() }
}

pub fn streamed(
    delays: impl Iterator<Item = anyhow::Result<ExplainedDelay>>,
    coverage: Coverage,
) -> impl Serialize {
    Report { delays: Streamed(RefCell::new(delays)), cannot_show: coverage.blind_spots() }
}

fn path(cgroup: Option<&CgroupFacts>) -> Option<String> {
    cgroup.map(|cgroup| for_json(&cgroup.path))
}

fn thread(thread: &sched::Thread) -> Thread {
    let container = Container::of(thread.cgroup.as_ref().map_or(&[], |cgroup| &cgroup.path));
    Thread {
        tid: thread.tid,
        comm: for_json(thread.comm.bytes()),
        pid: thread.pid,
        policy: thread.facts.as_ref().map(|facts| facts.policy_name()),
        priority: describe::priority(thread),
        cgroup: path(thread.cgroup.as_deref()),
        container: container.id,
        pod: container.pod,
    }
}

fn delay(delay: &ExplainedDelay) -> Delay {
    Delay {
        thread: thread(&delay.thread),
        start_ns: delay.span.start,
        duration_ns: delay.duration_ns(),
        wait_ns: delay.wait_ns,
        cut_short: delay.cut.is_some(),
        parts: delay.parts.iter().map(part).collect(),
        idle_cpu: delay.idle_cpu.as_ref().map(|idle| IdleCpu {
            cpu: idle.cpu,
            idle_ns: idle.idle_ns,
            allowed: idle.affinity.is_allowed(),
        }),
        priority_inversion: delay.inversion().map(|found| Inversion {
            holder_tid: found.holder.tid,
            culprit_tid: found.culprit.tid,
            ns: found.ns,
        }),
    }
}

fn part(of: &parts::Part) -> Part {
    let (name, throttle) = match of.wait() {
        Some((Cause::Interrupt { name, .. }, _)) => (Some(for_json(name.bytes())), None),
        Some((&Cause::Throttled { limit, ref cgroup, quota }, _)) => {
            let (quota_ns, period_ns) =
                quota.map(|quota| (quota.quota_ns, quota.period_ns)).unzip();
            (None, Some(Throttle { limit, cgroup: path(cgroup.as_deref()), quota_ns, period_ns }))
        }
        _ => (None, None),
    };
    Part {
        cause: of.cause,
        ns: of.ns,
        thread: of.thread().map(|found| thread(found)),
        cpu: of.wait().map(|(_, cpu)| cpu),
        name,
        throttle,
        stack: of.stack.to_vec(),
        waker_stack: of.waker_stack.to_vec(),
        parts: of.parts.iter().map(part).collect(),
    }
}
