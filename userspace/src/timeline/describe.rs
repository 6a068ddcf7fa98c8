//! Puts threads, cgroups, causes and resources into the words that every report prints.

use indicatif::HumanBytes;

use super::{
    Affinity, CallGroup, Cause, DeadlockLink, IdleCpu, MemoryLimit, Request, Resource, Server,
    Thread,
};
use crate::events::container_ids::Container;
use crate::events::perfweave_events::{CgroupFacts, Quota};
use crate::events::{Ending, FIRST_FAIR_PRIO, Limit, NORMAL_PRIO, ResourceKind, port_of};
use crate::text::{Printable, count, duration};

pub const ROOT_CGROUP: &str = "the root cgroup";

pub fn thread(thread: &Thread) -> String {
    if thread.is_several {
        return several(thread);
    }
    format!("{}/{}", Printable(thread.comm.bytes()), thread.tid)
}

/// Names tasks by what they have in common, as in `several worker threads of process 812`.
fn several(tasks: &Thread) -> String {
    let name = match tasks.comm.bytes() {
        [] => String::new(),
        name => format!("{} ", Printable(name)),
    };
    tasks.pid.map_or(format!("several {name}tasks"), |pid| {
        format!("several {name}threads of process {pid}")
    })
}

/// Names the process of a thread by the thread's name and the process's pid.
pub fn process(thread: &Thread) -> String {
    if thread.is_several && (thread.pid.is_none() || thread.comm.bytes().is_empty()) {
        return several(thread);
    }
    format!("{}/{}", Printable(thread.comm.bytes()), thread.pid.unwrap_or(thread.tid))
}

/// Returns the thread's priority as users set it: 1 to 99 for real time, and otherwise the nice value.
pub fn priority(thread: &Thread) -> i16 {
    match thread.prio {
        ..0 => 0,
        0..FIRST_FAIR_PRIO => 99 - thread.prio,
        _ => thread.prio.saturating_sub(NORMAL_PRIO),
    }
}

/// Describes the thread's policy and priority, or returns `None` if they are the usual ones.
pub fn rank(of: &Thread) -> Option<String> {
    let policy = of.facts.as_ref().map(|facts| facts.policy_name());
    Some(match (of.prio, policy) {
        (..0, _) => "DEADLINE".to_owned(),
        (0..FIRST_FAIR_PRIO, Some(policy @ ("FIFO" | "RR"))) => {
            format!("{policy} {}", priority(of))
        }
        // The thread's priority has been boosted, or the file has no policies.
        (0..FIRST_FAIR_PRIO, _) => format!("real-time {}", priority(of)),
        (_, Some(policy @ ("BATCH" | "IDLE"))) => policy.to_owned(),
        (NORMAL_PRIO, _) => return None,
        _ => format!("nice {}", priority(of)),
    })
}

pub fn ranked_thread(of: &Thread) -> String {
    rank(of).map_or_else(|| thread(of), |rank| format!("{} ({rank})", thread(of)))
}

/// Returns the percentage rounded down, so that 100 means the whole.
pub fn percent(part_ns: u64, whole_ns: u64) -> u64 {
    (u128::from(part_ns) * 100 / u128::from(whole_ns.max(1))) as u64
}

/// Names a cgroup, as in `shop/api-7d9/web`, `container db` or `nginx.service`. Returns `None` if the cgroup is not a
/// pod, a container or a unit.
pub fn cgroup_name(cgroup: &CgroupFacts) -> Option<String> {
    let [namespace, pod, container] =
        [&cgroup.namespace, &cgroup.pod, &cgroup.container].map(|name| Printable(name).to_string());
    let ids = Container::of(&cgroup.path);
    // A container's id is shortened as docker and crictl show it.
    let container = Some(container).filter(|name| !name.is_empty());
    let container = container.or_else(|| ids.id.map(|id| format!("{id:.12}")));
    Some(match (container, ids.pod) {
        (Some(container), _) if !pod.is_empty() => format!("{namespace}/{pod}/{container}"),
        (None, _) if !pod.is_empty() => format!("{namespace}/{pod}"),
        (Some(container), Some(uid)) => format!("container {container} of pod {uid:.8}"),
        (Some(container), None) => format!("container {container}"),
        (None, Some(uid)) => format!("pod {uid}"),
        (None, None) => Printable(cgroup.unit()?.1).to_string(),
    })
}

