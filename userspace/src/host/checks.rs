//! Checks that the machine has what recording needs. `doctor` shows every check, and `record` stops at the first that
//! fails.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use serde::Serialize;

use super::cgroup::Hierarchy;
use super::{btf, kernel, read_text, sysctl};
use crate::events::cpus::CpuSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Recording works, but sees less.
    Limited,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, message: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, message: message.into(), fix: None }
    }

    pub fn not_ok(
        name: &'static str,
        status: Status,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { name, status, message: message.into(), fix: Some(fix.into()) }
    }
}

const OLDEST_KERNEL: (u32, u32) = (5, 10);
/// Before this version of Linux, BPF maps count as locked memory.
const BPF_IN_MEMORY_CGROUP_SINCE: (u32, u32) = (5, 11);

pub fn has_capability(any_of: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.intersects(any_of))
}

pub fn all() -> Vec<Check> {
    vec![
        kernel_version(&kernel::release()),
        type_information(btf::PATH.as_ref()),
        privileges(),
        procfs(),
        lockdown(),
        perf_event_paranoid(),
        kernel_addresses(),
        other_processes(),
        cgroups(),
        locked_memory(),
        descriptors(),
        sample_rate(),
    ]
}

fn kernel_version(release: &str) -> Check {
    if kernel::version(release).is_some_and(|version| version < OLDEST_KERNEL) {
        let message = format!("Linux {release} is too old for perfweave's probes");
        return Check::not_ok(
            "kernel",
            Status::Failed,
            message,
            "boot Linux 5.10 or later, or use `perf sched record` here",
        );
    }
    Check::ok("kernel", format!("Linux {release}"))
}

fn type_information(path: &Path) -> Check {
    if path.exists() {
        return Check::ok("btf", path.display().to_string());
    }
    let message =
        format!("this kernel has no BTF type information ({} is missing)", path.display());
    Check::not_ok(
        "btf",
        Status::Failed,
        message,
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' are",
    )
}

fn privileges() -> Check {
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing = needed
        .iter()
        .filter(|(capability, _)| !has_capability(*capability | CapabilitySet::SYS_ADMIN));
    let missing: Vec<_> = missing.map(|(_, name)| *name).collect();
    if missing.is_empty() {
        return Check::ok("privileges", "CAP_BPF and CAP_PERFMON");
    }
    let program = std::env::current_exe().unwrap_or_else(|_| "perfweave".into());
    let fix = format!(
        "run it with sudo, or once: sudo setcap cap_bpf,cap_perfmon+ep {}",
        program.display()
    );
    Check::not_ok(
        "privileges",
        Status::Failed,
        format!("recording needs {}", missing.join(" and ")),
        fix,
    )
}

fn procfs() -> Check {
    if std::fs::read_link("/proc/self")
        .is_ok_and(|pid| pid == Path::new(&std::process::id().to_string()))
    {
        return Check::ok("procfs", "/proc shows this pid namespace");
    }
    let message = "/proc is not mounted, or is that of another pid namespace";
    Check::not_ok("procfs", Status::Failed, message, "mount it anew: mount -t proc proc /proc")
}

fn lockdown() -> Check {
    if read_text("/sys/kernel/security/lockdown")
        .is_some_and(|modes| modes.contains("[confidentiality]"))
    {
        let message = "kernel lockdown forbids BPF to read kernel memory";
        return Check::not_ok("lockdown", Status::Failed, message, "boot with lockdown=integrity");
    }
    Check::ok("lockdown", "BPF may read kernel memory")
}

fn perf_event_paranoid() -> Check {
    let name = "perf_event_paranoid";
    match sysctl::<i32>("kernel.perf_event_paranoid") {
        None => Check::not_ok(
            name,
            Status::Failed,
            "this kernel has no perf events",
            "boot one built with CONFIG_PERF_EVENTS=y",
        ),
        // Some distributions add a level 3, and only some of those distributions accept CAP_PERFMON at that level.
        Some(level @ 3..) if !has_capability(CapabilitySet::SYS_ADMIN) => {
            let message =
                format!("kernel.{name} is {level}, at which this kernel may refuse CAP_PERFMON");
            Check::not_ok(name, Status::Limited, message, format!("sysctl kernel.{name}=2"))
        }
        Some(level) => {
            Check::ok(name, format!("kernel.{name} is {level}, which does not bind CAP_PERFMON"))
        }
    }
}

