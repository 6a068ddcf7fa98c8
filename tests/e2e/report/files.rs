//! The recordings of earlier releases.

use xtask::shell::{files_under, workspace};

use super::judge::{Planted, checked_findings};
use crate::support::{Run, assert_contains};

/// A folder in which each release's folder is at hand by its number.
fn with_releases() -> Run {
    let run = Run::new();
    for release in workspace().join("tests/released").read_dir().unwrap().map(Result::unwrap) {
        std::os::unix::fs::symlink(release.path(), run.folder().join(release.file_name())).unwrap();
    }
    run
}

#[test]
fn every_released_recording_has_a_report_whose_next_commands_work() {
    let (run, folder) = (with_releases(), workspace().join("tests/released"));
    let files = files_under(&folder).unwrap();
    let names = files.iter().map(|file| file.strip_prefix(&folder).unwrap().to_str().unwrap());
    let recordings = names.filter(|name| name.ends_with(".data") || name.ends_with(".tar.zst"));
    let counts = Vec::from_iter(recordings.map(|name| checked_findings(&run, name).len()));
    assert!(counts.len() >= 10 && counts.iter().any(|&count| count > 1), "{counts:?}");
}

#[test]
fn a_filter_chooses_the_victims() {
    let run = with_releases();
    Planted { kind: "quota", cause: &["shop/api-7d9", "10 ms per 100 ms"], victim: "api/" }
        .assert_first(&run, "0.2.0/recording.data -G shop");
    Planted { kind: "lock", cause: &["cart_lock"], victim: "requests/" }
        .assert_first(&run, "0.2.0/recording.data --comm requests");
}

#[test]
fn a_stall_that_lasts_the_whole_recording_comes_first() {
    Planted { kind: "lock", cause: &["victim/", "/mutex", "holder/"], victim: "victim/" }
        .assert_first(&with_releases(), "0.2.0/stalled.data");
}

#[test]
fn the_report_of_a_killed_recording_says_that_it_is_incomplete() {
    let run = with_releases();
    assert_ne!(run.json("report 0.2.0/killed.data")["incomplete"], serde_json::json!([]));
    assert_eq!(run.json("report 0.2.0/after.data")["incomplete"], serde_json::json!([]));
    assert_contains(&run.perfweave("report 0.2.0/killed.data"), "killed");
}
