//! Names and mappings that perf's recorder missed.

use crate::support::{Place, Run, assert_contains};

fn with_perf_6_1(script: &str) -> Run {
    Run::with_perf("6.1", Place::Anywhere).then(Place::Anywhere, &format!("{script}\nrm -rf peer"))
}

#[test]
fn a_migration_is_repaired_from_a_concurrent_recording_on_any_clock() {
    let run = with_perf_6_1(
        r#"
        load='work_a cpu:1 fork exec:$BIN/work_b name:migrant cpu:0 spin:200
            work_a cpu:0 fork cpu:1 exec:$BIN/work_b cpu:0 spin:200'
        start
        for clock in '' -kmono; do
            peer record -q -C 0 -e cpu-clock $clock --sample-cpu -o gap$clock.data -- sh -c "$load"
        done
        stop"#,
    );
    let spins = run.spins();
    assert_eq!(spins.len(), 4);
    for (file, spins) in ["gap.data", "gap-kmono.data"].into_iter().zip(spins.chunks(2)) {
        run.assert_found(file, "unmapped_samples");
        assert_contains(
            &run.perfweave(&format!("check -i {file}")),
            "on a CPU that was not recorded",
        );
        let (samples, summary) = run.repair(file, "--from perf.data");
        assert_eq!(Some(samples), run.count_by("6.1", file));
        assert_contains(&summary, "Observed: ");
        let [before, after] = [file, "fixed.data"].map(|file| run.samples_in("6.1", file));
        for spin in spins {
            assert_eq!(spin.share_resolved(&before), 0.0);
            assert!(
                spin.share_resolved(&after) >= 0.99,
                "{file}, {spin:?}: {}",
                spin.share_resolved(&after)
            );
        }
    }
}

#[test]
fn a_file_without_descriptions_is_repaired_from_an_earlier_one_from_proc_or_from_itself() {
    let run = with_perf_6_1("
        background work_a name:lasting touch:1 await:go spin:80 touch:a await:end
        background work_a name:turncoat touch:2 await:a spin:80 touch:b await:turn exec:$BIN/work_b touch:turned await:end
        await 1; await 2
        peer record -q -a -k mono -e cpu-clock -o first.data -- true
        peer record -q -a -k mono -e cpu-clock -e sched:sched_switch --synth=no -o bare.data -- $BIN/work_a touch:go await:b
        touch turn; await turned
        perfweave repair -i bare.data --live -o live.data
        touch end");
    let [lasting, turncoat] = &run.spins()[..] else { panic!() };
    let (bare, live) = (run.samples_in("6.1", "bare.data"), run.samples_in("6.1", "live.data"));
    assert_eq!(lasting.share_resolved(&bare), 0.0);
    lasting.assert_resolved(&live, "--live");
    assert!(
        turncoat.samples(&live).iter().all(|sample| sample.frames[0].file == "[unknown]"),
        "/proc shows a later program"
    );

    assert_contains(&run.repair("bare.data", "").1, "without a mapping");
    let alone = run.samples_in("6.1", "fixed.data");
    assert!(
        turncoat
            .samples(&alone)
            .iter()
            .all(|sample| sample.comm == "turncoat" && sample.frames[0].file == "[unknown]")
    );

    assert_contains(&run.repair("bare.data", "--from first.data").1, "Inferred: ");
    run.assert_spins_resolved_in("fixed.data", 2);
}
