//! A block's resource, in the form that every report's JSON shares. A key whose value is not known is left out.

use serde::Serialize;

use crate::events::ResourceKind;
use crate::programs::known;
use crate::text::for_json;
use crate::timeline;
use crate::timeline::{Thread, describe};

#[derive(Serialize)]
pub struct Resource {
    kind: ResourceKind,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    syscall: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    device: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    device_users: Vec<DeviceUser>,
    #[serde(skip_serializing_if = "Option::is_none")]
    known_wait: Option<KnownWait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_in_transaction: Option<Transaction>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deadlock: Vec<DeadlockLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_limit: Option<MemoryLimit>,
}

#[derive(Serialize)]
pub struct KnownWait {
    software: &'static str,
    name: &'static str,
    description: &'static str,
}

#[derive(Serialize)]
struct Transaction {
    idle_ns: u64,
    statements: Vec<String>,
    whole: bool,
}

#[derive(Serialize)]
struct DeadlockLink {
    #[serde(flatten)]
    waiter: Task,
    waits_for: Resource,
}

#[derive(Serialize)]
struct MemoryLimit {
    /// The cgroup is null if the whole machine is short of memory.
    cgroup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit_bytes: Option<u64>,
}

#[derive(Serialize)]
struct DeviceUser {
    pid: u32,
    comm: String,
    bytes: u64,
}

/// A thread that held a resource or waited for one.
#[derive(Serialize)]
pub struct Task {
    tid: u32,
    comm: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
}

impl From<&timeline::Resource> for Resource {
    fn from(resource: &timeline::Resource) -> Self {
        let details = resource.details.clone().unwrap_or_default();
        let user = |user: &timeline::DiskUser| DeviceUser {
            pid: user.pid,
            comm: for_json(user.comm.bytes()),
            bytes: user.bytes,
        };
        Self {
            kind: resource.kind,
            // A known lock keeps the name of its futex, if it has one.
            name: for_json(&if details.known_wait.is_some() && !details.name.is_empty() {
                details.name.clone()
            } else {
                describe::resource_name(resource)
            }),
            syscall: for_json(details.call.bytes()),
            device: for_json(details.disk.bytes()),
            device_users: details.disk_users.iter().map(user).collect(),
            known_wait: details.known_wait.map(Into::into),
            idle_in_transaction: details.transaction.as_ref().map(|of| Transaction {
                idle_ns: of.idle_ns,
                statements: of.statements.iter().map(|label| for_json(label)).collect(),
                whole: of.is_whole,
            }),
            deadlock: details
                .deadlock
                .iter()
                .map(|link| DeadlockLink {
                    waiter: (&*link.thread).into(),
                    waits_for: (&link.lock).into(),
                })
                .collect(),
            memory_limit: details.memory_limit.as_ref().map(|limit| MemoryLimit {
                cgroup: limit.cgroup.as_deref().map(for_json),
                limit_bytes: Some(limit.bytes).filter(|&bytes| bytes > 0),
            }),
        }
    }
}

impl From<&known::KnownWait> for KnownWait {
    fn from(&known::KnownWait { software, name, description, .. }: &known::KnownWait) -> Self {
        Self { software, name, description }
    }
}

impl From<&Thread> for Task {
    fn from(thread: &Thread) -> Self {
        Self { tid: thread.tid, comm: for_json(thread.comm.bytes()), pid: thread.pid }
    }
}
