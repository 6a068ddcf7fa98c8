//! Build ids and the build-id cache.

use crate::support::{assert_contains, run};

#[test]
fn a_file_is_read_once_under_any_name_and_again_when_it_changes() {
    let run = run("
        cp $BIN/work_a one; ln one two
        start -v
        for turn in 1 2 3 4 5 6 7 8 9 10; do ./one sleep:10; ./two sleep:10; done
        ./one spin:80
        eventually is_copied one
        cat $BIN/work_b >one
        ./two spin:80
        stop");
    let log = run.text("log");
    let reads = log.lines().filter(|line| {
        line.contains("reading the build id") && line.contains(run.folder().to_str().unwrap())
    });
    assert_eq!(reads.count(), 2, "{log}");
    run.assert_spins_resolved(2);

    let maps = run.perf("latest", "script --show-mmap-events --comms - -F tid");
    for file in ["/two", "[vdso]"] {
        let line = maps.lines().rfind(|line| line.ends_with(file)).unwrap();
        assert_contains(line, " <");
    }
}

#[test]
fn a_library_that_is_overwritten_while_it_is_mapped_gets_its_new_build_id() {
    run("
        cp $BIN/lib_a.so lib.so
        start
        background work_a library:./lib.so spin:80 touch:spun pause
        await spun; catch_up; eventually is_copied lib.so
        cat $BIN/lib_b.so >lib.so
        work_a library:./lib.so spin:80
        stop")
    .assert_spins_resolved(2);
}

#[test]
fn the_cache_goes_where_it_is_told_and_follows_no_path() {
    let run = run("
        record -o none.data --no-buildid-cache -- work_a spin:20
        [ ! -e .debug ]
        mkdir -p deep/er; cp $BIN/work_b 'deep/er/..\n..'
        cp $BIN/work_a trap
        start --buildid-dir cache
        freeze
        ./trap kernel:1 spin:80; rm trap; mkfifo trap
        thaw
        'deep/er/..\n..' name:odd spin:80
        stop
        rm -r deep trap; cp $BIN/work_b trap
        [ ! -e .debug ]
        find cache -type f >files; mv cache .debug");
    let files = run.text("files");
    assert_contains(&files, "/elf");
    for file in files.lines() {
        let [_, group, id, _] = file.split('/').collect::<Vec<_>>()[..] else { panic!("{file}") };
        assert!(group.starts_with('[') && id.chars().all(|c| c.is_ascii_hexdigit()), "{file}");
    }
    // The trap was gone before it could be opened. Its path now has another file's symbols.
    let (samples, spins) = (run.samples("latest"), run.spins());
    let trapped = spins[1].samples(&samples);
    assert!(trapped.iter().all(|sample| sample.frames[0].symbol == "[unknown]"), "{trapped:?}");
    assert_contains(&run.perf("latest", "report --stdio --comms odd --sort sym"), "spin_b");
}
