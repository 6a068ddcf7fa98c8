//! Extracts the ids of a container and a pod from a cgroup's path. Container runtimes put these ids into the path, so
//! no runtime has to be asked, and a recording can be read on any machine.

const ID_DIGITS: usize = 64;
const UID_LENGTH: usize = 36;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub id: Option<String>,
    /// A Kubernetes pod's uid, or a Podman pod's id.
    pub pod: Option<String>,
}

impl Container {
    /// Finds the container and the pod in a cgroup's path. If they are nested, the innermost counts. A container that
    /// encloses the pod is ignored, because it does not belong to the pod.
    pub fn of(cgroup_path: &[u8]) -> Self {
        let (path, mut found) = (String::from_utf8_lossy(cgroup_path), Self::default());
        // When there is no systemd to expand `SLICE:RUNTIME:ID`, containerd keeps it as one folder name.
        let names = path.split(['/', ':']).map(|name| name.split('.').next().unwrap_or(name));
        let mut parent = "";
        for name in names {
            if let Some(pod) = kubernetes_pod(name).or_else(|| podman_pod(parent, name)) {
                found = Self { id: None, pod: Some(pod) };
            } else if let Some(id) = container_id(name) {
                found.id = Some(id.to_owned());
            }
            parent = name;
        }
        found
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Extracts a container's id from a name of the form `ID`, `RUNTIME-ID` or `RUNTIME_ID`. The cgroup of conmon is
/// skipped, because conmon watches a container from outside it.
fn container_id(name: &str) -> Option<&str> {
    name.rsplit(['-', '_']).next().filter(|id| is_hex(id, ID_DIGITS) && !name.contains("conmon"))
}

/// Extracts a Kubernetes pod's uid from a name that ends in `podUID`. systemd writes the uid's dashes as underscores,
/// and a static pod's uid has no separators at all.
fn kubernetes_pod(name: &str) -> Option<String> {
    let uid = name.rsplit_once("pod")?.1.replace('_', "-");
    (is_hex(&uid.replace('-', ""), 32) && [32, UID_LENGTH].contains(&uid.len())).then_some(uid)
}

/// Extracts a Podman pod's id, which appears as `libpod_parent/ID` under the cgroupfs driver and as `…libpod_pod_ID`
/// under systemd.
fn podman_pod(parent: &str, name: &str) -> Option<String> {
    let id = name.rsplit_once("libpod_pod_").map(|(_, id)| id);
    let id = id.or((parent == "libpod_parent").then_some(name))?;
    is_hex(id, ID_DIGITS).then(|| id.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_layout_is_known() {
        let (id, uid) = ("0123456789abcdef".repeat(4), "6f3c2a10-7b1e-4c55-9a0d-3e8f5b7c1d22");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        let (other, user) = ("fe".repeat(32), "/user.slice/user-1000.slice/user@1000.service");
        let of = |path: String| {
            let found = Container::of(path.as_bytes());
            (found.id.map(|found| found == id), found.pod, path)
        };
        let alone = [
            format!("/docker/{id}"),
            format!("/docker/{other}/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/system.slice/docker-{id}.scope/init.scope"),
            format!("{user}/user.slice/docker-{id}.scope"),
            format!("/system.slice/containerd.service/system.slice:docker:{id}"),
            format!("/default/{id}"),
            format!("/system.slice/nerdctl-{id}.scope"),
            format!("/case-12.slice:cri-containerd:{id}"),
            format!("/libpod_parent/libpod-{id}"),
            format!("/machine.slice/libpod-{id}.scope/container"),
            format!("/system.slice/web.service/libpod-payload-{id}"),
        ];
        let in_kubernetes = [
            format!("/kubepods/burstable/pod{uid}/{id}"),
            format!("/kubepods/pod{uid}/crio-{id}"),
            format!("/kubepods/pod{uid}/kata_{id}"),
            format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/kubepods.slice/{slice}/docker-{id}.scope"),
            format!("/kubepods.slice/{slice}/crio-{id}.scope/container"),
            format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            format!("/docker/{other}/kubelet.slice/kubelet-{slice}/cri-containerd-{id}.scope"),
        ];
        let in_podman = [
            format!("/libpod_parent/{other}/libpod-{id}"),
            format!("/machine.slice/machine-libpod_pod_{other}.slice/libpod-{id}.scope"),
            format!("{user}/user.slice/user-libpod_pod_{other}.slice/libpod-{id}.scope/container"),
        ];
        let only_pod = [
            format!("/kubepods.slice/{slice}"),
            format!("/kubepods.slice/{slice}/crio-conmon-{id}.scope"),
            format!("/docker/{other}/kubepods/pod{uid}"),
        ];
        let neither = [
            format!("/machine.slice/libpod-conmon-{id}.scope"),
            "/libpod_parent/conmon".to_owned(),
            "/system.slice/podman.service".to_owned(),
        ];
        for (paths, has_id, pod) in [
            (&alone[..], true, None),
            (&in_kubernetes, true, Some(uid)),
            (&in_podman, true, Some(&*other)),
            (&only_pod, false, Some(uid)),
            (&[format!("/libpod_parent/{other}/conmon")], false, Some(&*other)),
            (&neither, false, None),
        ] {
            for (is_its_id, found_pod, path) in paths.iter().cloned().map(of) {
                assert_eq!(
                    (is_its_id, found_pod.as_deref()),
                    (has_id.then_some(true), pod),
                    "{path}"
                );
            }
        }
    }
}
