//! Other programs reading our file.

use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use crate::support::perf::VERSIONS;
use crate::support::schedstat::{Schedstat, hidden_ns};
use crate::support::{assert_contains, assert_near, run};

/// The run time and the total delay in a thread's row of `perf sched latency`, in milliseconds.
fn latency_row(table: &str, tid: u64) -> (f64, f64) {
    let row = table
        .lines()
        .find(|line| line.split('|').next().unwrap().trim().ends_with(&format!(":{tid}")));
    let cells: Vec<_> =
        row.unwrap_or_else(|| panic!("no row for {tid} in\n{table}")).split('|').collect();
    let milliseconds = |cell: &str| {
        let [.., number, unit] = cell.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{cell}")
        };
        let scale = ["ns", "us", "ms", "s"].iter().position(|known| *known == unit).unwrap();
        number.trim_start_matches("avg:").parse::<f64>().unwrap() * 1000_f64.powi(scale as i32 - 2)
    };
    (milliseconds(cells[1]), cells[2].trim().parse::<f64>().unwrap() * milliseconds(cells[3]))
}

#[test]
fn every_perf_runs_every_command_and_finds_the_truth() {
    // The two hogs share a CPU, so each is preempted.
    let run = run("
        start -g; note_steal
        background work_a cpu:0 fork name:hog_a touch:up await:both spin:400 schedstat:a
        await up; work_b cpu:0 fork name:hog_b touch:both spin:400
        wait $!; note_steal
        stop INT
        ls -l perf.data >mode");
    run.assert_spins_resolved(2);
    assert!(run.text("mode").starts_with("-rw-------"));
    let Schedstat { tid, run_ns, wait_ns, time_ns, .. } = run.schedstat("a");
    let (run_ms, wait_ms) = (run_ns as f64 / 1e6, wait_ns as f64 / 1e6);
    assert!(wait_ms > 100.0);
    let (samples, stolen_ms) = (run.samples("latest"), run.stolen_ns() / 1e6);
    let hidden_ms = hidden_ns(&samples, tid) / 1e6;
    // perf goes on counting while the thread exits.
    let last = samples.iter().rfind(|sample| sample.is("sched:sched_switch", "prev_pid", tid));
    let exit_ms = (last.unwrap().time_ns - time_ns) as f64 / 1e6;

    for version in VERSIONS {
        let perf = |arguments| run.perf(version, arguments);
        let report = perf("report --stdio --no-children -g none --sort comm,sym");
        assert!(
            report.lines().any(|line| line.contains("hog_a") && line.contains("[.] spin_a")),
            "{report}"
        );

        let table = perf("sched latency -p");
        // Some kernels leave a few switches unreported, to perf as to us, and perf calls those bugs.
        assert!(
            table
                .lines()
                .all(|line| !line.contains("INFO") || line.contains("context switch bugs")),
            "{table}"
        );
        let (found_run_ms, found_wait_ms) = latency_row(&table, tid);
        // A switch's time includes what the hypervisor stole, which the kernel's count leaves out.
        assert_near("run time", found_run_ms, run_ms, 0.1, stolen_ms + hidden_ms);
        assert_near("delay", found_wait_ms, wait_ms, 0.03, exit_ms + hidden_ms);

        let history = perf("sched timehist --state");
        let rows = history.lines().filter(|line| line.contains(&format!("hog_a[{tid}]")));
        let rows: Vec<Vec<_>> = rows.map(|row| row.split_whitespace().collect()).collect();
        let sum = |column: usize| rows.iter().map(|row| row[column].parse::<f64>().unwrap()).sum();
        assert_near("timehist's run time", sum(5), found_run_ms, 0.01, 5.0 + hidden_ms);
        assert!(rows.iter().filter(|row| row[6] == "R").count() > 10, "{rows:?}");

        assert_contains(&perf("sched map"), &format!("hog_a:{tid}"));
        let build_ids = perf("buildid-list");
        ["/work_a", "/work_b", "[kernel.kallsyms]"]
            .iter()
            .for_each(|file| assert_contains(&build_ids, file));
        perf("inject -b -i perf.data -o injected.data");
        run.spins()[0].assert_resolved(&run.samples_in(version, "injected.data"), "inject");
    }

    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(std::fs::File::open(run.path("perf.data")).unwrap()).unwrap();
    let (mut parsed, mut newest_ns) = (0, 0);
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        if let PerfFileRecord::EventRecord { record, .. } = record {
            assert!(record.timestamp().unwrap() >= newest_ns, "a round marker broke its promise");
            newest_ns = record.timestamp().unwrap();
            parsed += usize::from(matches!(record.parse().unwrap(), EventRecord::Sample(_)));
        }
    }
    assert_eq!(parsed, samples.len());
    assert!(perf_file.build_ids().unwrap().values().any(|entry| entry.path.ends_with(b"/work_a")));
    assert!(
        perf_file.hostname().unwrap().is_some() && perf_file.sample_time_range().unwrap().is_some()
    );
}

#[test]
fn jit_code_has_symbols_by_map_and_by_dump() {
    let run = run("
        record -- sh -c 'work_a jit:map spin:80; work_a jit:dump spin:80'
        mv /tmp/perf-$(head -n 1 truth | cut -d ' ' -f 1).map perf.map");
    let [mapped, dumped] = &run.spins()[..] else { panic!() };
    let _map = run.restore_perf_map(mapped.tid);
    for version in VERSIONS {
        mapped.assert_resolved(&run.samples(version), version);
        run.perf(version, "inject -j -i perf.data -o jitted.data");
        dumped.assert_resolved(&run.samples_in(version, "jitted.data"), version);
    }
}
