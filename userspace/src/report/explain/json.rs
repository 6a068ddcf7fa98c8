//! The delays as JSON. A key that does not apply, or is not known, is left out.

use serde_json::{Value, json};

use super::{Detail, Explained, Part};
use crate::event::perfweave_events::CgroupFacts;
use crate::report::blind_spots;
use crate::report::container::Container;
use crate::report::describe;
use crate::saved::decoders::Coverage;
use crate::sched::{Cause, Thread};
use crate::text::for_json;

pub fn report(delays: &[Explained], coverage: Coverage) -> Value {
    json!({ "delays": delays.iter().map(delay).collect::<Vec<_>>(), "cannot_show": blind_spots(coverage) })
}

fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let entries = objects.into_iter().filter_map(|object| {
        if let Value::Object(entries) = object { Some(entries) } else { None }
    });
    Value::Object(entries.flatten().filter(|(_, value)| !value.is_null()).collect())
}

fn path(cgroup: Option<&CgroupFacts>) -> Option<String> {
    cgroup.map(|cgroup| for_json(&cgroup.path))
}

fn thread(thread: &Thread) -> Value {
    let container = Container::of(thread.cgroup.as_ref().map_or(&[], |cgroup| &cgroup.path));
    json!({
        "tid": thread.tid,
        "comm": for_json(thread.comm.bytes()),
        "pid": thread.pid,
        "policy": thread.facts.as_ref().map(|facts| facts.policy_name()),
        "priority": describe::priority(thread),
        "cgroup": path(thread.cgroup.as_deref()),
        "container": container.id,
        "pod": container.pod,
    })
}

fn delay(delay: &Explained) -> Value {
    let rest = json!({
        "start_ns": delay.span.start,
        "duration_ns": delay.duration_ns(),
        "cut_short": delay.cut.is_some(),
        "parts": delay.parts.iter().map(part).collect::<Vec<_>>(),
        "idle_cpu": delay.idle_cpu.map(|idle| json!({ "cpu": idle.cpu, "idle_ns": idle.idle_ns, "allowed": idle.is_allowed })),
        "priority_inversion": delay.inversion().map(|found| json!({ "holder_tid": found.holder.tid, "culprit_tid": found.culprit.tid, "ns": found.ns })),
    });
    merged([thread(&delay.thread), rest])
}

fn part(of: &Part) -> Value {
    let detail = match &of.detail {
        Detail::Waited { cause: Cause::Interrupt { name, .. }, cpu } => {
            json!({ "cpu": cpu, "name": for_json(name.bytes()) })
        }
        Detail::Waited { cause: Cause::Throttled { cgroup, quota }, cpu } => json!({
            "cpu": cpu,
            "cgroup": path(cgroup.as_deref()),
            "quota_ns": quota.map(|quota| quota.quota_ns),
            "period_ns": quota.map(|quota| quota.period_ns),
        }),
        Detail::Waited { cpu, .. } => json!({ "cpu": cpu }),
        _ => Value::Null,
    };
    let unless_empty =
        |items: Value| items.as_array().is_some_and(|items| !items.is_empty()).then_some(items);
    let rest = json!({
        "stack": unless_empty(json!(of.stack)),
        "waker_stack": unless_empty(json!(of.waker_stack)),
        "parts": unless_empty(of.parts.iter().map(part).collect()),
    });
    merged([
        json!({ "cause": of.cause, "ns": of.ns }),
        of.thread().map_or(Value::Null, |found| thread(found)),
        detail,
        rest,
    ])
}
