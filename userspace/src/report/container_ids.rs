//! The container and pod that a cgroup's path names. Runtimes put their ids into it, so nothing
//! need be asked of them, and a file can be read on any machine.

const ID_DIGITS: usize = 64;
const UID_LENGTH: usize = 36;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub id: Option<String>,
    /// The Kubernetes pod's uid.
    pub pod: Option<String>,
}

impl Container {
    /// Where containers are nested, the innermost counts.
    pub fn of(cgroup_path: &[u8]) -> Self {
        let path = String::from_utf8_lossy(cgroup_path);
        let names = || path.rsplit('/').map(|name| name.split('.').next().unwrap_or(name));
        Self { id: names().find_map(container_id), pod: names().find_map(pod_uid) }
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `ID` under cgroupfs drivers, and `RUNTIME-ID` or `SLICE:RUNTIME:ID` under systemd.
fn container_id(name: &str) -> Option<String> {
    let id = name.rsplit(['-', ':']).next()?;
    // conmon watches a container from outside it.
    (id.len() == ID_DIGITS && is_hex(id) && !name.contains("conmon")).then(|| id.to_owned())
}

/// systemd writes a uid's dashes as underscores. A static pod's uid has neither.
fn pod_uid(name: &str) -> Option<String> {
    let uid = name.rsplit_once("pod")?.1.replace('_', "-");
    let digits = uid.replace('-', "");
    (digits.len() == 32 && is_hex(&digits) && [32, UID_LENGTH].contains(&uid.len())).then_some(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_layout_is_known() {
        let (id, uid) = ("0123456789abcdef".repeat(4), "6f3c2a10-7b1e-4c55-9a0d-3e8f5b7c1d22");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (path, has_id, has_pod) in [
            (format!("/docker/{id}"), true, false),
            (format!("/system.slice/docker-{id}.scope"), true, false),
            (format!("/machine.slice/libpod-{id}.scope/container"), true, false),
            (format!("/machine.slice/libpod-conmon-{id}.scope"), false, false),
            (format!("/kubepods/burstable/pod{uid}/{id}"), true, true),
            (format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"), true, true),
            (format!("/kubepods.slice/{slice}"), false, true),
            ("/system.slice/podman.service".to_owned(), false, false),
        ] {
            let (id, pod) = (has_id.then(|| id.clone()), has_pod.then(|| uid.to_owned()));
            assert_eq!(Container::of(path.as_bytes()), Container { id, pod }, "{path}");
        }
    }
}