/// Returns the cgroup's name, or its path if it has no name.
pub fn cgroup(cgroup: Option<&CgroupFacts>) -> String {
    let Some(cgroup) = cgroup else { return "an unknown cgroup".to_owned() };
    cgroup_name(cgroup).unwrap_or_else(|| Printable(&cgroup.path).to_string())
}

/// Returns a suffix that names the thread's cgroup, as in ` of shop/api-7d9/web`. The suffix is empty for a thread that
/// is in no pod, container or unit.
pub fn of_its_cgroup(thread: &Thread) -> String {
    thread.cgroup.as_deref().and_then(cgroup_name).map_or(String::new(), |of| format!(" of {of}"))
}

/// Returns the suffix of [`of_its_cgroup`], or an empty string if `other` is in the same cgroup as `thread`.
pub fn of_another_cgroup(thread: &Thread, other: &Thread) -> String {
    let id = |of: &Thread| of.cgroup.as_ref().map(|cgroup| cgroup.id);
    if id(thread) == id(other) { String::new() } else { of_its_cgroup(thread) }
}

pub fn quota(Quota { quota_ns, period_ns }: Quota) -> String {
    format!("{} ms per {} ms", quota_ns as f64 / 1e6, period_ns as f64 / 1e6)
}

/// Names a limit on CPU time, and gives the verb that joins the name to the limit's value.
fn limit_name(limit: Limit, group: Option<&CgroupFacts>) -> (String, &'static str) {
    let own_group = group.filter(|group| group.path != b"/");
    match limit {
        Limit::Cgroup => (cgroup(group), "has"),
        Limit::Deadline => ("its deadline budget".to_owned(), "is"),
        Limit::RealTime if own_group.is_none() => ("the real-time limit".to_owned(), "is"),
        Limit::RealTime => (format!("the real-time limit of {}", cgroup(group)), "is"),
        Limit::FairServer => ("the fair server".to_owned(), "leaves real-time threads"),
    }
}

/// Names a limit with its value, as in `the CPU quota of container api (20 ms per 100 ms)`.
pub fn limit(limit: Limit, group: Option<&CgroupFacts>, allowed: Option<Quota>) -> String {
    let owner = if limit == Limit::Cgroup { "the CPU quota of " } else { "" };
    let value = allowed.map_or(String::new(), |allowed| format!(" ({})", quota(allowed)));
    format!("{owner}{}{value}", limit_name(limit, group).0)
}

fn throttled(limit: Limit, group: Option<&CgroupFacts>, allowed: Option<Quota>) -> String {
    let (name, verb) = limit_name(limit, group);
    match allowed {
        Some(allowed) => format!("throttled: {name} {verb} {}", quota(allowed)),
        None if limit == Limit::Cgroup => format!("throttled in {name}"),
        None => format!("throttled by {name}"),
    }
}

pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Task(holder) => ranked_thread(holder),
        Cause::Interrupt { is_soft, name } => {
            format!("{} {}", if *is_soft { "softirq" } else { "irq" }, Printable(name.bytes()))
        }
        Cause::Throttled { limit, cgroup, quota } => throttled(*limit, cgroup.as_deref(), *quota),
        Cause::Idle => "the CPU leaving idle".to_owned(),
        Cause::Wakeup => "the wake-up itself".to_owned(),
        Cause::Running => "running".to_owned(),
        Cause::Reclaim => "in direct reclaim".to_owned(),
        Cause::Steal => "stolen by the hypervisor".to_owned(),
        Cause::Waker(_) | Cause::Sleep | Cause::Io { .. } => "blocked".to_owned(),
        Cause::Unknown => "unknown".to_owned(),
    }
}

/// Returns the resource's name, followed by its disk if it has one. The result is empty if neither is known.
pub fn resource_name(resource: &Resource) -> Vec<u8> {
    let (name, disk) = resource.name_and_disk();
    match (name, disk.bytes()) {
        (alone, []) | ([], alone) => alone.into(),
        (name, disk) => [name, b" (", disk, b")"].concat(),
    }
}

