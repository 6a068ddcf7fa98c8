//! Call chains that leave the usual way: over to another stack, up to a fiber's entry, by another register or by
//! `.debug_frame`.

use std::collections::BTreeSet;
use std::process::Command;

use xtask::debian::{Apt, launcher, unpacked};
use xtask::shell::{Run as _, workspace};
use xtask::tools::Architecture;

use crate::support::{Place, Run};

impl Run {
    /// Runs a script on this machine, in which `$0` is the folder of the workloads' sources.
    pub fn building(self, script: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).arg(workspace().join("tests/workloads"));
        shell
            .env("CC", Place::architecture().c_compiler())
            .current_dir(self.folder())
            .run()
            .unwrap();
        self
    }

    /// The distinct paths that end in `leaf`, without the thread's name.
    pub fn paths_to(&self, options: &str, leaf: &str) -> BTreeSet<String> {
        let paths = self.folded(options).into_iter().map(|(path, _)| path);
        paths.filter(|path| path.last().unwrap() == leaf).map(|path| path[1..].join(";")).collect()
    }
}

/// Exactly one of the paths goes `through` the function, and it has this `ending`. Returns its outermost frame.
#[track_caller]
fn root_of<'a>(paths: &'a BTreeSet<String>, through: &str, ending: &str) -> &'a str {
    let found = Vec::from_iter(paths.iter().filter(|path| path.split(';').any(|it| it == through)));
    assert!(matches!(found[..], [path] if path.ends_with(ending)), "{ending}: {paths:#?}");
    found[0].split(';').next().unwrap()
}

#[test]
fn chains_cross_stacks_end_at_fibers_entries_and_follow_any_register() {
    let run =
        Run::new().building("$CC -O2 -fomit-frame-pointer -pthread $0/chains.c -o chains").then(
            Place::Anywhere,
            "record -e cpu-clock --no-sched --call-graph unwind -- \
            ./chains bare described made planted zeroed saved signal scratch unnoted trap",
        );
    let paths = run.paths_to("--no-inline", "leaf");
    for switch in ["switch_bare", "switch_described"] {
        root_of(&paths, switch, &format!(";worker;switcher;{switch};framed_job;leaf"));
    }
    root_of(&paths, "trap_on_other_stack", ";trap_handler;leaf");
    assert_ne!(root_of(&paths, "made_fiber", ";made_fiber;job;leaf"), "[truncated]");
    assert_eq!(root_of(&paths, "planted_fiber", ";planted_fiber;job;leaf"), "fiber_end");
    assert_eq!(root_of(&paths, "zeroed_fiber", "zeroed_fiber;job;leaf"), "zeroed_fiber");
    assert_eq!(root_of(&paths, "clobber", ";main;step;by_saved;clobber;job;leaf"), "_start");
    assert_eq!(root_of(&paths, "raiser", ";handler;leaf"), "_start");
    let paths = run.paths_to("--no-inline", "helper");
    assert_eq!(root_of(&paths, "helper", ";main;step;by_scratch;helper"), "_start");
    let paths = run.paths_to("--no-inline", "unnoted_push");
    assert!(
        paths.contains("[truncated];unnoted_push") && !paths.contains("unnoted_push"),
        "{paths:?}"
    );
}

#[test]
fn debug_frame_is_read_plain_compressed_and_from_a_debug_file() {
    let run = Run::new()
        .building(
            "$CC -O2 -g -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables -pthread $0/chains.c -o plain
            for form in zlib zlib-gnu zstd; do objcopy --compress-debug-sections=$form plain $form; done
            mkdir .debug; objcopy --only-keep-debug zlib .debug/apart
            objcopy -g --add-gnu-debuglink=.debug/apart plain apart",
        )
        .then(
            Place::Anywhere,
            "record --no-sched --call-graph unwind -- sh -c 'for form in plain zlib zlib-gnu zstd apart; do ./$form saved; done'
            record -o dwarf.data --no-sched --no-buildid-cache --call-graph dwarf -- ./apart saved
            perfweave archive -i dwarf.data -o apart.tar.zst",
        );
    let forms = ["plain", "zlib", "zlib-gnu", "zstd", "apart"].map(|form| format!("--comm {form}"));
    let assert_whole = |options: &str| {
        let paths = run.paths_to(&format!("{options} --no-inline"), "leaf");
        assert_eq!(root_of(&paths, "leaf", ";main;step;by_saved;clobber;job;leaf"), "_start");
    };
    forms.iter().for_each(|options| assert_whole(options));
    std::fs::remove_dir_all(run.path(".debug")).unwrap();
    assert_whole("-i apart.tar.zst");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn openssls_aes_gcm_has_whole_stacks() {
    // In version 3.0 the rules of its assembly go by rax.
    let download = |apt: &Apt| apt.download_with_dependencies("openssl");
    let root =
        unpacked("openssl-3.0", &["bookworm"], Architecture::HOST.debian_name(), download).unwrap();
    let launcher = launcher(&root, "openssl", "").unwrap();
    let run = Run::new().with_program("openssl", &launcher, &root, Place::Anywhere).then(
        Place::Anywhere,
        "record --no-sched --call-graph unwind -- ./openssl speed -seconds 1 -bytes 16384 -evp aes-128-gcm",
    );
    let paths = run.folded("");
    let total = |is_counted: fn(&str) -> bool| -> u64 {
        paths.iter().filter(|(path, _)| is_counted(&path[1])).map(|(_, samples)| samples).sum()
    };
    let (cut, all) = (total(|root| root == "[truncated]"), total(|_| true));
    assert!(all > 100 && cut < all / 20, "{cut} of {all}: {paths:?}");
}

/// On arm64 the kernel follows no frame pointer to a lower address, where goroutines' stacks may be.
#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_goroutines_callers_are_found_from_the_system_stack_and_from_c() {
    let go = xtask::conda::package("go=1.26").unwrap().join("bin/go");
    let build = format!(
        "CGO_ENABLED=1 CGO_CFLAGS=-O2 CGO_LDFLAGS= {} build -o crossings $0/crossings.go",
        go.display()
    );
    let run = Run::new()
        .building(&build)
        .then(Place::Anywhere, "record --no-sched --call-graph unwind -- ./crossings");
    let paths = run.folded("");
    let ways = [
        ("runtime.(*mheap).alloc.func1", "main.allocate"),
        ("c_inner", "main.callC"),
        ("main.calledBack", "main.callBack"),
    ];
    for (inner, outer) in ways {
        let total = |names: &[&str]| -> u64 {
            let has =
                |path: &[String], name: &&str| path.iter().any(|frame| frame.starts_with(name));
            let paths = paths.iter().filter(|(path, _)| names.iter().all(|name| has(path, name)));
            paths.map(|(_, samples)| samples).sum()
        };
        let (reaching, all) = (total(&[inner, outer, "runtime.goexit"]), total(&[inner]));
        assert!(all > 0 && reaching >= all * 9 / 10, "{inner}: {reaching} of {all}: {paths:?}");
    }
}
