use std::fs;

use crate::support::{assert_contains, run};

#[test]
fn what_is_no_recording_is_named_with_the_offset() {
    let run = run("
        record --no-samples -- true
        : >empty; mkdir folder; echo 'perf 1234 [000] cycles: ffff main' >text
        gzip -c perf.data >gzipped; head -c 50 perf.data >stub; cp $BIN/work_a program");
    let whole = fs::read(run.path("perf.data")).unwrap();
    for (name, at) in [("header-size", 8), ("attr-size", 16), ("attrs", 32), ("data", 40)] {
        fs::write(
            run.path(name),
            [&whole[..at], &(1_u64 << 60).to_le_bytes(), &whole[at + 8..]].concat(),
        )
        .unwrap();
    }
    let cases = [
        ("absent", "no such file", ""),
        ("folder", "it is a folder", ""),
        ("empty", "it is empty", "offset 0"),
        ("text", "it is text", "offset 0"),
        ("gzipped", "gunzip", "offset 0"),
        ("program", "begins with PERFILE2", "offset 0"),
        ("/dev/zero", "begins with PERFILE2", "offset 0"),
        ("stub", "ends inside its header", "offset 50"),
        ("header-size", "not 104", "offset 8"),
        ("attr-size", "the limit is 4096", "offset 16"),
        ("attrs", "to 65536", "offset 32"),
        ("data", "said to begin", "offset 40"),
    ];
    for (file, cause, offset) in cases {
        for command in ["check", "repair -o out.data"] {
            let output = run.try_perfweave(&format!("{command} -i {file}"));
            assert_eq!(output.status.code(), Some(2), "{file}");
            [cause, offset].iter().for_each(|wanted| {
                assert_contains(&String::from_utf8_lossy(&output.stderr), wanted)
            });
        }
    }
    assert!(!run.path("out.data").exists());

    fs::copy(run.path("perf.data"), run.path("perf.data.old")).unwrap();
    fs::copy(run.path("perf.data"), run.path("data")).unwrap();
    for arguments in [
        "-o perf.data",
        "-i perf.data.old -o perf.data",
        "--from perf.data.old -o ./perf.data.old",
        "-i . -o data",
    ] {
        let output = run.try_perfweave(&format!("repair {arguments}"));
        assert_contains(&String::from_utf8_lossy(&output.stderr), "never alters its input");
    }
}
