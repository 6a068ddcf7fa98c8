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
    let bit = |path| btf.bit_offset(path).with_context(|| missing(path));
    let bandwidth =
        |field| btf.offset(&format!("task_group.cfs_bandwidth.{field}")).unwrap_or(ABSENT);
    let (cfs_rq_throttled_at, rq_throttle_clock, rq_lost_idle_time) =
        match btf.offset("cfs_rq.throttled_clock_pelt") {
            Some(at) => (at, optional("rq.clock_pelt"), optional("rq.lost_idle_time")),
            None => (optional("cfs_rq.throttled_clock_task"), optional("rq.clock_task"), ABSENT),
        };
    Ok(Offsets {
        task_tid: needed(&["task_struct.pid"])?,
        task_pid: needed(&["task_struct.tgid"])?,
        task_comm: needed(&["task_struct.comm"])?,
        task_prio: needed(&["task_struct.prio"])?,
        task_state: needed(&["task_struct.__state", "task_struct.state"])?,
        task_exit_state: needed(&["task_struct.exit_state"])?,
        task_cpu: needed(&["task_struct.thread_info.cpu", "task_struct.cpu"])?,
        task_in_execve_bit: bit("task_struct.in_execve")?,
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
        task_policy: needed(&["task_struct.policy"])?,
        task_affinity: needed(&["task_struct.cpus_mask"])?,
        task_in_iowait_bit: bit("task_struct.in_iowait")?,
        task_throttled: optional("task_struct.throttled"),
        cfs_rq_throttle_count: optional("cfs_rq.throttle_count"),
        cfs_rq_throttled_at,
        rq_throttle_clock,
        rq_lost_idle_time,
        padding: 0,
        cfs_rq_group: optional("cfs_rq.tg"),
        group_parent: optional("task_group.parent"),
        group_quota: bandwidth("quota"),
        group_period: bandwidth("period"),
        group_next_refill: bandwidth("period_timer._softexpires"),
        group_times_throttled: bandwidth("nr_throttled"),
    })
}
