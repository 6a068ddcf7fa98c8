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

/// A page's `sh` blocks run in order. Building and installing have tasks of their own.
#[test]
fn the_commands_of_each_page_run() {
    let mut commands_run = 0;
    for (page, text) in pages() {
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let lines = blocks
            .flat_map(str::lines)
            .filter(|line| !line.starts_with("cargo ") && !line.contains("systemctl"));
        let script: Vec<_> = lines.map(|line| line.replace("sudo ", "")).collect();
        if !script.is_empty() {
            println!("{}", page.display());
            // `check` and `doctor` exit with 1 when they have findings.
            let prelude = r#"perf() { peer "$@" </dev/null; }; perfweave() { command perfweave "$@" || [ $? = 1 ]; }"#;
            let run = Run::with_perf("6.12", Place::Anywhere);
            std::fs::write(run.path("page"), script.join("\n")).unwrap();
            run.then(Place::Anywhere, &format!("{prelude}\nset -x\n. ./page"));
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
