//! Builds the perf.data header features that describe this machine and this run.

use std::os::unix::ffi::OsStringExt;

use rustix::time::{ClockId, clock_getres};

use super::{labelled, read_text, sys};
use crate::events::cpus::CpuSet;
use crate::events::perf_data::attr::CLOCK_MONOTONIC;
use crate::events::perf_data::features::{Body, Features, id};

pub fn features(possible: &CpuSet, online: &CpuSet) -> Features {
    let body = Body::default;
    let uname = rustix::system::uname();
    let arguments: Vec<_> = std::env::args_os().map(OsStringExt::into_vec).collect();
    let memory = rustix::system::sysinfo();
    let mut sections = vec![
        (id::HOSTNAME, body().string(hostname())),
        (id::OS_RELEASE, body().string(uname.release().to_bytes())),
        (id::VERSION, body().string(concat!("perfweave ", env!("CARGO_PKG_VERSION")))),
        (id::ARCH, body().string(uname.machine().to_bytes())),
        (id::CPU_COUNTS, body().put(&[possible.span(), online.0.len() as u32])),
        (id::TOTAL_MEMORY, body().put(&(memory.totalram * u64::from(memory.mem_unit) / 1024))),
        (id::COMMAND_LINE, body().strings(&arguments)),
        (id::CPU_TOPOLOGY, topology(possible)),
        (id::CLOCK_RESOLUTION, body().put(&sys::nanoseconds(clock_getres(ClockId::Monotonic)))),
    ];
    let cpuinfo = first_processor();
    sections.extend(
        labelled(&cpuinfo, "model name").map(|name| (id::CPU_DESCRIPTION, body().string(name))),
    );
    let x86_id =
        ["vendor_id", "cpu family", "model", "stepping"].map(|label| labelled(&cpuinfo, label));
    let x86_id: Option<Vec<_>> = x86_id.into_iter().collect();
    sections.extend(x86_id.map(|parts| (id::CPU_ID, body().string(parts.join(",")))));
    sections.into_iter().map(|(id, body)| (id, body.0)).collect()
}

/// Returns the hostname to record. A container has a hostname of its own, so `PERFWEAVE_HOSTNAME` can supply the node's
/// name instead.
pub fn hostname() -> Vec<u8> {
    let given = std::env::var_os("PERFWEAVE_HOSTNAME").filter(|name| !name.is_empty());
    given
        .map_or_else(|| rustix::system::uname().nodename().to_bytes().into(), OsStringExt::into_vec)
}

/// Returns the CLOCK_DATA feature, which ties the recording's clock to the wall clock at this moment. The two clocks
/// drift apart over time.
pub fn clock_data() -> (u8, Vec<u8>) {
    let body = Body::default().put(&[1, CLOCK_MONOTONIC]);
    (id::CLOCK_DATA, body.put(&[sys::wall_ns(), sys::monotonic_ns()]).0)
}

/// Returns the start of /proc/cpuinfo. Reading the whole file is slow on a large machine.
fn first_processor() -> String {
    use std::io::Read;
    let mut text = String::new();
    let _ = std::fs::File::open("/proc/cpuinfo")
        .and_then(|file| file.take(1024).read_to_string(&mut text));
    text
}

fn topology(possible: &CpuSet) -> Body {
    let read =
        |cpu, name: &str| read_text(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}"));
    let groups = |name| {
        let mut lists: Vec<_> = (0..possible.span()).filter_map(|cpu| read(cpu, name)).collect();
        lists.sort();
        lists.dedup();
        lists
    };
    let number = |cpu, name| read(cpu, name).and_then(|text| text.parse().ok()).unwrap_or(-1_i32);
    let lists = Body::default()
        .strings(&groups("core_siblings_list"))
        .strings(&groups("thread_siblings_list"));
    (0..possible.span()).fold(lists, |body, cpu| {
        body.put(&[number(cpu, "core_id"), number(cpu, "physical_package_id")])
    })
}
