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
        cfs_rq_throttled_at: optional("cfs_rq.throttled_clock"),
        group_queues: optional("task_group.cfs_rq"),
        cfs_rq_throttled_total: optional("cfs_rq.throttled_clock_self_time"),
        cfs_rq_group: optional("cfs_rq.tg"),
        group_parent: optional("task_group.parent"),
        group_quota: bandwidth("quota"),
        group_period: bandwidth("period"),
        group_next_refill: bandwidth("period_timer._softexpires"),
        group_times_throttled: bandwidth("nr_throttled"),
        task_on_cpu: optional("task_struct.on_cpu"),
        task_on_rq: needed(&["task_struct.on_rq"])?,
        rq_switches: needed(&["rq.nr_switches"])?,
        rq_current: needed(&["rq.curr"])?,
        task_dl: needed(&["task_struct.dl"])?,
        task_dl_server: optional("task_struct.dl_server"),
        dl_throttled_bit: bit("sched_dl_entity.dl_throttled")?,
        dl_runtime: needed(&["sched_dl_entity.dl_runtime"])?,
        dl_period: needed(&["sched_dl_entity.dl_period"])?,
        dl_replenished_at: needed(&["sched_dl_entity.dl_timer._softexpires"])?,
        task_rt: needed(&["task_struct.rt"])?,
        rt_parent: optional("sched_rt_entity.parent"),
        rt_queue: optional("sched_rt_entity.rt_rq"),
        rq_rt: needed(&["rq.rt"])?,
        rt_rq_throttled: optional("rt_rq.rt_throttled"),
        rt_rq_group: optional("rt_rq.tg"),
        group_rt_runtime: optional("task_group.rt_bandwidth.rt_runtime"),
        group_rt_period: optional("task_group.rt_bandwidth.rt_period"),
    })
}
