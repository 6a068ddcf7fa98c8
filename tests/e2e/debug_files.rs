//! The links between a binary and its files of debug information, and the names of functions that were folded into one.

use std::collections::BTreeSet;

use xtask::shell::{install_packages, is_installed, workspace};

use crate::support::{Place, Run};

/// The scripts and the compiler find these tools on the path, so they have to be installed.
fn install(program: &str, package: &str) {
    if !is_installed(program) {
        install_packages(&[package]).unwrap();
    }
}

/// Each of the programs that `script` builds shows its inlined call, and does so from an archive once its files are gone.
fn assert_inlined_calls_are_found(script: &str, programs: &str) {
    let run = Run::new().building(&format!("mkdir app; cd app; cc=\"$CC -O2 -g -pthread $0/chains.c\"\n{script}")).then(
        Place::Anywhere,
        &format!("record --no-sched -g -- sh -c 'for program in {programs}; do app/$program plain; done'"),
    );
    let assert_found = |file: &str| {
        let paths = run.folded(&format!("-i {file}"));
        let found = paths.iter().filter(|(path, _)| path.last().unwrap() == "inlined_spin_[i]");
        let found = BTreeSet::from_iter(found.map(|(path, _)| &path[0][..]));
        assert_eq!(found, programs.split(' ').collect(), "{file}: {paths:?}");
    };
    assert_found("perf.data");
    run.perfweave("archive -o all.tar.zst");
    for folder in ["app", ".debug"] {
        std::fs::remove_dir_all(run.path(folder)).unwrap();
    }
    assert_found("all.tar.zst");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn what_dwz_has_moved_to_a_shared_file_is_found() {
    install("dwz", "dwz");
    // The debug file of `linked` is reached by a symbolic link, from whose folder the relative path leads nowhere.
    let script = r#"
        pair() { $cc -Wl,--build-id=uuid -o $1; $cc -Wl,--build-id=uuid -o $1.other; }
        mkdir -p shared real/deep
        pair absolute; dwz -m $PWD/shared/absolute absolute absolute.other
        pair relative; dwz -m shared/relative -r relative relative.other
        pair standard; dwz -5 -m shared/standard -r standard standard.other
        pair linked; objcopy --only-keep-debug linked real/deep/linked.debug
        dwz -m shared/linked -r real/deep/linked.debug linked.other
        ln -s real/deep/linked.debug; objcopy -g --add-gnu-debuglink=linked.debug linked"#;
    assert_inlined_calls_are_found(script, "absolute relative standard linked");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn split_dwarf_is_found_in_units_and_in_packages() {
    install("llvm-dwp", "llvm");
    let script = r#"
        split() { $cc -gsplit-dwarf -gdwarf-$2 -DPROGRAM=$1 -Wl,--build-id=uuid -o $1; }
        split unit4 4; split unit5 5; split typed '5 -fdebug-types-section'
        split package4 4; dwp -e package4; rm package4*.dwo
        split package5 5; llvm-dwp package5*.dwo -o package5.dwp; rm package5*.dwo
        split stale 5; cp package4.dwp stale.dwp
        mkdir built; (cd built; split moved 5; mv moved* ..)"#;
    assert_inlined_calls_are_found(script, "unit4 unit5 typed package4 package5 stale moved");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_folded_function_has_the_name_that_its_caller_used_and_a_line_of_its_own() {
    install("ld.lld", "lld");
    let run = Run::new()
        .building(
            r#"cc="$CC -O2 -g -ffunction-sections $0/folded.c"; $cc -DFAR -c -o far.o
            for linker in lld gold; do $cc far.o -fno-ipa-icf -fuse-ld=$linker -Wl,--icf=all,--build-id -o $linker; done
            $cc far.o -o gcc
            address() { nm $1 | sed -n "s/ . $2\$//p"; }
            [ $(address lld eat_apple) = $(address lld eat_pear) ]; [ $(address lld apple) = $(address lld far) ]
            [ $(address gold apple) = $(address gold pear) ]; [ $(address gcc left) = $(address gcc right) ]"#,
        )
        .then(Place::Anywhere, "record --no-sched --call-graph unwind -- sh -c './lld; ./gold; ./gcc'");
    let source = std::fs::read_to_string(workspace().join("tests/workloads/folded.c")).unwrap();
    for comm in ["lld", "gold", "gcc"] {
        let paths =
            run.folded(&format!("--comm {comm}")).into_iter().map(|(path, _)| path.join(";"));
        let paths = BTreeSet::from_iter(
            paths.filter_map(|path| Some(path.split_once(";main;")?.1.to_owned())),
        );
        for (caller, callee) in [
            ("eat_apple", "apple"),
            ("eat_pear", "pear"),
            ("eat_far", "far"),
            ("go_left", "left"),
            ("go_right", "right"),
        ] {
            let callees =
                paths.iter().filter_map(|path| path.strip_prefix(caller)?.split(';').nth(1));
            let callees = BTreeSet::from_iter(
                callees.filter(|name| source.contains(&format!("void {name}(void)"))),
            );
            assert_eq!(callees, [callee].into(), "{comm}: {paths:?}");
        }
        assert_ne!(paths.contains("single"), paths.contains("alias"), "{comm}: {paths:?}");

        run.perfweave(&format!("export --comm {comm} -o flame.svg"));
        let picture = run.text("flame.svg");
        for name in ["apple", "pear", "left", "right", "far"] {
            let line = 1 + source
                .lines()
                .position(|line| line.contains(&format!("KEPT void {name}(")))
                .unwrap();
            let title = format!("<title>{name} (folded.c:");
            let shown = picture.split(&title).skip(1);
            let shown = BTreeSet::from_iter(
                shown.map(|rest| rest.split(')').next().unwrap().parse().unwrap()),
            );
            let may_have_none = matches!((comm, name), ("lld", "far") | ("gcc", "left" | "right"));
            assert!(
                shown == [line].into() || (may_have_none && shown.is_empty()),
                "{comm}: {name} at {shown:?}"
            );
        }
    }
}
