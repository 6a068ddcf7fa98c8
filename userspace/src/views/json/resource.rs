//! A block's resource, in the form that every report's JSON shares. A key whose value is not known is left out.

use serde::Serialize;

use crate::events::ResourceKind;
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
            name: for_json(&describe::resource_name(resource)),
            syscall: for_json(details.call.bytes()),
            device: for_json(details.disk.bytes()),
            device_users: details.disk_users.iter().map(user).collect(),
        }
    }
}

impl From<&Thread> for Task {
    fn from(thread: &Thread) -> Self {
        Self { tid: thread.tid, comm: for_json(thread.comm.bytes()), pid: thread.pid }
    }
}
