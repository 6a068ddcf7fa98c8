//! Constants that the recorder fixes before loading. The verifier knows their values, so it
//! accepts a load at `task + offset` and removes the branches that a setting rules out.

use zerocopy::{FromZeros, Immutable, IntoBytes};

/// Stands for the offset of a field that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

/// What the probes' instructions have where the recorder fills something in.
pub mod placeholder {
    /// Plus the offset of a 32-bit setting, in a move of that setting.
    pub const SETTING: u32 = 0x5e77_0000;
    /// As the number of a helper, in a call of the kernel function `bpf_rdonly_cast`.
    pub const CAST: u32 = 0x5e78_0000;
}

/// Values of [`Settings::target`].
pub mod target {
    pub const EVERYTHING: u32 = 0;
    /// The tasks in the table of [`crate::marks`].
    pub const MARKED: u32 = 1;
    pub const CGROUP: u32 = 2;
}

/// What the probes must not do, because the kernel may have a bug there.
pub mod avoid {
    /// Have the kernel walk a user stack.
    pub const USER_STACK_WALK: u32 = 1;
    /// Have it copy the stack of a task that has given up its memory.
    pub const STACK_COPY_AT_EXIT: u32 = 2;
}

#[derive(Clone, Copy, FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    /// The shortest block whose stacks are wanted, or zero for none.
    pub off_cpu_min_ns: u64,
    /// The shortest block whose resource is to be named, or zero for none.
    pub naming_min_ns: u64,
    pub target_cgroup_id: u64,
    /// Where a `css_set` keeps the target's controller, or [`ABSENT`] for the unified hierarchy.
    pub target_css_offset: u32,
    pub target: u32,
    /// Nonzero to drop scheduler events that involve no target.
    pub only_target: u32,
    /// Nonzero to look for switches that the kernel does not report.
    pub counts_switches: u32,
    pub lifecycle_bytes: u32,
    /// The recorder's pid namespace, or zero for the initial one.
    pub pid_namespace_inode: u32,
    /// Nonzero where `sched_switch` passes the outgoing state (Linux 5.18).
    pub switch_has_state: u32,
    /// Like `target_css_offset`, for the cpu controller.
    pub cpu_css_offset: u32,
    /// How many words of an affinity mask are in use.
    pub affinity_words: u32,
    /// Nonzero to record each interrupt, and not only the long ones and the bursts.
    pub times_interrupts: u32,
    /// Nonzero to sample the registers and stack at each end of a long block.
    pub copies_stacks: u32,
    /// Nonzero where the kernel says when a task waits for one of its locks (Linux 5.19).
    pub has_lock_tracepoint: u32,
    /// Where a task's user registers lie in its stack, or [`ABSENT`] where a helper finds them
    /// (Linux 5.15).
    pub registers_in_stack: u32,
    /// Nonzero where `block_bio_queue` passes the queue before the bio (until Linux 5.11).
    pub is_bio_second: u32,
    /// Nonzero if a request probe notes calls, so that one which was left can be found.
    pub notes_calls: u32,
    /// The BTF id of a structure that begins with a 64-bit integer, or zero where the probes cannot cast
    /// an address to it (before Linux 6.2).
    pub word_type: u32,
    /// How far a CPU's preempt count lies after its run queue, which may be negative. Zero where probes on
    /// each soft interrupt take its place.
    pub preempt_count_distance: u32,
    /// Bits of [`avoid`].
    pub avoided: u32,
    /// The flags of a task that mark a kernel thread, or a worker that the kernel runs in a process.
    pub worker_flags: u32,
    /// Like `target`, for the tasks whose sockets are followed, or [`ABSENT`] to follow none.
    pub sockets_target: u32,
    /// Nonzero to copy the first bytes of what is sent to a server.
    pub copies_payloads: u32,
    /// The size of the request probes' ring.
    pub requests_bytes: u32,
    /// Nonzero to report the stacks of the blocks that go on.
    pub reads_blocked_stacks: u32,
    /// `O_DIRECT`, which differs between processors.
    pub direct_io_flag: u32,
    /// The size of the ring of [`crate::runtime`], or zero if no runtime is read.
    pub runtimes_bytes: u32,
    pub offsets: Offsets,
    pub blocks: BlockOffsets,
    pub sockets: SocketOffsets,
    /// By number: see [`crate::block::syscall`].
    pub syscalls: [u16; crate::block::syscall::ENTRIES],
}