fn kernel_addresses() -> Check {
    if kernel::Kallsyms::are_addresses_visible() {
        return Check::ok("kernel_symbols", "/proc/kallsyms shows addresses");
    }
    let is_hidden_from_all = sysctl::<u32>("kernel.kptr_restrict") >= Some(2);
    let fix = if is_hidden_from_all { "sysctl kernel.kptr_restrict=1" } else { "add CAP_SYSLOG" };
    Check::not_ok(
        "kernel_symbols",
        Status::Limited,
        "kernel addresses are hidden, so kernel frames will have no symbols",
        fix,
    )
}

fn other_processes() -> Check {
    let needed = [
        (
            CapabilitySet::SYS_PTRACE,
            "CAP_SYS_PTRACE",
            "the mappings of other users' older processes",
        ),
        (
            CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE,
            "CAP_DAC_READ_SEARCH",
            "binaries private to other users",
        ),
        (
            CapabilitySet::CHECKPOINT_RESTORE | CapabilitySet::SYS_ADMIN,
            "CAP_CHECKPOINT_RESTORE",
            "libraries that have been deleted",
        ),
    ];
    let missing = needed.into_iter().filter(|(any_of, ..)| !has_capability(*any_of));
    let (names, unseen): (Vec<_>, Vec<_>) = missing.map(|(_, name, unseen)| (name, unseen)).unzip();
    if names.is_empty() {
        return Check::ok("other_processes", "every process's mappings and binaries can be read");
    }
    Check::not_ok(
        "other_processes",
        Status::Limited,
        format!("cannot see {}", unseen.join(", ")),
        format!("add {}", names.join(", ")),
    )
}

fn cgroups() -> Check {
    if Hierarchy::of_cpu().is_none_or(Hierarchy::is_whole) {
        return Check::ok("cgroups", "no mounted cgroup is hidden");
    }
    let message = "cgroups outside this container are hidden, so they will have no paths";
    Check::not_ok("cgroups", Status::Limited, message, "add CAP_DAC_READ_SEARCH")
}

fn hard_limit(resource: Resource) -> u64 {
    let limit =
        getrlimit(resource).maximum.filter(|_| !has_capability(CapabilitySet::SYS_RESOURCE));
    limit.unwrap_or(u64::MAX)
}

fn cpu_count() -> u64 {
    CpuSet::online().map_or(1, |cpus| cpus.0.len() as u64)
}

fn locked_memory() -> Check {
    let is_charged = kernel::version(&kernel::release())
        .is_some_and(|version| version < BPF_IN_MEMORY_CGROUP_SINCE);
    let needed_mib = 16 + (4 * cpu_count()).min(256);
    if is_charged && hard_limit(Resource::Memlock) < needed_mib << 20 {
        let message = format!(
            "this kernel counts BPF maps as locked memory, and the limit is under the {needed_mib} MiB that they take"
        );
        return Check::not_ok(
            "locked_memory",
            Status::Limited,
            message,
            "ulimit -l unlimited, or add CAP_SYS_RESOURCE",
        );
    }
    Check::ok("locked_memory", "the limit leaves room for the probes' maps")
}

fn descriptors() -> Check {
    let needed = 128 + 4 * cpu_count();
    if hard_limit(Resource::Nofile) < needed {
        let message =
            format!("the limit on open files is under the {needed} that this many CPUs may take");
        return Check::not_ok(
            "open_files",
            Status::Limited,
            message,
            format!("ulimit -n {needed}"),
        );
    }
    Check::ok("open_files", "the limit leaves room for every CPU's events")
}

fn sample_rate() -> Check {
    let name = "kernel.perf_event_max_sample_rate";
    match sysctl::<u64>(name).unwrap_or(0) {
        hertz @ 1000.. => Check::ok("sample_rate", format!("{name} is {hertz}")),
        hertz => Check::not_ok(
            "sample_rate",
            Status::Limited,
            format!("{name} allows only {hertz} samples a second"),
            format!("sysctl {name}=1000"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let releases = ["4.19.0-26-amd64", "5.9.16", "5.10.0", "6.1-rc1", "10.0"];
        assert_eq!(
            releases.map(|release| kernel_version(release).status == Status::Ok),
            [false, false, true, true, true]
        );
    }
}
