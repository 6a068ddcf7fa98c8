//! What a release has promised stays true. `tests/released` has a folder for each, made in a guest
//! by its `make.sh` and never changed. A later version may add to what is there.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use xtask::shell::workspace;

use crate::support::{Run, elements, number, run};

fn releases() -> Vec<PathBuf> {
    let folders = workspace().join("tests/released").read_dir().unwrap();
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    folders
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

fn with_files_of(release: &Path) -> Run {
    let run = Run::new();
    for file in release.read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), run.folder().join(file.file_name())).unwrap();
    }
    run
}

/// Every key is still there. With `exactly`, so is its value, unless it is prose or depends on the
/// symbols at hand.
fn assert_kept(place: &str, then: &Value, now: &Value, exactly: bool) {
    let loose =
        ["stack", "missing_symbols", "message", "main_cause", "main_stall", "notes", "cannot_show"];
    let is_loose = loose.iter().any(|end| place.ends_with(end));
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => then.iter().for_each(|(key, then)| {
            let now = now.get(key).unwrap_or_else(|| panic!("{place} has lost {key}"));
            assert_kept(&format!("{place}.{key}"), then, now, exactly);
        }),
        (Value::Array(then), Value::Array(now)) if exactly && !is_loose => {
            assert_eq!(then.len(), now.len(), "{place}");
            then.iter().zip(now).for_each(|(then, now)| assert_kept(place, then, now, exactly));
        }
        (Value::Array(then), Value::Array(now)) => {
            // A stack may be empty for want of symbols, and no other list that was not.
            assert!(is_loose || then.is_empty() || !now.is_empty(), "{place} has become empty");
            then.first()
                .zip(now.first())
                .inspect(|(then, now)| assert_kept(place, then, now, false));
        }
        // 0.2.0 called a figure the same where it could not tell.
        _ if place.ends_with(".verdict") && *then == "same" && *now == "uncertain" => {}
        _ if exactly && !is_loose => assert_eq!(then, now, "{place}"),
        _ => assert!(
            then.is_null()
                || now.is_null()
                || std::mem::discriminant(then) == std::mem::discriminant(now),
            "{place}"
        ),
    }
}

/// The commands whose results in 0.2.0 had waits for events that it guessed to be stalls.
const RANKED_BY_GUESSED_STALLS: [&str; 3] = [
    "latency recording.data --blocked --by comm",
    "explain recording.data --blocked --comm victim,mutex,tcp,cat",
    "diff recording.data after.data --by cgroup",
];

/// Every key is still there, and so is every figure of a row or a delay that does not depend on what a stall is.
fn assert_kept_but_for_stalls(command: &str, mut then: Value, now: Value) {
    // These have a key or an element for each kind or resource that had a stall.
    for key in ["stalled", "resources"] {
        then.get_mut(key).map(Value::take);
    }
    assert_kept(command, &then, &now, false);
    let items = |report: &Value| {
        let rows = report
            .get("rows")
            .map(|rows| Vec::from_iter(elements(rows).iter().map(|row| row["before"].clone())));
        let mut items = rows
            .unwrap_or_else(|| elements(report.get("comms").unwrap_or(&report["delays"])).to_vec());
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.retain(|key, _| !key.contains("stall") && key != "idle_ns");
        }
        items.sort_by_key(|item| ["comm", "cgroup", "start_ns"].map(|key| item[key].to_string()));
        Value::from(items)
    };
    assert_kept(command, &items(&then), &items(&now), true);
}

#[test]
fn released_recordings_give_the_reports_that_they_gave() {
    for release in releases() {
        let run = with_files_of(&release);
        // Each line is a command, a tab and what it printed.
        let reports = read(&release, "reports.tsv");
        assert!(!reports.is_empty());
        for (command, then) in reports.lines().map(|line| line.split_once('\t').unwrap()) {
            let (then, now) = (serde_json::from_str(then).unwrap(), run.json(command));
            if release.ends_with("0.2.0") && RANKED_BY_GUESSED_STALLS.contains(&command) {
                assert_kept_but_for_stalls(command, then, now);
            } else {
                assert_kept(command, &then, &now, true);
            }
        }
        let header = run.perfweave("latency --csv -i recording.data");
        assert!(header.starts_with(read(&release, "columns.csv").trim()), "{header}");
        run.perfweave("repair -i killed.data -o repaired.data");
        let [killed, repaired] = ["killed", "repaired"]
            .map(|name| number(&run.json(&format!("check -i {name}.data"))["samples"]));
        assert!(killed > 0.0 && repaired == killed, "{repaired} of {killed}");
        for file in ["recording.data", "repaired.data", "incident.data"] {
            assert!(
                run.samples_in("6.1", file)
                    .iter()
                    .any(|sample| sample.event == "sched:sched_switch")
            );
        }
    }
}

