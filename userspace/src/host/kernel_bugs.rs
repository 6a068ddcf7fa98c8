//! Lists the known Linux bugs in the hooks and helpers that perfweave uses, and what perfweave does about each.
//!
//! A distribution may have fixed a bug without changing its version, so a kernel that is listed *may* have the bug.
//! The versions are those of the kernel's CVE records, and of its stable trees where a bug has no record.

use serde::Serialize;

use super::btf::{self, Btf};
use super::read_text;

type Version = (u32, u32, u32);

/// The facts about a kernel that decide which bugs it may have.
#[derive(Clone, Copy)]
pub struct KernelDescription {
    /// The upstream release that the kernel is based on.
    version: Version,
    is_x86: bool,
    /// Whether the kernel's walk of a user stack looks at the task's uprobe, as it does since commit cfa7f3d2c526.
    walk_reads_uprobe: bool,
    /// Whether the lock of a BPF ring buffer is a mutex, as a `spinlock_t` is under PREEMPT_RT.
    ring_lock_sleeps: bool,
}

impl KernelDescription {
    pub fn of_running(btf: &Btf) -> Self {
        Self {
            walk_reads_uprobe: btf.offset("uprobe_task.auprobe").is_some(),
            ring_lock_sleeps: btf.offset("bpf_ringbuf.spinlock.lock").is_some(),
            ..Self::assuming_the_worst()
        }
    }

    /// Describes the running kernel without reading its BTF, and assumes the worst about whatever only the BTF can
    /// tell.
    fn assuming_the_worst() -> Self {
        let names =
            ["/proc/sys/kernel/osrelease", "/proc/sys/kernel/version", "/proc/version_signature"];
        let version =
            upstream_version(&Vec::from_iter(names.into_iter().filter_map(read_text)).join(" "));
        Self {
            version,
            is_x86: cfg!(target_arch = "x86_64"),
            walk_reads_uprobe: true,
            ring_lock_sleeps: true,
        }
    }

    /// Returns whether the kernel has a change that arrived in `releases`. The last entry is the mainline release, and
    /// each other entry is the first release of an older stable series to have the change.
    fn has(&self, releases: &[Version]) -> bool {
        let own_series = releases
            .iter()
            .find(|release| (release.0, release.1) == (self.version.0, self.version.1));
        own_series.or(releases.last()).is_some_and(|release| self.version >= *release)
    }

    pub fn bugs(&self) -> Vec<&'static Bug> {
        BUGS.into_iter().filter(|bug| bug.may_be_in(self)).collect()
    }
}

