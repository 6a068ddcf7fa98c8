//! The manual's commands work, and its links lead somewhere.

use std::path::PathBuf;

use xtask::shell::{files_under, workspace};

use crate::support::{Place, Run, assert_contains};

fn pages() -> Vec<(PathBuf, String)> {
    let files = files_under(&workspace().join("docs"))
        .unwrap()
        .into_iter()
        .chain([workspace().join("README.md")]);
    let pages = files.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}

/// For the start of each command that the manual has, its status and a pattern that one line of its output matches.
/// A command also has to leave the file that its `-o` names.
const OUTCOMES: [(&str, u8, &str); 25] = [
    ("perfweave record", 0, "^Recorded [0-9.]+ m?s to "),
    ("perfweave report", 0, "^[0-9.]+ m?s of the whole machine"),
    ("perfweave watch", 0, "^Watched [0-9.]+ m?s: [0-9,]+ events"),
    ("perfweave top", 0, "BECAUSE OF"),
    ("perfweave blame", 0, "^Next: .*perfweave (report|explain)"),
    ("perfweave diff before.data after.data -o", 0, "^Wrote .*diff.svg"),
    ("perfweave diff", 0, "^After: .* of after.data"),
    ("perfweave check cut.data", 1, "^This recording is incomplete"),
    ("perfweave repair", 0, "repaired.data"),
    ("perfweave export -o - ", 0, "^sleep;.* [0-9]+$"),
    ("perfweave export", 0, "^Wrote "),
    ("perfweave archive", 0, "sort.tar.zst"),
    ("perfweave latency --blocked --comm flock", 0, "100% file_lock .*behind flock"),
    ("perfweave latency", 0, "^Next: .*perfweave report"),
    (
        "perfweave explain --blocked --comm flock",
        0,
        "blocked on the lock of .*/lock, woken by flock/",
    ),
    ("perfweave explain --worst 2 --json", 0, "\"duration_ns\": ?[1-9]"),
    ("perfweave explain", 0, "/[0-9]+ .*(waited|stalled) [0-9.]+ "),
    ("perf record", 0, "Captured and wrote"),
    ("perf report", 0, "^# Samples: [1-9]"),
    ("perf sched record", 0, "Captured and wrote"),
    ("perf sched latency", 0, "sleep:"),
    ("perf sched timehist", 0, "Total number of context switches: [1-9]"),
    ("perf script", 0, "sched:sched_switch: "),
    ("head ", 0, ""),
    ("mkdir ", 0, ""),
];

/// A page's `sh` blocks run in order. Building and installing have tasks of their own.
#[test]
fn the_commands_of_each_page_run_and_print_what_they_should() {
    let mut commands_run = 0;
    for (page, text) in pages() {
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let lines = blocks
            .flat_map(str::lines)
            .filter(|line| !line.starts_with("cargo ") && !line.contains("systemctl"));
        let checked = |line: &str| {
            let command = line.replace("sudo ", "");
            let outcome = OUTCOMES.iter().find(|(start, ..)| command.starts_with(start));
            let (_, status, pattern) =
                outcome.unwrap_or_else(|| panic!("`{command}` has no outcome"));
            let mut words = command.split(' ').skip_while(|word| *word != "-o");
            let output = words.nth(1).filter(|file| *file != "-").unwrap_or("page");
            format!("step() {{\n{command}\n}}\nexpect {status} '{pattern}'; [ -s {output} ]\n")
        };
        let script: Vec<_> = lines.map(checked).collect();
        if !script.is_empty() {
            println!("{}", page.display());
            let run = Run::with_perf("6.12", Place::Anywhere);
            std::fs::write(run.path("page"), script.concat()).unwrap();
            run.then(Place::Anywhere, r#"
                perf() { peer "$@" </dev/null; }
                expect() {
                    status=0; step >printed 2>&1 || status=$?
                    [ $status = $1 ] && { [ -z "$2" ] || grep -Eaq "$2" printed; } ||
                        { echo "wanted status $1 and $2, and got $status:"; head -n 40 printed; exit 1; }
                }
                . ./page"#);
            commands_run += script.len();
        }
    }
    assert!(commands_run >= 20, "{commands_run}");
}

#[test]
fn links_lead_to_pages_and_headings_that_exist() {
    let mut links_followed = 0;
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = std::fs::read(target)
                .unwrap_or_else(|_| panic!("{} links to {link}", page.display()));
            let is_heading = |line: &str| {
                line.starts_with('#')
                    && line
                        .trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace('`', "")
                        .replace(' ', "-")
                        == anchor
            };
            assert!(
                anchor.is_empty() || String::from_utf8_lossy(&target).lines().any(is_heading),
                "{} links to {link}",
                page.display()
            );
            links_followed += 1;
        }
    }
    assert!(links_followed >= 20, "{links_followed}");
}

#[test]
fn what_perf_has_and_we_lack_names_the_nearest_thing() {
    for (typed, nearest) in [
        ("record --overwrite", "perfweave watch"),
        ("record --max-size=1G", "--switch-output=SIZE"),
        ("explain --sort max", "`perfweave latency`"),
        ("sched latency", "`perfweave latency`"),
    ] {
        let output = Run::new().try_perfweave(typed);
        assert_eq!(output.status.code(), Some(2));
        assert_contains(&String::from_utf8_lossy(&output.stderr), "perfweave lacks it; ");
        assert_contains(&String::from_utf8_lossy(&output.stderr), nearest);
    }
}
