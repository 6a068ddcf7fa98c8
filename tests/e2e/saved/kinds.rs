//! The kinds of recording that the corpus lacks.

use std::fs;

use crate::support::{Place, Run, assert_contains, run};

#[test]
fn perfs_directories_pipes_compression_and_deferred_chains_become_files_for_perf_6_1() {
    let run = Run::with_perf("latest", Place::Anywhere).then(Place::Anywhere, "
        record() { peer record -q --no-bpf-event --sample-cpu -e cpu-clock \"$@\"; }
        load='work_a cpu:0 spin:60 cpu:1 kernel:60 sleep:50'
        record -a --threads=cpu -o folder.data -- $load
        record -a --threads=cpu -z -o folder-z.data -- $load
        record -z -m 16 --call-graph dwarf,4096 -o straddling.data -- $load
        record -g -o - -- $load >pipe.data
        record -d -W -I --phys-data --data-page-size --code-page-size --all-cgroups -s -o fields.data -- $load
        record --call-graph fp,defer -o deferred.data -- $load
        rm -rf peer");
    for file in [
        "folder.data",
        "folder-z.data",
        "straddling.data",
        "pipe.data",
        "fields.data",
        "deferred.data",
    ] {
        let expected = run.count_by("latest", file).unwrap();
        assert!(expected > 20, "{file}");
        assert_eq!(run.repair(file, "").0, expected, "{file}");
        // perf looks a deferred frame up as of its arrival, which during an exec is another program.
        let options = if file == "deferred.data" { "-F comm,tid,time " } else { "" };
        run.assert_same_script(file, "fixed.data", options);
    }
    let samples = run.samples_in("6.1", "fixed.data");
    let reads: Vec<_> =
        samples.iter().filter(|sample| sample.frames.len() > 2 && !sample.is_user()).collect();
    assert!(
        reads.len() > 10
            && reads
                .iter()
                .filter(|sample| sample.frames.last().unwrap().address >> 63 == 0)
                .count()
                * 2
                > reads.len(),
        "{reads:?}"
    );
}

#[test]
fn our_compressed_and_piped_recordings_are_read_by_perf() {
    let run = run("
        record -z -o packed.data -- work_a pingpong:8000 spin:80
        record -o - -- sh -c 'echo chatter; work_b sleep:1 spin:80' | tee piped.data | perfweave check --json -i - >report || [ $? = 1 ]");
    let [packed, piped] = &run.spins()[..] else { panic!() };
    run.repair("packed.data", "");
    let size = |file| fs::metadata(run.path(file)).unwrap().len();
    assert!(size("packed.data") * 5 < size("fixed.data"));
    run.perfweave("repair -z -i fixed.data -o repacked.data");
    for version in crate::support::perf::VERSIONS {
        packed.assert_resolved(&run.samples_in(version, "packed.data"), version);
        packed.assert_resolved(&run.samples_in(version, "repacked.data"), version);
        piped.assert_resolved(&run.samples_in(version, "piped.data"), version);
        let perf = xtask::tools::perf(version).unwrap();
        let mut pipeline = std::process::Command::new("sh");
        let printed = pipeline
            .args(["-c", r#"cat piped.data | "$0" script -i -"#])
            .arg(perf)
            .current_dir(run.folder())
            .output()
            .unwrap();
        assert_contains(&String::from_utf8_lossy(&printed.stdout), "prev_comm=work_b");
    }
    let report: serde_json::Value = serde_json::from_str(&run.text("report")).unwrap();
    assert_eq!(report["samples"], run.samples_in("latest", "piped.data").len());
}

/// No machine at hand is big-endian, so the file is made here, and perf vouches for it.
#[test]
fn a_big_endian_file_reads_the_same_after_repair() {
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let pair = |first: u64, second: u64| first << 32 | second;
    let header = |kind: u64, size: u64| pair(kind, 2 << 16 | size);
    let (task, text) = (pair(10, 11), |text: &[u8; 8]| u64::from_be_bytes(*text));
    let data = words(
        &[
            &[header(3, 48), task, text(b"big\0\0\0\0\0"), task, 1000, pair(1, 0)][..],
            &[header(1, 72), task, 0x4000, 0x1000, 0, text(b"/endian\0"), task, 2000, pair(1, 0)],
            &[
                header(9, 80),
                0x4010,
                task,
                5000,
                pair(1, 0),
                77,
                3,
                -512_i64 as u64,
                0x4010,
                0x4020,
            ],
            &[header(9, 56), 0x4030, task, 4000, pair(0, 0), 78, 0],
        ]
        .concat(),
    );
    let (ip_tid_time_chain_cpu_period, sample_id_all) = (0x1a7, 1 << (63 - 18));
    let attr =
        words(&[pair(1, 64), 0, 1, ip_tid_time_chain_cpu_period, 0, sample_id_all, 0, 0, 0, 0]);
    let (data_end, hostname) = (184 + data.len() as u64, 1 << 3);
    let start = words(&[
        text(b"2ELIFREP"),
        104,
        80,
        104,
        80,
        184,
        data.len() as u64,
        0,
        0,
        hostname,
        0,
        0,
        0,
    ]);
    let features = words(&[data_end + 16, 8, pair(4, u32::from_be_bytes(*b"s39\0").into())]);
    let run = Run::new();
    fs::write(run.path("big.data"), [start, attr, data, features].concat()).unwrap();

    assert_eq!(run.repair("big.data", "").0, 2);
    run.assert_same_script("big.data", "fixed.data", "");
    let printed = run.perf("6.1", "script --header -i fixed.data");
    ["hostname : s39", "big", "/endian"]
        .iter()
        .for_each(|wanted| assert_contains(&printed, wanted));
}
