//! The features that need more of the kernel than Linux 5.10 guarantees. `doctor` lists them. A command that asks for a
//! feature that the kernel lacks warns about it and does the rest of its work.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::sampling::can_defer_call_chains;
use crate::host::btf::Btf;
use crate::host::{kernel, sysctl};

pub const LOCK_CONTENTION: &str = "contention_begin";
/// The tracepoints that name the socket that ends a poll, and the file of a page fault. Of each pair, the first that
/// the kernel has is attached.
pub const BLOCK_NAMES: [[&str; 2]; 2] =
    [["sk_data_ready", "tcp_probe"], ["mm_filemap_fault", "mm_filemap_add_to_page_cache"]];
/// The first tracepoint that a task passes once it has the CPU. Older kernels get a kprobe instead.
pub const RESUMED: &str = "sched_exit_tp";
pub const UPROBE_EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
const KPROBE_EVENT_TYPE: &str = "/sys/bus/event_source/devices/kprobe/type";

#[derive(Serialize)]
pub struct Feature {
    name: &'static str,
    pub available: bool,
    pub description: &'static str,
    pub needs: &'static str,
}

pub fn all(btf: &Btf) -> Vec<Feature> {
    let requests = Feature {
        name: "requests",
        available: Path::new(UPROBE_EVENT_TYPE).exists(),
        description: "requests",
        needs: "CONFIG_UPROBE_EVENTS",
    };
    let deferred = Feature {
        name: "deferred_call_chains",
        available: can_defer_call_chains(),
        description: "deferred call chains",
        needs: "Linux 6.19 on x86-64",
    };
    let others =
        [unwound_blocks(btf), sockets(btf), requests, untouched_labels(), runtimes(), deferred];
    of_block_names(btf).into_iter().chain(others).collect()
}

pub fn of_block_names(btf: &Btf) -> [Feature; 3] {
    let [[socket, _], [fault, _]] = BLOCK_NAMES;
    [
        ("lock_addresses", LOCK_CONTENTION, "the addresses of kernel locks", "Linux 5.19"),
        ("poll_sockets", socket, "the UDP socket that ends a poll", "Linux 6.3"),
        ("fault_files", fault, "the file of a page that is already being read", "Linux 6.11"),
    ]
    .map(|(name, tracepoint, description, needs)| {
        let available = btf.tracepoint_arguments(tracepoint).is_some();
        Feature { name, available, description, needs }
    })
}

/// Describes the reading of a request's label from an untouched page, which needs a probe that may sleep.
pub fn untouched_labels() -> Feature {
    Feature {
        name: "untouched_labels",
        available: kernel::version(&kernel::release()).is_none_or(|version| version >= (6, 0)),
        description: "a label on a page that the process has not touched",
        needs: "Linux 6.0",
    }
}

/// A probe that has functions of its own jumps to the program that walks an interpreter's frames, which only a JIT allows.
pub fn runtimes() -> Feature {
    let can_jump = cfg!(target_arch = "x86_64")
        || kernel::version(&kernel::release()).is_none_or(|version| version >= (6, 0));
    Feature {
        name: "runtimes",
        available: can_jump && compiles_probes(),
        description: "the functions of Python, PHP, Java and Node.js, or goroutines",
        needs: "net.core.bpf_jit_enable=1, and Linux 6.0 on arm64",
    }
}

/// Returns whether the kernel's JIT compiles BPF programs.
pub fn compiles_probes() -> bool {
    sysctl::<u32>("net.core.bpf_jit_enable") != Some(0)
}

/// Without the tracepoints, the probes go on kernel functions. They need the cookies of sockets from Linux 5.12, and
/// trampolines, which ftrace provides.
fn sockets(btf: &Btf) -> Feature {
    let has_cookies = kernel::version(&kernel::release()).is_some_and(|version| version >= (5, 12));
    let can_probe_functions = || has_cookies && btf.function_id("register_ftrace_direct").is_some();
    Feature {
        name: "sockets",
        available: super::sockets::has_tracepoints(btf) || can_probe_functions(),
        description: "requests on sockets",
        needs: "Linux 6.3, or 5.12 with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS",
    }
}

/// Returns the warning for the user if the kernel cannot follow sockets.
pub fn warning_of_sockets() -> Result<Option<String>> {
    // The version is checked first, because reading the BTF slows the start.
    if kernel::version(&kernel::release()) >= Some((6, 3)) {
        return Ok(None);
    }
    Ok(warning([sockets(&Btf::parse(&crate::host::btf::read()?)?)]))
}

fn unwound_blocks(btf: &Btf) -> Feature {
    Feature {
        name: "unwound_blocks",
        available: has_kprobes() || btf.tracepoint_arguments(RESUMED).is_some(),
        description: "the unwound stacks of blocked threads",
        needs: "Linux 6.15 or CONFIG_KPROBE_EVENTS",
    }
}

pub fn has_kprobes() -> bool {
    Path::new(KPROBE_EVENT_TYPE).exists()
}

/// Returns the warning for the user if the kernel cannot unwind the stacks of blocked threads.
pub fn warning_of_unwound_blocks() -> Result<Option<String>> {
    // Kprobes are checked first, because reading the BTF slows the start.
    if has_kprobes() {
        return Ok(None);
    }
    Ok(warning([unwound_blocks(&Btf::parse(&crate::host::btf::read()?)?)]))
}

/// Returns a warning that lists the `wanted` features that this kernel lacks, or `None` if it has them all.
pub fn warning(wanted: impl IntoIterator<Item = Feature>) -> Option<String> {
    let lacking = wanted.into_iter().filter(|feature| !feature.available);
    let lacking =
        Vec::from_iter(lacking.map(|of| format!("{} (needs {})", of.description, of.needs)));
    (!lacking.is_empty()).then(|| format!("this kernel cannot show {}", lacking.join(", or ")))
}