#[test]
fn the_archive_and_the_tables_of_0_2_0_are_as_they_were() {
    let run = with_files_of(&workspace().join("tests/released/0.2.0"));
    let stacks = run.perfweave("export archive.tar.zst -o - --format folded");
    assert!(
        stacks.starts_with(&run.text("archive.folded")) && stacks.contains("spin_a"),
        "{stacks}"
    );
    let header = run.perfweave("latency --csv --blocked recording.data");
    assert!(header.starts_with(run.text("blocked_columns.csv").trim()), "{header}");
    run.perfweave("export recording.data -o now.parquet");
    let compare = "
import duckdb, json
then = duckdb.read_parquet('segments.parquet')
now = duckdb.read_parquet('now.parquet').select(', '.join(then.columns))
# 0.2.0 guessed which of these blocks were stalls.
guessed = \"resource_kind in ('futex', 'socket', 'pipe', 'poll', 'child', 'timer', 'other')\"
rows = lambda table: sorted(map(str, table.select(f'* replace (if({guessed}, 0, stalled_ns) as stalled_ns)').fetchall()))
print(json.dumps([len(then) > 0, then.types == now.types, rows(then) == rows(now)]))";
    assert_eq!(
        run.python(&xtask::viewers::duckdb().unwrap(), compare, &[]),
        json!([true, true, true])
    );
}

/// Each option with the name of its value, each default, and each listed value or command.
fn offers(help: &str) -> BTreeSet<String> {
    let mut offers = BTreeSet::new();
    for line in help.lines().take_while(|line| *line != "Examples:") {
        let (first, depth) =
            (line.trim().split("  ").next().unwrap(), line.len() - line.trim_start().len());
        if first.starts_with("- ") {
            offers.insert(first.split(':').next().unwrap().to_owned());
        } else if (2..=6).contains(&depth) {
            offers.extend(first.split(", ").map(str::to_owned));
            // A value such as `<auto|argN>` offers each of its forms.
            if let Some((option, forms)) = first.strip_suffix('>').and_then(|of| of.split_once('<'))
            {
                offers.extend(forms.split('|').map(|form| format!("{option}<{form}>")));
            }
        }
        offers
            .extend(line.split_once("[default: ").map(|(_, default)| format!("default {default}")));
    }
    offers
}

#[test]
fn every_released_command_option_and_default_is_still_offered_with_examples() {
    let run = Run::new();
    for release in releases() {
        let help = read(&release, "help.txt");
        assert!(help.contains("$ perfweave record"));
        for section in help.split("$ perfweave ").skip(1) {
            let (command, then) = section.split_once('\n').unwrap();
            let now = run.perfweave(command);
            let gone: Vec<_> = offers(then).difference(&offers(&now)).cloned().collect();
            assert!(
                gone.is_empty() && offers(then).contains("--help"),
                "`{command}` has lost {gone:?}"
            );
            assert!(now.contains("Examples:\n  "), "{command}");
        }
    }
}

/// Each metric's type, and each series by its name and labels. A cgroup's path is the machine's.
fn series(exposition: &str) -> BTreeSet<&str> {
    let lines = exposition
        .lines()
        .filter(|line| !line.starts_with("# HELP") && !line.contains("cgroup=\"/"));
    lines
        .map(|line| if line.starts_with('#') { line } else { line.rsplit_once(' ').unwrap().0 })
        .collect()
}

#[test]
fn every_released_metric_and_live_key_is_still_there() {
    let run = run("
        perfweave doctor --json >doctor.json
        perfweave top --json --blocked -p $$ --count 1 -d 100ms >top.json
        background work_b name:holder lock:mutex touch:held pause; await held
        watch --threshold 1h --blocked 50ms --comm victim --after 0 --request $BIN/requests:handle
        background work_a name:victim lock:mutex; await_line log ^Saved
        fetch $metrics >metrics.txt; cp incidents/*.json incident.json
        stop");
    for release in releases() {
        let (then, now) = (read(&release, "metrics.txt"), run.text("metrics.txt"));
        assert!(!series(&then).is_empty());
        assert_eq!(Vec::from_iter(series(&then).difference(&series(&now))), [&""; 0]);
        let parts = [("doctor.json", ""), ("incident.json", "/incident"), ("top.json", "")];
        for (name, pointer) in parts.into_iter().filter(|(name, _)| release.join(name).exists()) {
            let [mut then, now] = [read(&release, name), run.text(name)].map(|text| {
                serde_json::from_str::<Value>(&text).unwrap().pointer(pointer).unwrap().clone()
            });
            // These have a key or an element for whatever happened meanwhile.
            for key in ["blocked", "stalled", "threads", "resources", "reclaim", "histogram"] {
                then.get_mut(key).map(Value::take);
            }
            assert_kept(name, &then, &now, false);
        }
    }
}
