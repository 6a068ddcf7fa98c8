//! The probes walk an interpreter's frames on every kernel.

use std::process::Command;

use xtask::debian::unpacked;
use xtask::shell::Run as _;

use crate::support::{Place, Run, python_frames};

#[test]
fn python_has_its_functions_in_samples_blocks_wakers_and_hangs() {
    let architecture = Place::architecture().debian_name();
    let root = unpacked("python3", &["trixie"], architecture, |apt| {
        apt.download_with_dependencies("python3")
    })
    .unwrap();
    // A guest has no files but those of the script's folder.
    let run = Run::new();
    let pack = r#"tar -chf "$0" bin/python3 lib/python3.*/encodings lib/python3.*/os.py lib/*/ld-linux* lib/*/libc.so.6 lib/*/libm.so.6 \
        lib/*/libz.so.1 lib/*/libexpat.so.1"#;
    Command::new("sh")
        .args(["-c", pack])
        .arg(run.path("python.tar"))
        .current_dir(root.join("usr"))
        .run()
        .unwrap();
    let run = run.then(Place::Anywhere, "tar -xf python.tar; rm python.tar");
    let python = "env PYTHONHOME=$PWD PYTHONUTF8=1 lib/*/ld-linux* --library-path lib/*-linux-gnu bin/python3";
    let work = if Place::Anywhere.kernel().is_some() { 500_000 } else { 2_000_000 };
    python_frames::assert_right(&python_frames::record(run, Place::Anywhere, python, work));
}