/// Returns the resource's kind as JSON spells it, followed by the resource's name.
pub fn short_resource(resource: Option<&Resource>) -> String {
    let Some(resource) = resource else { return "unknown".to_owned() };
    if let Some(lock) = resource.known_wait() {
        return lock.description.to_owned();
    }
    if let Some(limit) = resource.memory_limit().filter(|_| resource.kind == ResourceKind::Reclaim)
    {
        return format!("reclaim for {}", memory_limit(limit));
    }
    match (resource.kind.name(), Printable(&resource_name(resource)).to_string()) {
        (kind, name) if name.is_empty() => kind.to_owned(),
        (kind, name) if name.starts_with(&format!("{kind}:[")) => name,
        (kind, name) => format!("{kind} {name}"),
    }
}

/// Describes a block on the resource, as in `blocked on a futex` or `blocked on disk: fsync of /log (vda)`.
pub fn block(resource: Option<&Resource>) -> String {
    let Some(resource) = resource else { return "blocked".to_owned() };
    match (resource.known_wait(), resource.memory_limit().map(|limit| memory_limit(limit))) {
        (Some(lock), _) => format!("blocked on {}", lock.description),
        (_, Some(limit)) if resource.kind == ResourceKind::Reclaim => {
            format!("blocked in reclaim for {limit}")
        }
        (_, Some(limit)) => format!("{}, under {limit}", plain_block(resource)),
        _ => plain_block(resource),
    }
}

fn plain_block(resource: &Resource) -> String {
    let name = Printable(&resource_name(resource)).to_string();
    let call = resource.details.as_ref().map(|details| Printable(details.call.bytes()).to_string());
    let (unnamed, named) = match resource.kind {
        ResourceKind::Futex => ("blocked on a futex", "blocked on the futex"),
        ResourceKind::FileLock => ("blocked on a file lock", "blocked on the lock of"),
        ResourceKind::KernelLock => ("blocked on a kernel lock", "blocked on the kernel's"),
        ResourceKind::Disk => ("blocked on disk", "blocked on disk:"),
        ResourceKind::Socket => ("blocked on a socket", "blocked on the socket"),
        ResourceKind::Pipe => ("blocked on a pipe", "blocked on"),
        ResourceKind::Poll => ("blocked in poll", "blocked in poll on"),
        ResourceKind::Child => ("blocked for a child", "blocked for its child"),
        ResourceKind::Timer => ("slept on a timer", "slept on the timer"),
        ResourceKind::PageFault => ("blocked in a page fault", "blocked in a page fault on"),
        ResourceKind::Reclaim => ("blocked in reclaim", "blocked in reclaim for"),
        ResourceKind::Stopped => ("stopped", "stopped at"),
        ResourceKind::Other => ("blocked", "blocked on"),
    };
    match (resource.kind, call.filter(|call| !call.is_empty())) {
        (ResourceKind::Other, Some(call)) if name.is_empty() => format!("blocked in {call}"),
        _ if name.is_empty() => unnamed.to_owned(),
        (ResourceKind::Disk, Some(call)) => {
            let word = if resource.name_and_disk().0.is_empty() { "on" } else { "of" };
            format!("{named} {call} {word} {name}")
        }
        _ => format!("{named} {name}"),
    }
}

/// Names a memory limit, as in `the 48.00 MiB memory limit of /shop`.
pub fn memory_limit(limit: &MemoryLimit) -> String {
    let size =
        if limit.bytes == 0 { String::new() } else { format!("{} ", HumanBytes(limit.bytes)) };
    match limit.cgroup.as_deref() {
        None => "the whole machine's shortage of memory".to_owned(),
        Some([]) => "the memory limit of a cgroup that is gone".to_owned(),
        Some(path) => format!("the {size}memory limit of {}", Printable(path)),
    }
}

/// Describes a deadlock, as in `a/1 waits for futex left, held by b/2, which waits for futex right, held by a/1`.
pub fn deadlock(cycle: &[DeadlockLink]) -> String {
    let links = cycle.iter().zip(cycle.iter().cycle().skip(1));
    let waits = links.map(|(link, next)| {
        format!("waits for {}, held by {}", short_resource(Some(&link.lock)), thread(&next.thread))
    });
    format!(
        "{} {}",
        cycle.first().map_or(String::new(), |first| thread(&first.thread)),
        Vec::from_iter(waits).join(", which ")
    )
}

