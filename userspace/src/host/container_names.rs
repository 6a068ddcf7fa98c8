//! Finds the names of pods and containers in the files that the kubelet, Docker and Podman keep on the node.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{entries_of, open_regular};
use crate::events::container_ids::Container;

/// This folder has a subfolder `NAMESPACE_POD_UID` for each pod, which is made before the pod's first container starts.
const POD_LOGS: &str = "var/log/pods";
/// This folder has a link `POD_NAMESPACE_CONTAINER-ID.log` for each container, which is made just after the container
/// starts.
const CONTAINER_LOGS: &str = "var/log/containers";
const DOCKER_CONTAINERS: &str = "var/lib/docker/containers";
/// Podman's lists of containers. The containers of `--rm` and of Quadlet are in a separate, volatile list, which Podman
/// keeps in /run if `transient_store` is set.
const PODMAN_LISTS: [&str; 3] = [
    "var/lib/containers/storage/overlay-containers/containers.json",
    "var/lib/containers/storage/overlay-containers/volatile-containers.json",
    "run/containers/storage/overlay-containers/volatile-containers.json",
];
/// The fewest digits of a container's id that a link's name must have to match. The kubelet cuts the name to 255 bytes,
/// and so may cut the id short.
const LEAST_ID_DIGITS: usize = 12;
/// How long a [`Listing`] is reused. All of a node's containers are looked up as a recording starts, and this lets them
/// share one reading of the folders.
const LISTING_LIFETIME: Duration = Duration::from_millis(200);

/// The names that belong to a cgroup. A field is empty if the cgroup has no such name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub namespace: Vec<u8>,
    pub pod: Vec<u8>,
    pub container: Vec<u8>,
}

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(rename = "Name")]
    name: String,
}

#[derive(Deserialize)]
struct PodmanContainer {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

struct Listing {
    made: Instant,
    /// The modification times of [`POD_LOGS`] and [`CONTAINER_LOGS`].
    modified: [Option<SystemTime>; 2],
    pod_logs: Vec<Vec<u8>>,
    container_logs: Vec<Vec<u8>>,
    of_podman: Vec<PodmanContainer>,
}

pub struct NameLookup {
    root: PathBuf,
    listing: Option<Listing>,
}

impl NameLookup {
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), listing: None }
    }

    pub fn names_of(&mut self, cgroup_path: &[u8]) -> Names {
        let Container { id, pod } = Container::of(cgroup_path);
        if id.is_none() && pod.is_none() {
            return Names::default();
        }
        let root = &self.root;
        let modified = [POD_LOGS, CONTAINER_LOGS]
            .map(|folder| root.join(folder).metadata().and_then(|of| of.modified()).ok());
        self.listing
            .take_if(|old| old.modified != modified || old.made.elapsed() > LISTING_LIFETIME);
        let listing = self.listing.get_or_insert_with(|| Listing {
            made: Instant::now(),
            modified,
            pod_logs: file_names(&root.join(POD_LOGS)),
            container_logs: file_names(&root.join(CONTAINER_LOGS)),
            of_podman: PODMAN_LISTS
                .iter()
                .filter_map(|list| read_json::<Vec<_>>(&root.join(list)))
                .flatten()
                .collect(),
        });
        let of_container = |id: String| {
            let outside_pods = || {
                let config = root.join(DOCKER_CONTAINERS).join(&id).join("config.v2.json");
                let of_docker = read_json(&config).map(|DockerConfig { name }| name);
                let of_podman = listing.of_podman.iter().find(|container| container.id == id);
                let name = of_docker.as_ref().or_else(|| of_podman?.names.first())?;
                Some(Names { container: name.trim_start_matches('/').into(), ..Names::default() })
            };
            let in_pod = listing.container_logs.iter().find_map(|log| container_names(log, &id));
            in_pod.or_else(|| pod.is_none().then(outside_pods)?)
        };
        let of_pod = || listing.pod_logs.iter().find_map(|log| pod_names(log, pod.as_ref()?));
        id.and_then(of_container).or_else(of_pod).unwrap_or_default()
    }
}

