//! PHP's functions, beside what `debug_backtrace()` says of the same moments.

use std::collections::BTreeSet;
use std::fs;

use xtask::profile::{self, Frame};
use xtask::shell::{files_under, workspace};

use crate::support::{Place, Run, assert_contains};

/// The functions of `judge.php`, at which the stacks in `truth` end.
const JUDGES: [&str; 3] = ["spin", "block", "hang"];

const OPCACHE: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0";
const JIT: &str = "-d opcache.jit_buffer_size=16M -d opcache.jit";

/// Runs `script` in a folder that has the workloads.
fn with_workloads(script: &str) -> Run {
    let run = Run::new();
    for file in files_under(&workspace().join("tests/workloads/php")).unwrap() {
        fs::copy(&file, run.folder().join(file.file_name().unwrap())).unwrap();
    }
    run.then(Place::Anywhere, script)
}

/// Returns a line of shell that puts Debian's PHP on the path, and the option that loads its opcache.
fn debians_php() -> (String, String) {
    let php = xtask::stock::php().unwrap();
    let folder = php.programs[0].parent().unwrap().display();
    let opcache = format!("-d zend_extension={}/opcache.so", php.extensions.display());
    (format!("PATH={folder}:$PATH"), opcache)
}

/// Returns the frames of PHP in each stack of a profile, outermost first.
fn stacks(run: &Run, kind: &str) -> Vec<Vec<Frame>> {
    let file = format!("{kind}.pprof");
    run.perfweave(&format!("export --profile {kind} -o {file}"));
    let stacks = profile::stacks(&xtask::viewers::pprof().unwrap(), &run.path(&file)).unwrap();
    let is_php = |frame: &Frame| frame.binary == "[php]";
    stacks.into_iter().map(|stack| stack.frames.into_iter().filter(is_php).collect()).collect()
}

/// Describes a stack as `truth` would. Returns `None` unless it has a judge.
fn describe(frames: &[Frame]) -> Option<String> {
    let judge = frames.iter().position(|frame| JUDGES.contains(&&*frame.function))?;
    // `debug_backtrace()` leaves out the frame at the bottom of a fiber.
    let callers = frames[..judge].iter().filter(|frame| frame.function != "{fiber}");
    let callers = callers.map(|Frame { function, file, line, .. }| match file.as_str() {
        "" => format!("{function};"),
        _ => format!("{function} {file}:{line};"),
    });
    Some(callers.collect::<String>() + &frames[judge].function)
}

fn truth(run: &Run, judge: &str) -> BTreeSet<String> {
    // A generator that waits in `yield from` is in no list of frames.
    let has_frame = |frame: &&str| !frame.starts_with("Shop\\chapters ");
    let text = run.text("truth");
    let stacks = text.lines().filter(|line| line.ends_with(judge));
    stacks.map(|line| Vec::from_iter(line.split(';').filter(has_frame)).join(";")).collect()
}

/// The samples in `spin` and the long blocks in `block` must have every stack that those functions noted, and no other.
fn assert_right(run: &Run) {
    let source = run.text("judge.php");
    let line_of = |text| source.lines().position(|line| line.contains(text)).unwrap() as u32 + 1;
    let [running, blocked] = [("cpu", "spin"), ("off-cpu", "block")].map(|(kind, judge)| {
        let (stacks, truth) = (stacks(run, kind), truth(run, judge));
        let found = stacks.iter().filter_map(|frames| describe(frames));
        let found = BTreeSet::from_iter(found.filter(|stack| stack.ends_with(judge)));
        assert!(!truth.is_empty() && found == truth, "{found:#?} against {truth:#?}");
        stacks
    });

    let spins = running.iter().flatten().filter(|frame| frame.function == "spin");
    let lines = BTreeSet::from_iter(spins.map(|frame| frame.line).filter(|&line| line != 0));
    let body = line_of("function spin")..line_of("function block");
    assert!(!lines.is_empty() && lines.iter().all(|line| body.contains(line)), "{lines:?}");

    let is_in_usleep = |frames: &Vec<Frame>| {
        matches!(&frames[..], [.., caller, last]
            if (&*last.function, &*caller.file, caller.line) == ("usleep", "judge.php", line_of("usleep(")))
    };
    assert!(blocked.iter().any(is_in_usleep), "{blocked:#?}");
}

/// Records `calls.php` between its two hangs, and judges its samples and its blocks. The recording ends in the second.
fn assert_calls_are_right(setting: &str, php: &str) -> Run {
    let run = with_workloads(&format!(
        r#"{setting}
        mkfifo go; background {php} calls.php; php=$!
        await_line truth hang; start --full -p $php; settle; : >go
        await_line truth hang 2; await_sleep $php; catch_up; stop; : >go; wait $php"#
    ));
    assert_right(&run);
    run
}