/// Says which processes used the resource's disk most, or returns `None` if the recording does not show that.
pub fn disk_users(resource: &Resource) -> Option<String> {
    let details = resource.details.as_ref()?;
    let least_bytes = details.disk_users.first()?.bytes / 10;
    let users = details.disk_users.iter().filter(|user| user.bytes >= least_bytes);
    let users: Vec<_> = users
        .map(|user| {
            format!("{}/{} ({})", Printable(user.comm.bytes()), user.pid, HumanBytes(user.bytes))
        })
        .collect();
    Some(format!("{} was used most by {}", Printable(details.disk.bytes()), users.join(", ")))
}

pub fn idle_cpu(IdleCpu { cpu, affinity, .. }: &IdleCpu) -> String {
    match affinity {
        Affinity::Pinned(allowed) => format!("pinned to CPU {allowed} while CPU {cpu} was idle"),
        _ => format!("CPU {cpu} was idle"),
    }
}

pub fn idle_cpu_at_length(idle: &IdleCpu) -> String {
    let verdict = match idle.affinity {
        Affinity::Allowed => ", and affinity allowed it",
        Affinity::Pinned(_) => "",
        Affinity::Changed => "; the thread's affinity changed at about that time",
        Affinity::Unknown => "; this file does not show affinity",
    };
    format!("{} for {}{verdict}", idle_cpu(idle), duration(idle.idle_ns))
}

/// Puts a request's label on one line. A label is often a query that has several lines.
pub fn label(label: &[u8]) -> String {
    let words = label.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    Printable(&words.collect::<Vec<_>>().join(&b' ')).to_string()
}

/// Returns a clause that says what sets the request apart from one that simply finished. The clause is empty if nothing
/// does.
pub fn request_mark(request: &Request) -> &'static str {
    match request.ending {
        Ending::Finished if request.overlaps_loss => ", during a loss of events",
        Ending::Finished => "",
        Ending::Error => ", and ended in an error",
        Ending::Exited => ", until its thread exited",
        Ending::Abandoned => ", and never returned",
        Ending::Lost => ", and its end was lost",
        Ending::Jumped => ", and then went on in another function, unseen",
        Ending::Unanswered => ", until its connection closed without a reply",
        Ending::Ongoing => ", and had not ended",
    }
}

/// Returns a server's name, as in `nginx 127.0.0.1:80`.
pub fn server(Server { process, address }: &Server) -> String {
    format!("{} {}", Printable(process.bytes()), Printable(address)).trim().to_owned()
}

/// Returns a server's name with only the port of a TCP address, as in `nginx :80`.
pub fn server_by_port(of: &Server) -> String {
    let name = |port| format!("{} :{port}", Printable(of.process.bytes()));
    port_of(&of.address).map_or_else(|| server(of), name)
}

/// Returns a peer's address. An empty address stands for the peers that were too many to keep apart.
pub fn peer(address: &[u8]) -> String {
    if address.is_empty() { "other peers".to_owned() } else { Printable(address).to_string() }
}

/// Returns a clause such as `: GET /cart`, which is empty if the label is.
pub fn label_clause(text: &[u8]) -> String {
    if text.is_empty() { String::new() } else { format!(": {}", label(text)) }
}

/// Returns a clause such as ` (GET /cart)`, which is empty if the label is.
pub fn label_in_brackets(text: &[u8]) -> String {
    if text.is_empty() { String::new() } else { format!(" ({})", label(text)) }
}

/// Describes a group of calls without its label, as in `in 12 calls to 10.0.0.7:5432`.
pub fn calls(group: &CallGroup) -> String {
    match group.count {
        0 => format!("connecting to {}", peer(&group.peer)),
        1 => format!("in a call to {}", peer(&group.peer)),
        many => format!("in {} to {}", count(many, "call"), peer(&group.peer)),
    }
}

/// Formats a time as perf prints it, in seconds with six decimals.
pub fn timestamp(time_ns: u64) -> String {
    format!("{}.{:06}", time_ns / 1_000_000_000, time_ns % 1_000_000_000 / 1000)
}