fn file_names(folder: &Path) -> Vec<Vec<u8>> {
    entries_of(folder).map(|entry| entry.file_name().into_vec()).collect()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::<File>::new(open_regular(path)?)).ok()
}

/// Splits a log's name at its two underscores. This is unambiguous, because Kubernetes allows no underscore in a name.
fn three_parts(name: &[u8]) -> Option<[&[u8]; 3]> {
    name.split(|&byte| byte == b'_').collect::<Vec<_>>().try_into().ok()
}

pub fn pod_names(log_folder: &[u8], uid: &str) -> Option<Names> {
    log_folder.ends_with(uid.as_bytes()).then_some(())?;
    let [namespace, pod, _] = three_parts(log_folder)?;
    Some(Names { namespace: namespace.into(), pod: pod.into(), container: Vec::new() })
}

pub fn container_names(log: &[u8], id: &str) -> Option<Names> {
    let stem = log.strip_suffix(b".log")?;
    let (names, digits) = stem.split_at(stem.iter().rposition(|&byte| byte == b'-')?);
    (digits.len() > LEAST_ID_DIGITS && id.as_bytes().starts_with(&digits[1..])).then_some(())?;
    let [pod, namespace, container] = three_parts(names)?.map(Vec::from);
    Some(Names { namespace, pod, container })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_runtimes_files_give_the_names() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let uid = "6f3c2a10-7b1e-4c55-9a0d-3e8f5b7c1d22";
        let [server, sandbox, cut, docker, podman, unknown] =
            ["a1", "b2", "c3", "d4", "e5", "f6"].map(|digits| digits.repeat(32));
        let long_pod = "p".repeat(210);
        write(format!("{POD_LOGS}/shop_api-7d9_{uid}/0.log"), "");
        write(format!("{CONTAINER_LOGS}/api-7d9_shop_web-server-{server}.log"), "");
        write(format!("{CONTAINER_LOGS}/{:.251}.log", format!("{long_pod}_shop_x-{cut}")), "");
        write(format!("{CONTAINER_LOGS}/stray-f.log"), "");
        write(format!("{DOCKER_CONTAINERS}/{docker}/config.v2.json"), r#"{"A":1,"Name":"/db"}"#);
        write(format!("{DOCKER_CONTAINERS}/{unknown}/config.v2.json"), "{");
        let volatile = "9".repeat(64);
        write(PODMAN_LISTS[0].into(), &format!(r#"[{{"id":"{podman}","names":["cache"]}}]"#));
        write(
            "var/lib/containers/storage/overlay-containers/volatile-containers.json".into(),
            &format!(r#"[{{"id":"{volatile}","names":["systemd-web"]}}]"#),
        );

        let mut lookup = NameLookup::under(root.path());
        for (path, expected) in [
            (
                format!("/system.slice/web.service/libpod-payload-{volatile}"),
                "  systemd-web".to_owned(),
            ),
            (format!("/kubepods/pod{uid}/{server}"), "shop api-7d9 web-server".to_owned()),
            (format!("/kubepods/pod{uid}/{sandbox}"), "shop api-7d9 ".into()),
            (format!("/kubepods-pod{}.slice", uid.replace('-', "_")), "shop api-7d9 ".into()),
            (format!("/kubepods/pod{uid}/{cut}"), format!("shop {long_pod} x")),
            (format!("/system.slice/docker-{docker}.scope"), "  db".into()),
            (format!("/machine.slice/libpod-{podman}.scope"), "  cache".into()),
            (format!("/docker/{unknown}"), "  ".into()),
            ("/system.slice/cron.service".into(), "  ".into()),
        ] {
            let Names { namespace, pod, container } = lookup.names_of(path.as_bytes());
            assert_eq!([namespace, pod, container].join(&b' '), expected.as_bytes(), "{path}");
        }
    }
}
