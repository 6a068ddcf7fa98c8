//! Where this kernel keeps the fields that the probes read.

use anyhow::{Context, Result};
use perfweave_abi::settings::{ABSENT, Offsets};

use crate::host::btf::Btf;

pub fn find(btf: &Btf) -> Result<Offsets> {
    let missing = |path: &str| {
        format!("this kernel has no field {path}, which the probes read; upgrade perfweave")
    };
    // Where a field has moved between versions, the newer place comes first.
    let needed = |paths: &[&str]| {
        paths.iter().find_map(|path| btf.offset(path)).with_context(|| missing(paths[0]))
    };
    let optional = |path| btf.offset(path).unwrap_or(ABSENT);
    let in_execve = "task_struct.in_execve";
    Ok(Offsets {
        task_tid: needed(&["task_struct.pid"])?,
        task_pid: needed(&["task_struct.tgid"])?,
        task_comm: needed(&["task_struct.comm"])?,
        task_prio: needed(&["task_struct.prio"])?,
        task_state: needed(&["task_struct.__state", "task_struct.state"])?,
        task_exit_state: needed(&["task_struct.exit_state"])?,
        task_cpu: needed(&["task_struct.thread_info.cpu", "task_struct.cpu"])?,
        task_in_execve_bit: btf.bit_offset(in_execve).with_context(|| missing(in_execve))?,
        task_leader: needed(&["task_struct.group_leader"])?,
        task_thread_pid: needed(&["task_struct.thread_pid"])?,
        task_css_set: optional("task_struct.cgroups"),
        task_run_delay: optional("task_struct.sched_info.run_delay"),
        task_last_queued: optional("task_struct.sched_info.last_queued"),
        task_cfs_rq: optional("task_struct.se.cfs_rq"),
        cfs_rq_rq: optional("cfs_rq.rq"),
        rq_clock: needed(&["rq.clock"])?,
        pid_level: needed(&["pid.level"])?,
        pid_numbers: needed(&["pid.numbers"])?,
        pid_namespace_inode: needed(&["pid_namespace.ns.inum"])?,
        binprm_filename: needed(&["linux_binprm.filename"])?,
        css_set_unified: optional("css_set.dfl_cgrp"),
        css_cgroup: optional("cgroup_subsys_state.cgroup"),
        css_parent: optional("cgroup_subsys_state.parent"),
        cgroup_node: optional("cgroup.kn"),
        node_id: optional("kernfs_node.id"),
    })
}
