//! Each format is judged by the program that consumes it.

mod hotspot;
mod html;
mod parquet;
mod perfetto;
mod profiles;
mod samply;

use crate::support::{Run, run};

/// Each as the workload is given it, and as text should show it.
const HOSTILE_NAMES: [(&str, &str); 7] = [
    ("</script><!--", "</script><!--"),
    (r#"q"&<b>\047"#, r#"q"&<b>'"#),
    ("semi;colon 12", "semi;colon 12"),
    (r"new\nline", r"new\x0aline"),
    (r"\033[2Jescape", r"\x1b[2Jescape"),
    ("=1+1", "=1+1"),
    (r"bad\377\376", r"bad\xff\xfe"),
];

/// A victim behind a hog that spins in `spin_b`, a sleeper, a deep stack, and a thread with each
/// hostile name.
fn busy_recording() -> Run {
    let names = HOSTILE_NAMES
        .map(|(name, _)| format!("work_a cpu:0 \"name:$(printf '{name}')\" spin:30 sleep:5"));
    run(&format!(
        "
        start -g --irq --off-cpu
        background work_a name:victim cpu:0 fifo:5 touch:ready await:over tick:20 clock sleep:150 clock touch:done >slept
        await ready
        work_a name:launcher cpu:0 spin:40 exec:$BIN/work_b fifo:10 arrive name:hog spin:400 touch:over
        await done
        work_a name:deep deep:80 spin:50
        {}
        stop",
        names.join("\n")
    ))
}

/// A process that predates the recording, a child that never calls exec, and a second thread.
fn family_recording() -> Run {
    run("
        background work_a name:elder touch:ready await:go spin:150 touch:done
        await ready
        start -g; settle
        touch go; await done
        work_b name:parent fork name:child spin:150
        work_b name:main thread name:second spin:150
        stop")
}
