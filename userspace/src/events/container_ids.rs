//! The container and pod that a cgroup's path names. Runtimes put their ids into it, so nothing
//! need be asked of them, and a file can be read on any machine.

const ID_DIGITS: usize = 64;
const UID_LENGTH: usize = 36;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub id: Option<String>,
    /// A Kubernetes pod's uid, or a Podman pod's id.
    pub pod: Option<String>,
}

impl Container {
    /// Where they are nested, the innermost counts. A container that holds the pod is not the pod's.
    pub fn of(cgroup_path: &[u8]) -> Self {
        let (path, mut found) = (String::from_utf8_lossy(cgroup_path), Self::default());
        // Without systemd to expand it, containerd keeps `SLICE:RUNTIME:ID` as one name.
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

/// `ID`, `RUNTIME-ID` or `RUNTIME_ID`. conmon watches a container from outside it.
fn container_id(name: &str) -> Option<&str> {
    name.rsplit(['-', '_']).next().filter(|id| is_hex(id, ID_DIGITS) && !name.contains("conmon"))
}

/// systemd writes a uid's dashes as underscores. A static pod's uid has neither.
fn kubernetes_pod(name: &str) -> Option<String> {
    let uid = name.rsplit_once("pod")?.1.replace('_', "-");
    (is_hex(&uid.replace('-', ""), 32) && [32, UID_LENGTH].contains(&uid.len())).then_some(uid)
}

/// `libpod_parent/ID` under the cgroupfs driver, and `…libpod_pod_ID` under systemd.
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