/// Byte offsets of kernel fields, named structure first.
#[derive(Clone, Copy, Debug, FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Offsets {
    pub task_tid: u32,
    pub task_pid: u32,
    pub task_comm: u32,
    pub task_prio: u32,
    pub task_state: u32,
    pub task_exit_state: u32,
    pub task_cpu: u32,
    /// In bits, not bytes.
    pub task_in_execve_bit: u32,
    pub task_leader: u32,
    pub task_thread_pid: u32,
    pub task_css_set: u32,
    pub task_run_delay: u32,
    pub task_last_queued: u32,
    pub task_cfs_rq: u32,
    pub cfs_rq_rq: u32,
    pub rq_clock: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub binprm_filename: u32,
    pub css_set_unified: u32,
    pub css_cgroup: u32,
    pub css_parent: u32,
    pub cgroup_node: u32,
    pub cgroup_root: u32,
    pub node_id: u32,
    pub task_policy: u32,
    pub task_affinity: u32,
    /// In bits, not bytes.
    pub task_in_iowait_bit: u32,
    pub task_throttled: u32,
    pub cfs_rq_throttle_count: u32,
    /// Before Linux 6.5, when the queue of the group that has the quota was last throttled.
    pub cfs_rq_throttled_at: u32,
    pub group_queues: u32,
    /// From Linux 6.5, for how long a queue has been throttled in all.
    pub cfs_rq_throttled_total: u32,
    pub cfs_rq_group: u32,
    pub group_parent: u32,
    pub group_quota: u32,
    pub group_period: u32,
    pub group_next_refill: u32,
    pub group_times_throttled: u32,
    pub task_on_cpu: u32,
    pub task_on_rq: u32,
    pub rq_switches: u32,
    pub rq_current: u32,
    pub task_dl: u32,
    pub task_dl_server: u32,
    /// In bits, not bytes.
    pub dl_throttled_bit: u32,
    pub dl_runtime: u32,
    pub dl_period: u32,
    pub dl_replenished_at: u32,
    pub task_rt: u32,
    pub rt_parent: u32,
    pub rt_queue: u32,
    pub rq_rt: u32,
    pub rt_rq_throttled: u32,
    pub rt_rq_group: u32,
    pub group_rt_runtime: u32,
    pub group_rt_period: u32,
    pub task_thread_pointer: u32,
    pub task_signal: u32,
    pub signal_live_threads: u32,
}

/// The same for the fields that say what a task is blocked on.
#[derive(Clone, Copy, Debug, FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct BlockOffsets {
    pub task_flags: u32,
    pub task_stack: u32,
    /// In bits, not bytes.
    pub task_frozen_bit: u32,
    /// In bits, not bytes.
    pub task_in_memstall_bit: u32,
    /// In bits, not bytes.
    pub task_is_32_bit: u32,
    /// The number of the system call. Its arguments follow.
    pub registers_syscall: u32,
    pub registers_first: u32,
    pub registers_second: u32,
    pub registers_third: u32,
    pub registers_fourth: u32,
    pub registers_fifth: u32,
    pub registers_stack_pointer: u32,
    pub task_files: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_private: u32,
    pub file_flags: u32,
    pub pipe_head: u32,
    pub pipe_tail: u32,
    pub pipe_slots: u32,
    /// The `nameidata` of the path that the task is looking up.
    pub task_lookup: u32,
    pub lookup_dentry: u32,
    pub lookup_filename: u32,
    pub filename_text: u32,
    pub dentry_inode: u32,
    pub file_mount: u32,
    pub file_dentry: u32,
    pub inode_mode: u32,
    pub inode_number: u32,
    pub inode_super: u32,
    pub super_device: u32,
    pub super_magic: u32,
    pub device_disk: u32,
    pub disk_name: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub mount_root: u32,
    /// Where `struct mount` has its `vfsmount`.
    pub mount_embedded: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub socket_kind: u32,
    pub socket_sock: u32,
    pub sock_socket: u32,
    pub socket_file: u32,
    pub sock_family: u32,
    pub sock_local_port: u32,
    pub sock_peer_port: u32,
    pub sock_local_v4: u32,
    pub sock_peer_v4: u32,
    pub sock_local_v6: u32,
    pub sock_peer_v6: u32,
    pub unix_address: u32,
    pub unix_peer: u32,
    pub unix_address_bytes: u32,
    pub unix_address_path: u32,
    pub task_faults: u32,
    pub task_major_faults: u32,
    pub page_mapping: u32,
    pub mapping_areas: u32,
    pub area_node: u32,
    pub area_file: u32,
    pub task_mm: u32,
    pub mm_lock: u32,
    pub mutex_owner: u32,
    pub rwsem_owner: u32,
    pub task_reclaim_state: u32,
    pub scan_reclaim_state: u32,
    pub scan_cgroup: u32,
    /// The total of the time that the hypervisor has taken from the CPU.
    pub rq_stolen: u32,
    pub bio_device: u32,
    /// Before Linux 5.12, in place of `bio_device`.
    pub bio_disk: u32,
    pub bio_bytes: u32,
    pub bio_operation: u32,
}

/// The same for the fields that `--sockets` reads, and the numbers of the system calls whose buffers it can find.
#[derive(Clone, Copy, Debug, FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct SocketOffsets {
    pub sock_type: u32,
    pub sock_protocol: u32,
    pub sock_state: u32,
    pub sock_cookie: u32,
    pub sock_namespace: u32,
    pub sock_backlog_limit: u32,
    pub sock_queued_buffers: u32,
    pub tcp_received: u32,
    pub tcp_read: u32,
    pub tcp_written: u32,
    pub unix_address_references: u32,
    pub syscall_read: u32,
    pub syscall_recvfrom: u32,
    pub syscall_readv: u32,
    pub syscall_recvmsg: u32,
    pub syscall_write: u32,
    pub syscall_sendto: u32,
    pub syscall_writev: u32,
    pub syscall_sendmsg: u32,
    pub syscall_splice: u32,
    pub padding: u32,
}
