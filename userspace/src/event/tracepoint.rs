//! The tracepoints that perfweave writes itself. One declaration gives both the payload and the
//! format text that describes it, and the layouts are the same whatever the kernel's are.
//!
//! Fields that the kernel has keep its names and come first. perfweave's own follow.

use std::fmt::Write;

use zerocopy::{Immutable, IntoBytes};

use crate::format::side_band::Comm;
use crate::format::tracing::FormatText;

/// Well above the ids that the kernel gives its tracepoints, which share the file with ours.
const FIRST_ID: u16 = 60_000;

/// Begins every payload.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Common {
    pub id: u16,
    pub flags: u8,
    pub preempt_count: u8,
    pub tid: u32,
}

/// Points at a string that follows the fixed fields.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct Text {
    offset: u16,
    length: u16,
}

impl Text {
    pub const BYTES_LIMIT: usize = 4096;

    /// For the text that follows a `P`.
    pub fn after<P>(text: &[u8]) -> Self {
        Self {
            offset: (size_of::<Common>() + size_of::<P>()) as u16,
            length: text.len().min(Self::BYTES_LIMIT) as u16 + 1,
        }
    }
}

trait CType {
    /// The declaration, with `{}` for the name.
    const DECLARATION: &str;
    const IS_SIGNED: bool;
}

macro_rules! c_types {
    ($($rust:ty => $declaration:literal, $is_signed:literal;)*) => {$(
        impl CType for $rust {
            const DECLARATION: &str = $declaration;
            const IS_SIGNED: bool = $is_signed;
        }
    )*};
}

c_types! {
    u8 => "unsigned char {}", false;
    u16 => "unsigned short {}", false;
    i16 => "short {}", true;
    i32 => "int {}", true;
    u32 => "unsigned int {}", false;
    i64 => "long {}", true;
    u64 => "u64 {}", false;
    Comm => "char {}[16]", false;
    Text => "__data_loc char[] {}", false;
}

fn describe_field<T: CType>(text: &mut String, name: &str, offset: usize) {
    let (declaration, size) = (T::DECLARATION.replace("{}", name), size_of::<T>());
    let signed = u8::from(T::IS_SIGNED);
    let _ =
        writeln!(text, "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};");
}

fn begin_format(name: &str, id: u64) -> String {
    let mut text = format!("name: {name}\nID: {id}\nformat:\n");
    describe_field::<u16>(&mut text, "common_type", 0);
    describe_field::<u8>(&mut text, "common_flags", 2);
    describe_field::<u8>(&mut text, "common_preempt_count", 3);
    describe_field::<i32>(&mut text, "common_pid", 4);
    text + "\n"
}

/// Stands in for a format that cannot be had. perf opens no file that lacks one.
pub fn unknown_format(id: u64) -> FormatText {
    let mut text = begin_format(&format!("tracepoint_{id}"), id);
    // perf wants a field of the event's own, and every payload is padded this far.
    describe_field::<u32>(&mut text, "first_word", size_of::<Common>());
    text += "\nprint fmt: \"(format unknown)\"\n";
    FormatText { system: "unknown".to_owned(), text, is_big_endian: false }
}

pub trait Payload: IntoBytes + Immutable {
    const TRACEPOINT: Tracepoint;
    const HAS_TEXT: bool;
}