/// Asks for `a.php` and `b.php` in turn. The worker is then replaced, and a new one, which is forked during the recording,
/// is the only one to run `late.php`.
fn assert_pool_is_right(setting: &str, options: &str) {
    assert_right(&with_workloads(&format!(
        r#"{setting}
        printf '%s\n' "error_log = $PWD/fpm.log" [pool] user=root "listen = $PWD/fpm" pm=static pm.max_children=1 \
            pm.max_requests=4 >fpm.conf
        background php-fpm8.4 -n -F -R -y fpm.conf {options}; master=$!; children="$children -$master"
        await_line fpm.log 'ready to handle'; read worker </proc/$master/task/$master/children || true
        echo '<?php require "judge.php"; spin(); block();' >late.php
        start --full -p $master,$worker; settle
        for script in a b a b late; do
            SCRIPT_FILENAME=$PWD/$script.php REQUEST_METHOD=GET cgi-fcgi -bind -connect fpm </dev/null
        done
        stop; kill $master; wait $master"#
    )));
}

#[test]
fn php_fpm_names_two_scripts_that_reuse_each_others_addresses_in_old_and_new_workers() {
    assert_pool_is_right(&debians_php().0, "");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn php_fpm_names_the_functions_in_the_cache_that_its_workers_share() {
    let (setting, opcache) = debians_php();
    assert_pool_is_right(&setting, &format!("{opcache} {OPCACHE}"));
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn every_kind_of_call_has_its_place_in_samples_blocks_and_a_hang() {
    let run = assert_calls_are_right(&debians_php().0, "php8.4 -n");

    let samples = run.samples("6.1");
    let hang = samples.iter().rfind(|sample| sample.event == "perfweave:blocked_stack").unwrap();
    let frames = hang.frames.iter().rev().filter(|frame| frame.file == "[php]");
    let names = Vec::from_iter(frames.map(|frame| frame.symbol.as_str()));
    assert_eq!(names, ["{main}", "array_map", "{closure}", "hang", "file_get_contents"]);

    // Native code lies between a built-in function and the closure that it calls.
    let stacks = BTreeSet::from_iter(run.folded("").into_iter().map(|(path, _)| path.join(";")));
    let is_spliced = |stack: &String| {
        stack.contains(";{main};array_map;execute_ex;")
            && stack.contains(";zend_call_function;{closure};spin;execute_ex")
    };
    assert!(stacks.iter().any(is_spliced), "{stacks:#?}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn each_version_is_right_with_and_without_opcache_and_its_jit() {
    let (setting, opcache) = debians_php();
    let mut builds = vec![("php8.4".to_owned(), opcache)];
    // From PHP 8.5 on, opcache is built in.
    let load = "-d zend_extension=opcache";
    for (version, opcache) in [("8.0", load), ("8.1", load), ("8.5", "")] {
        let prefix = xtask::conda::package(&format!("php={version}")).unwrap();
        builds.push((format!("{}/bin/php", prefix.display()), opcache.to_owned()));
    }
    for (php, opcache) in builds {
        let cached = format!("{opcache} {OPCACHE}");
        let [tracing, function] = ["tracing", "function"].map(|it| format!("{cached} {JIT}={it}"));
        for options in ["", &cached, &tracing, &function] {
            println!("{php} {options}");
            // An option that took no effect would leave the test trying the same thing four times.
            let state = r#"echo function_exists("opcache_get_status") && ($it = opcache_get_status()) ? 1 + $it["jit"]["on"] : 0;"#;
            let php = format!("{php} -n {options}");
            let run =
                assert_calls_are_right(&format!("{setting}; {php} -r '{state}' >state"), &php);
            let wanted = u64::from(!options.is_empty()) + u64::from(options.contains(JIT));
            assert_eq!(run.numbers("state"), [wanted]);
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn apaches_module_is_found_by_its_contents() {
    let (apache, root) = xtask::tools::packaged("libapache2-mod-php8.4", "apache2").unwrap();
    let modules = root.join("usr/lib/apache2/modules");
    let (apache, modules) = (apache.display(), modules.display());
    assert_right(&with_workloads(&format!(
        r#"cp {modules}/libphp8.4.so renamed.so
        printf '%s\n' "LoadModule mpm_prefork_module {modules}/mod_mpm_prefork.so" "LoadModule php_module renamed.so" \
            "LoadModule authz_core_module {modules}/mod_authz_core.so" 'ServerName shop' 'Listen 127.0.0.1:80' \
            'User #65534' 'Group #65534' 'PidFile pid' 'ErrorLog errors' "DocumentRoot $PWD" \
            'SetHandler application/x-httpd-php' >apache.conf
        background unshare -n sh -c 'busybox ip link set lo up; exec {apache} -X -d $PWD -f apache.conf'; server=$!
        await pid; start --full -p $server; settle
        for script in a b; do nsenter -t $server -n busybox wget -q -Y off -O - http://127.0.0.1/$script.php; done
        stop"#
    )));
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn an_unknown_version_has_one_note_and_only_its_native_frames() {
    let php = xtask::conda::package("php=7.4").unwrap().join("bin/php");
    let count = "for ($turn = 0; $turn < 30000000; $turn++);";
    let run = with_workloads(&format!("record --runtimes -- {} -n -r '{count}'", php.display()));
    let log = run.text("log").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&log, " is not among the known versions, 8.0 to 8.5");
    assert_eq!(log.matches("PHP 7.4.").count(), 1, "{log}");
    assert!(run.samples_of("", "execute_ex") > 0);
    assert!(stacks(&run, "cpu").iter().all(Vec::is_empty));
}