/// Finds the upstream version in `text`, which begins with the kernel's release. Debian and Ubuntu end the release's
/// version in `.0`, and name the upstream version later in the text.
fn upstream_version(text: &str) -> Version {
    let parse = |word: &str| {
        let mut numbers = word.split('.').map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    };
    // What follows a hyphen is the distribution's own numbering.
    let leading = |word: &str| parse(word.split(|c: char| !c.is_ascii_digit() && c != '.').next()?);
    let mut versions = text.split_whitespace().filter_map(leading);
    let release: Version = versions.next().unwrap_or_default();
    versions
        .filter(|other| (other.0, other.1) == (release.0, release.1))
        .fold(release, Version::max)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Response {
    /// perfweave never does what triggers the bug.
    Avoided,
    /// perfweave refuses to run on a kernel that may have the bug.
    Refused,
    /// Any tracer of perfweave's kind can trigger the bug, though that is rare.
    Remains,
}

#[derive(Serialize)]
pub struct Bug {
    pub name: &'static str,
    /// The bug's CVE, or the commit that fixes it.
    pub reference: &'static str,
    pub effect: &'static str,
    pub response: Response,
    /// What perfweave does, or what the user can do.
    pub action: &'static str,
    #[serde(skip)]
    is_introduced: fn(&KernelDescription) -> bool,
    /// The releases that fix the bug, in the form that [`KernelDescription::has`] takes. The list is empty if the
    /// version alone never rules the bug out.
    #[serde(skip)]
    fixed_in: &'static [Version],
}

impl Bug {
    pub fn may_be_in(&self, kernel: &KernelDescription) -> bool {
        (self.is_introduced)(kernel) && !kernel.has(self.fixed_in)
    }

    /// Returns whether the running kernel may have this bug. Reading the BTF slows the start, so it is read only if the
    /// kernel's version leaves a doubt.
    pub fn may_be_in_running_kernel(&self) -> bool {
        let by_btf =
            || {
                Some(self.may_be_in(&KernelDescription::of_running(
                    &Btf::parse(&btf::read().ok()?).ok()?,
                )))
            };
        self.may_be_in(&KernelDescription::assuming_the_worst()) && by_btf().unwrap_or(true)
    }
}

/// A uprobe of any tool exposes a thread to this race, even if the uprobe has since been removed.
pub static STACK_WALK_RACE: Bug = Bug {
    name: "stack_walk_race",
    reference: "b583ef82b671",
    effect: "walking the user stack of a thread that has ever hit a uprobe can panic the kernel as that thread exits",
    response: Response::Avoided,
    action: "perfweave unwinds copies of stacks instead",
    is_introduced: |kernel| kernel.is_x86 && kernel.walk_reads_uprobe,
    fixed_in: &[(6, 1, 131), (6, 6, 83), (6, 12, 19), (6, 13, 0)],
};

pub static SLEEPING_RING_LOCK: Bug = Bug {
    name: "sleeping_ring_lock",
    reference: "CVE-2024-50138",
    effect: "a BPF ring buffer takes a lock that can sleep, which in the scheduler can hang a real-time kernel",
    response: Response::Refused,
    action: "boot Linux 6.1.115, 6.6.84, 6.12 or later, or use `perf sched record` here",
    is_introduced: |kernel| kernel.ring_lock_sleeps,
    fixed_in: &[],
};

pub static STACK_COPY_AT_EXIT: Bug = Bug {
    name: "stack_copy_at_exit",
    reference: "CVE-2025-38424",
    effect: "copying the stack of a task whose memory is being torn down can crash the kernel",
    response: Response::Avoided,
    action: "perfweave takes no sample of such a task where samples carry stacks",
    is_introduced: |kernel| !kernel.is_x86,
    fixed_in: &[
        (5, 10, 239),
        (5, 15, 186),
        (6, 1, 142),
        (6, 6, 95),
        (6, 12, 35),
        (6, 15, 4),
        (6, 16, 0),
    ],
};

const NOT_PROBED: &str = "perfweave puts no probe on such an instruction";
const UPDATE: &str = "update the kernel";

static BUGS: [&Bug; 15] = [
    &STACK_WALK_RACE,
    &SLEEPING_RING_LOCK,
    &STACK_COPY_AT_EXIT,
    &Bug {
        name: "return_probe_seccomp",
        reference: "CVE-2025-21834",
        effect: "a return probe kills a process that has a seccomp filter",
        response: Response::Avoided,
        action: "perfweave uses no return probe",
        is_introduced: |kernel| kernel.is_x86 && kernel.has(&[(6, 11, 0)]),
        fixed_in: &[(6, 12, 14), (6, 13, 3), (6, 14, 0)],
    },
    &Bug {
        name: "optimised_uprobe",
        reference: "d9a48e77f6fe",
        effect: "a uprobe on a five-byte nop crashes a forked child, or overwrites the red zone",
        response: Response::Avoided,
        action: NOT_PROBED,
        is_introduced: |kernel| kernel.is_x86 && kernel.has(&[(6, 18, 0)]),
        fixed_in: &[(7, 3, 0)],
    },
    &Bug {
        name: "literal_load_uprobe",
        reference: "CVE-2024-50099",
        effect: "a uprobe on a load of a literal crashes the kernel",
        response: Response::Avoided,
        action: NOT_PROBED,
        is_introduced: |kernel| !kernel.is_x86,
        fixed_in: &[(5, 10, 228), (5, 15, 169), (6, 1, 114), (6, 6, 58), (6, 11, 5), (6, 12, 0)],
    },
    &Bug {
        name: "load_near_null",
        reference: "588a25e92458",
        effect: "a probe's load through a null pointer can crash the kernel",
        response: Response::Avoided,
        action: "perfweave's probes test each pointer that can be null",
        is_introduced: |kernel| kernel.is_x86 && kernel.has(&[(5, 11, 0)]),
        fixed_in: &[(5, 15, 11), (5, 16, 0)],
    },
    &Bug {
        name: "uprobe_program_freed",
        reference: "CVE-2024-56675",
        effect: "a uprobe's program can be freed while it is about to run",
        response: Response::Remains,
        action: "end perfweave with SIGTERM and not SIGKILL, so that it removes its probes first",
        is_introduced: |kernel| kernel.has(&[(6, 0, 0)]),
        fixed_in: &[(6, 1, 121), (6, 6, 67), (6, 12, 6), (6, 13, 0)],
    },
    &Bug {
        name: "lockdown_audit",
        reference: "CVE-2021-47128",
        effect: "if SELinux denies a probe's read of the kernel, its audit message deadlocks the scheduler",
        response: Response::Remains,
        action: UPDATE,
        is_introduced: |_| true,
        fixed_in: &[(5, 10, 43), (5, 12, 10), (5, 13, 0)],
    },
    &Bug {
        name: "ring_work_after_free",
        reference: "CVE-2025-40319",
        effect: "a ring buffer's wake-up can run after the buffer has been freed",
        response: Response::Remains,
        action: UPDATE,
        is_introduced: |_| true,
        fixed_in: &[
            (5, 10, 247),
            (5, 15, 197),
            (6, 1, 159),
            (6, 6, 117),
            (6, 12, 58),
            (6, 17, 8),
            (6, 18, 0),
        ],
    },
    &Bug {
        name: "link_read_after_free",
        reference: "CVE-2024-40909",
        effect: "detaching a probe can read its link after that has been freed",
        response: Response::Remains,
        action: UPDATE,
        is_introduced: |kernel| kernel.has(&[(6, 6, 26), (6, 8, 5), (6, 9, 0)]),
        fixed_in: &[(6, 6, 35), (6, 9, 6), (6, 10, 0)],
    },
    &Bug {
        name: "overflow_during_removal",
        reference: "CVE-2026-23271",
        effect: "a software event such as page-faults can take a sample while it is being freed",
        response: Response::Remains,
        action: "update the kernel before you sample such an event with -e",
        is_introduced: |_| true,
        fixed_in: &[(6, 1, 167), (6, 6, 130), (6, 12, 77), (6, 18, 17), (6, 19, 7), (7, 0, 0)],
    },
    &Bug {
        name: "amd_throttling_race",
        reference: "CVE-2022-49781",
        effect: "throttling the samples of an AMD processor can crash the kernel",
        response: Response::Remains,
        action: "keep -F well under kernel.perf_event_max_sample_rate",
        is_introduced: |kernel| kernel.is_x86 && kernel.has(&[(5, 19, 0)]),
        fixed_in: &[(6, 0, 10), (6, 1, 0)],
    },
    &Bug {
        name: "amd_enabling_race",
        reference: "CVE-2025-68798",
        effect: "enabling the counters of an AMD processor while one is throttled can crash the kernel",
        response: Response::Remains,
        action: "keep -F well under kernel.perf_event_max_sample_rate",
        is_introduced: |kernel| kernel.is_x86 && kernel.has(&[(5, 19, 0)]),
        fixed_in: &[(6, 1, 160), (6, 6, 120), (6, 12, 64), (6, 18, 3), (6, 19, 0)],
    },
    &Bug {
        name: "counter_without_event",
        reference: "CVE-2026-23435",
        effect: "a hardware counter that was throttled can crash the kernel at its next sample",
        response: Response::Remains,
        action: "update the kernel, or record with -e cpu-clock",
        is_introduced: |kernel| kernel.is_x86 && kernel.has(&[(6, 17, 13), (6, 18, 2), (6, 19, 0)]),
        fixed_in: &[(6, 18, 20), (6, 19, 10), (7, 0, 0)],
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    fn x86(names: &str) -> KernelDescription {
        KernelDescription {
            version: upstream_version(names),
            is_x86: true,
            walk_reads_uprobe: true,
            ring_lock_sleeps: false,
        }
    }

    #[test]
    fn a_kernel_may_race_until_its_names_show_the_fix() {
        for (names, may_race) in [
            ("6.1.0-26-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.130-1 (2025-02-06)", true),
            ("6.1.0-33-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.131-1 (2025-04-10)", false),
            ("6.1.128-136.201.amzn2023.x86_64 #1 SMP", true),
            ("6.6.82", true),
            ("6.6.83", false),
            ("6.8.0-52-generic #53~22.04.1-Ubuntu SMP Ubuntu 6.8.0-52.53-generic 6.8.12", true),
            ("6.11.11", true),
            ("6.12.18+deb13-amd64", true),
            ("6.12.19", false),
            ("5.14.0-570.12.1.el9_6.x86_64", true),
            ("6.13.0", false),
            ("7.3-rc1", false),
            ("", true),
        ] {
            assert_eq!(STACK_WALK_RACE.may_be_in(&x86(names)), may_race, "{names}");
        }
        let old = x86("6.1.120");
        for harmless in [
            KernelDescription { walk_reads_uprobe: false, ..old },
            KernelDescription { is_x86: false, ..old },
        ] {
            assert!(!STACK_WALK_RACE.may_be_in(&harmless));
        }
    }

    #[test]
    fn only_a_sleeping_lock_is_refused_and_the_newest_kernel_has_no_known_bug() {
        let refused = |kernel: KernelDescription| {
            kernel.bugs().iter().any(|bug| bug.response == Response::Refused)
        };
        let real_time = KernelDescription { ring_lock_sleeps: true, ..x86("5.15.197") };
        assert_eq!([refused(x86("5.15.197")), refused(real_time)], [false, true]);
        assert!(x86("7.3.0").bugs().is_empty());
        assert!(
            BUGS.iter().all(|bug| bug.fixed_in.is_sorted()),
            "the mainline's release comes last"
        );
    }
}