macro_rules! tracepoints {
    ($(
        $(#[$doc:meta])*
        $payload:ident = $system:literal : $name:literal, in $function:literal
        { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }
        $($print:literal)+;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Tracepoint { $($payload,)* }

        impl Tracepoint {
            pub const ALL: &[Self] = &[$(Self::$payload,)*];

            /// The kernel function that its samples give as their address.
            pub fn function(self) -> &'static str {
                match self { $(Self::$payload => $function,)* }
            }

            pub fn format(self) -> FormatText {
                match self {$(
                    Self::$payload => {
                        let mut text = begin_format($name, self.id().into());
                        $(
                            let offset = size_of::<Common>() + std::mem::offset_of!($payload, $field);
                            describe_field::<$type>(&mut text, stringify!($field), offset);
                        )*
                        text += concat!("\nprint fmt: ", $($print,)+ "\n");
                        FormatText { system: $system.to_owned(), text, is_big_endian: false }
                    }
                )*}
            }
        }

        $(
            $(#[$doc])*
            #[derive(IntoBytes, Immutable)]
            #[repr(C, packed)]
            pub struct $payload { $($(#[$field_doc])* pub $field: $type,)* }

            impl Payload for $payload {
                const TRACEPOINT: Tracepoint = Tracepoint::$payload;
                const HAS_TEXT: bool = $(matches!(stringify!($type).as_bytes(), b"Text"))||*;
            }
        )*
    };
}

impl Tracepoint {
    pub fn id(self) -> u16 {
        FIRST_ID + self as u16
    }
}

/// Bits of [`Switch::flags`].
pub mod switch_flag {
    /// The kernel says this with a state that perf 6.1 mishandles, so here the state is 0.
    pub const PREEMPTED: u32 = 1;
    pub const PREV_IS_BYSTANDER: u32 = 2;
    pub const NEXT_IS_BYSTANDER: u32 = 4;
    pub const THROTTLED: u32 = 8;
    pub const IN_IO: u32 = 16;
}

tracepoints! {
    Switch = "sched": "sched_switch", in "__schedule" {
        prev_comm: Comm,
        prev_pid: i32,
        prev_prio: i32,
        prev_state: i64,
        next_comm: Comm,
        next_pid: i32,
        next_prio: i32,
        /// The kernel's own count of the incoming task's wait, or -1.
        next_wait_ns: i64,
        flags: u32,
    }
    r#""prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==> next_comm=%s next_pid=%d next_prio=%d", "#
    r#"REC->prev_comm, REC->prev_pid, REC->prev_prio, (REC->prev_state & 255) ? "#
    r#"__print_flags(REC->prev_state & 255, "|", { 1, "S" }, { 2, "D" }, { 4, "T" }, { 8, "t" }, "#
    r#"{ 16, "X" }, { 32, "Z" }, { 64, "P" }, { 128, "I" }) : "R", REC->flags & 1 ? "+" : "", "#
    r#"REC->next_comm, REC->next_pid, REC->next_prio"#;

    Waking = "sched": "sched_waking", in "try_to_wake_up" {
        comm: Comm, pid: i32, prio: i16,
        /// 0 for a task, 1 for a timer, 2 for a hard and 3 for a soft interrupt.
        context: u16,
        target_cpu: i32,
    }
    r#""comm=%s pid=%d prio=%d target_cpu=%03d", REC->comm, REC->pid, REC->prio, REC->target_cpu"#;

    /// Derived: a copy of each `sched_waking`, which perf 6.1's `sched latency` ignores.
    Wakeup = "sched": "sched_wakeup", in "try_to_wake_up" {
        comm: Comm, pid: i32, prio: i32, target_cpu: i32,
    }
    r#""comm=%s pid=%d prio=%d target_cpu=%03d", REC->comm, REC->pid, REC->prio, REC->target_cpu"#;

    WakeupNew = "sched": "sched_wakeup_new", in "wake_up_new_task" {
        comm: Comm, pid: i32, prio: i32, target_cpu: i32,
    }
    r#""comm=%s pid=%d prio=%d target_cpu=%03d", REC->comm, REC->pid, REC->prio, REC->target_cpu"#;

    Migrate = "sched": "sched_migrate_task", in "set_task_cpu" {
        comm: Comm, pid: i32, prio: i32, orig_cpu: i32, dest_cpu: i32,
    }
    r#""comm=%s pid=%d prio=%d orig_cpu=%d dest_cpu=%d", "#
    r#"REC->comm, REC->pid, REC->prio, REC->orig_cpu, REC->dest_cpu"#;

    /// Derived from the switches.
    Runtime = "sched": "sched_stat_runtime", in "__schedule" {
        comm: Comm, pid: i32, runtime: u64,
    }
    r#""comm=%s pid=%d runtime=%Lu [ns]", REC->comm, REC->pid, (unsigned long long)REC->runtime"#;

    Fork = "sched": "sched_process_fork", in "kernel_clone" {
        parent_comm: Comm, parent_pid: i32, child_comm: Comm, child_pid: i32,
    }
    r#""comm=%s pid=%d child_comm=%s child_pid=%d", "#
    r#"REC->parent_comm, REC->parent_pid, REC->child_comm, REC->child_pid"#;

    Exec = "sched": "sched_process_exec", in "begin_new_exec" {
        filename: Text, pid: i32, old_pid: i32,
    }
    r#""filename=%s pid=%d old_pid=%d", __get_str(filename), REC->pid, REC->old_pid"#;

    Exit = "sched": "sched_process_exit", in "do_exit" {
        comm: Comm, pid: i32, prio: i32,
    }
    r#""comm=%s pid=%d prio=%d", REC->comm, REC->pid, REC->prio"#;

    Gap = "perfweave": "gap", in "__schedule" {
        lane: u32, lost: u64, duration_ns: u64,
    }
    r#""lane=%s lost=%Lu duration_ns=%Lu", __print_symbolic(REC->lane, { 0, "scheduler" }, "#
    r#"{ 1, "lifecycle" }, { 2, "side-band" }, { 3, "samples" }, { 4, "off-cpu" }, { 5, "shed" }), REC->lost, REC->duration_ns"#;

    Repair = "perfweave": "repair", in "__schedule" {
        pid: i32, subject: u32, provenance: u32,
    }
    r#""pid=%d subject=%s provenance=%s", REC->pid, "#
    r#"__print_symbolic(REC->subject, { 0, "name" }, { 1, "mappings" }), "#
    r#"__print_symbolic(REC->provenance, { 0, "observed" }, { 1, "inferred" }, { 2, "unknown" })"#;

    /// An empty affinity is every CPU.
    Task = "perfweave": "task", in "__schedule" {
        affinity: Text, pid: i32, policy: u32, cgroup: u64,
    }
    r#""pid=%d policy=%u cgroup=%Lu affinity=%s", "#
    r#"REC->pid, REC->policy, REC->cgroup, __get_str(affinity)"#;

    /// A period of zero is no quota.
    Cgroup = "perfweave": "cgroup", in "__schedule" {
        path: Text, cgroup: u64, quota_ns: u64, period_ns: u64,
    }
    r#""cgroup=%Lu quota_ns=%Lu period_ns=%Lu path=%s", "#
    r#"REC->cgroup, REC->quota_ns, REC->period_ns, __get_str(path)"#;

    Throttle = "perfweave": "throttle", in "__schedule" {
        pid: i32, cgroup: u64, quota_ns: u64, period_ns: u64, start_ns: u64, end_ns: u64,
    }
    r#""pid=%d cgroup=%Lu quota_ns=%Lu period_ns=%Lu start_ns=%Lu end_ns=%Lu", "#
    r#"REC->pid, REC->cgroup, REC->quota_ns, REC->period_ns, REC->start_ns, REC->end_ns"#;

    Interrupt = "perfweave": "interrupt", in "irq_exit_rcu" {
        name: Comm, is_soft: u32, duration_ns: u64,
    }
    r#""name=%s is_soft=%u duration_ns=%Lu", REC->name, REC->is_soft, REC->duration_ns"#;

    /// Has the waker's call chain, and the length of the block as its period.
    Waker = "perfweave": "waker", in "try_to_wake_up" {
        pid: i32,
    }
    r#""pid=%d", REC->pid"#;

    /// At the start of a rotated file or an incident: who has the CPU, or waits for it.
    Presence = "perfweave": "presence", in "__schedule" {
        pid: i32, prio: i32, is_waiting: u32,
    }
    r#""pid=%d prio=%d is_waiting=%u", REC->pid, REC->prio, REC->is_waiting"#;

    /// The last sample of a finished file.
    End = "perfweave": "end", in "__schedule" {
        end_ns: u64,
    }
    r#""end_ns=%Lu", REC->end_ns"#;
}
