//! The page of a large machine. The recording is made up, in the form that `perf record -a --switch-events -o -` writes.

use crate::support::{Run, assert_contains};

const CPUS: u32 = 64;
const THREADS: u32 = 5000;
const FIRST_TID: u32 = 1000;
const TURNS: usize = 320;
const TURN_NS: u64 = 100_000;
/// Each CPU has this many threads, and the busy one also has the rest.
const THREADS_OF_A_CPU: u32 = 77;
const BUSY_CPU: u32 = 41;

struct Stream(Vec<u8>);

impl Stream {
    fn new() -> Self {
        const HEADER_ATTR: u32 = 64;
        const ATTR_BYTES: usize = 128;
        const DUMMY_EVENT: [u64; 2] = [1 | ((ATTR_BYTES as u64) << 32), 9];
        const TID_TIME_AND_CPU: u64 = 1 << 1 | 1 << 2 | 1 << 7;
        const SAMPLE_ID_ALL_AND_SWITCHES: u64 = 1 << 18 | 1 << 26;
        let fields =
            [&DUMMY_EVENT[..], &[1, TID_TIME_AND_CPU, 0, SAMPLE_ID_ALL_AND_SWITCHES]].concat();
        let mut attr = Vec::from_iter(fields.into_iter().flat_map(u64::to_le_bytes));
        attr.resize(ATTR_BYTES + 8, 0);
        let mut stream = Self([&b"PERFILE2"[..], &16_u64.to_le_bytes()].concat());
        stream.record(HEADER_ATTR, 0, &attr);
        stream
    }

    fn record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        let size = body.len() as u16 + 8;
        self.0.extend(
            [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat(),
        );
    }

    fn event(&mut self, kind: u32, misc: u16, body: &[u8], (tid, time_ns, cpu): (u32, u64, u32)) {
        let origin = [ids(tid), time_ns.to_le_bytes(), u64::from(cpu).to_le_bytes()].concat();
        self.record(kind, misc, &[body, &origin].concat());
    }
}

/// Returns the pid and the tid of a main thread.
fn ids(tid: u32) -> [u8; 8] {
    (u64::from(tid) << 32 | u64::from(tid)).to_le_bytes()
}

/// The threads of each CPU preempt each other in turn, and one CPU loses records.
fn crowded_machine() -> Vec<u8> {
    const LOST: u32 = 2;
    const COMM: u32 = 3;
    const SWITCH_CPU_WIDE: u32 = 15;
    const OUT_BY_PREEMPTION: u16 = 1 << 13 | 1 << 14;
    const START_NS: u64 = 1_000_000_000;
    let (mut stream, mut switches) = (Stream::new(), Vec::new());
    for tid in FIRST_TID..FIRST_TID + THREADS {
        let name = format!("worker-{tid:08}\0");
        stream.event(COMM, 0, &[&ids(tid), name.as_bytes()].concat(), (tid, START_NS, 0));
    }
    for cpu in 0..CPUS {
        let cpu_of = |index| if index < CPUS * THREADS_OF_A_CPU { index % CPUS } else { BUSY_CPU };
        let own = (0..THREADS).filter(|&index| cpu_of(index) == cpu).map(|index| FIRST_TID + index);
        for (turn, pair) in (1..).zip(Vec::from_iter(own.cycle().take(TURNS)).windows(2)) {
            switches.push((START_NS + turn * TURN_NS, cpu, pair[0], pair[1]));
        }
    }
    switches.sort_unstable();
    for (time_ns, cpu, before, after) in switches {
        if (cpu, time_ns) == (7, START_NS + 100 * TURN_NS) {
            stream.event(LOST, 0, &[0, 321].map(u64::to_le_bytes).concat(), (before, time_ns, cpu));
        }
        stream.event(SWITCH_CPU_WIDE, OUT_BY_PREEMPTION, &ids(after), (before, time_ns, cpu));
        stream.event(SWITCH_CPU_WIDE, 0, &ids(before), (after, time_ns, cpu));
    }
    stream.0
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn five_thousand_threads_on_64_cpus_with_lost_records_make_a_usable_page() {
    let run = Run::new();
    std::fs::write(run.path("perf.data"), crowded_machine()).unwrap();
    let mut page = run.page("");
    assert!(run.path("report.html").metadata().unwrap().len() < 3_000_000);
    assert_contains(&page.text("#incomplete"), "lost 321 records");
    assert_contains(&page.text("#heat-scale"), "events were lost");
    assert_eq!(page.evaluate("data.heat[0].columns"), 120);
    assert_contains(&page.text("#subject"), "64 CPUs");
    assert_contains(&page.text("#delay .rows"), &format!("1 of 64 CPUsCPU {BUSY_CPU}"));

    assert_eq!(page.text("#thread-count"), "12 of 5,000 threads");
    page.click("#more-threads", 5, 5);
    assert_eq!(page.text("#thread-count"), "212 of 5,000 threads");
    page.type_into("#thread-search", "worker-00005999/");
    assert_contains(&page.text("#thread-rows td"), "/5999");
    page.assert_sound();
    page.resize(420);
    page.assert_sound();
}
