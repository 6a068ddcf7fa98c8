//! Looks up in the BTF where this kernel keeps the fields that the probes read.

use anyhow::{Context, Result};
use perfweave_abi::settings::{ABSENT, BlockOffsets, Offsets};

use crate::host::btf::Btf;

fn missing(path: &str) -> String {
    format!("this kernel has no field {path}, which the probes read; upgrade perfweave")
}

/// Returns the offset of the first of `paths` that this kernel has. Where a field has moved between kernel versions,
/// callers list the newer place first.
fn needed(btf: &Btf, paths: &[&str]) -> Result<u32> {
    paths.iter().find_map(|path| btf.offset(path)).with_context(|| missing(paths[0]))
}

pub fn find(btf: &Btf) -> Result<Offsets> {
    let needed = |paths: &[&str]| needed(btf, paths);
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
        cgroup_root: optional("cgroup.root"),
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
        task_thread_pointer: needed(&[
            "task_struct.thread.fsbase",
            "task_struct.thread.uw.tp_value",
        ])?,
        task_signal: needed(&["task_struct.signal"])?,
        signal_live_threads: needed(&["signal_struct.live"])?,
    })
}

pub fn find_for_blocks(btf: &Btf) -> Result<BlockOffsets> {
    let needed = |path: &str| needed(btf, &[path]);
    let optional = |path| btf.offset(path).unwrap_or(ABSENT);
    let bit = |path| btf.bit_offset(path).unwrap_or(ABSENT);
    let register = |name: &str| needed(&format!("pt_regs.{name}"));
    // The registers are those of the system call's number, its first five arguments and the stack pointer.
    // `task_is_32_bit` is the position of the bit TS_COMPAT on x86-64, or TIF_32BIT on arm64.
    let ([syscall, first, second, third, fourth, fifth, stack_pointer], task_is_32_bit) =
        if cfg!(target_arch = "x86_64") {
            let registers = ["orig_ax", "di", "si", "dx", "r10", "r8", "sp"].map(register);
            (registers, 8 * needed("task_struct.thread_info.status")? + 1)
        } else {
            let x = |index: u32| Ok(register("regs")? + 8 * index);
            let registers = [
                register("syscallno"),
                register("orig_x0"),
                x(1),
                x(2),
                x(3),
                x(4),
                register("sp"),
            ];
            (registers, 8 * needed("task_struct.thread_info.flags")? + 22)
        };
    Ok(BlockOffsets {
        task_is_32_bit,
        registers_syscall: syscall?,
        registers_first: first?,
        registers_second: second?,
        registers_third: third?,
        registers_fourth: fourth?,
        registers_fifth: fifth?,
        registers_stack_pointer: stack_pointer?,
        task_flags: needed("task_struct.flags")?,
        task_stack: needed("task_struct.stack")?,
        task_frozen_bit: bit("task_struct.frozen"),
        task_in_memstall_bit: bit("task_struct.in_memstall"),
        task_files: needed("task_struct.files")?,
        files_table: needed("files_struct.fdt")?,
        table_size: needed("fdtable.max_fds")?,
        table_files: needed("fdtable.fd")?,
        file_inode: needed("file.f_inode")?,
        file_private: needed("file.private_data")?,
        file_flags: needed("file.f_flags")?,
        pipe_head: needed("pipe_inode_info.head")?,
        pipe_tail: needed("pipe_inode_info.tail")?,
        pipe_slots: needed("pipe_inode_info.max_usage")?,
        task_lookup: needed("task_struct.nameidata")?,
        lookup_dentry: optional("nameidata.path.dentry"),
        lookup_filename: optional("nameidata.name"),
        filename_text: optional("filename.name"),
        dentry_inode: needed("dentry.d_inode")?,
        file_mount: needed("file.f_path.mnt")?,
        file_dentry: needed("file.f_path.dentry")?,
        inode_mode: needed("inode.i_mode")?,
        inode_number: needed("inode.i_ino")?,
        inode_super: needed("inode.i_sb")?,
        super_device: optional("super_block.s_bdev"),
        super_magic: optional("super_block.s_magic"),
        device_disk: optional("block_device.bd_disk"),
        disk_name: optional("gendisk.disk_name"),
        dentry_parent: needed("dentry.d_parent")?,
        dentry_name: needed("dentry.d_name.name")?,
        mount_root: needed("vfsmount.mnt_root")?,
        mount_embedded: needed("mount.mnt")?,
        mount_parent: needed("mount.mnt_parent")?,
        mount_point: needed("mount.mnt_mountpoint")?,
        socket_kind: optional("socket.type"),
        socket_sock: optional("socket.sk"),
        sock_socket: optional("sock.sk_socket"),
        socket_file: optional("socket.file"),
        sock_family: optional("sock_common.skc_family"),
        sock_local_port: optional("sock_common.skc_num"),
        sock_peer_port: optional("sock_common.skc_dport"),
        sock_local_v4: optional("sock_common.skc_rcv_saddr"),
        sock_peer_v4: optional("sock_common.skc_daddr"),
        sock_local_v6: optional("sock_common.skc_v6_rcv_saddr"),
        sock_peer_v6: optional("sock_common.skc_v6_daddr"),
        unix_address: optional("unix_sock.addr"),
        unix_peer: optional("unix_sock.peer"),
        unix_address_bytes: optional("unix_address.len"),
        unix_address_path: btf.offset("unix_address.name").map_or(ABSENT, |family| family + 2),
        task_faults: needed("task_struct.min_flt")?,
        task_major_faults: needed("task_struct.maj_flt")?,
        page_mapping: optional("page.mapping"),
        mapping_areas: optional("address_space.i_mmap.rb_leftmost"),
        area_node: optional("vm_area_struct.shared.rb"),
        area_file: needed("vm_area_struct.vm_file")?,
        task_mm: needed("task_struct.mm")?,
        mm_lock: optional("mm_struct.mmap_lock"),
        mutex_owner: optional("mutex.owner"),
        rwsem_owner: optional("rw_semaphore.owner"),
        task_reclaim_state: needed("task_struct.reclaim_state")?,
        scan_reclaim_state: optional("scan_control.reclaim_state"),
        scan_cgroup: optional("scan_control.target_mem_cgroup"),
        rq_stolen: btf.offset("rq.prev_steal_time_rq").unwrap_or(optional("rq.prev_steal_time")),
        bio_device: optional("bio.bi_bdev"),
        bio_disk: optional("bio.bi_disk"),
        bio_bytes: optional("bio.bi_iter.bi_size"),
        bio_operation: optional("bio.bi_opf"),
    })
}

/// Computes [`perfweave_abi::settings::Settings::registers_in_stack`]. The saved user registers end where the kernel
/// stack ends. In every kernel that lacks the `bpf_task_pt_regs` helper, that stack has 16 KiB or one page, whichever
/// is larger, unless the kernel was built with KASAN.
pub fn registers_in_stack(btf: &Btf) -> Result<u32> {
    if btf.enumerator("bpf_func_id", "BPF_FUNC_task_pt_regs").is_some() {
        return Ok(ABSENT);
    }
    let stack_bytes = rustix::param::page_size().max(16 << 10) as u32;
    Ok(stack_bytes - btf.struct_bytes("pt_regs").with_context(|| missing("pt_regs"))?)
}

/// Computes [`perfweave_abi::settings::Settings::preempt_count_distance`], or returns `None` where the probes cannot
/// use the preempt count. Only x86 has the count in a per-CPU variable, and a real-time kernel counts soft interrupts
/// in each task instead.
pub fn preempt_count_distance(btf: &Btf) -> Option<u32> {
    // From Linux 6.2 to 6.14, the count is a field of `pcpu_hot`.
    let in_structure =
        || Some(btf.per_cpu_offset("pcpu_hot")? + btf.offset("pcpu_hot.preempt_count")?);
    let count = btf.per_cpu_offset("__preempt_count").or_else(in_structure)?;
    let is_real_time = btf.offset("task_struct.softirq_disable_cnt").is_some();
    (!is_real_time && btf.offset("cfs_rq.rq").is_some())
        .then_some(count.wrapping_sub(btf.per_cpu_offset("runqueues")?))
}

/// Returns the task flags that mark kernel threads and workers, whose saved registers do not describe a system call of
/// their own.
pub fn worker_flags(btf: &Btf) -> u32 {
    const PF_IO_WORKER: u32 = 0x10;
    const PF_USER_WORKER: u32 = 0x4000;
    const PF_KTHREAD: u32 = 0x20_0000;
    // The bits of `PF_IO_WORKER` and `PF_USER_WORKER` had other meanings before the kernel could make such workers.
    let flag_if = |field, flag| if btf.offset(field).is_some() { flag } else { 0 };
    PF_KTHREAD
        | flag_if("kernel_clone_args.io_thread", PF_IO_WORKER)
        | flag_if("kernel_clone_args.user_worker", PF_USER_WORKER)
}
