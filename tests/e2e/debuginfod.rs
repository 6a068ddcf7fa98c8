//! debuginfod, against elfutils' own server.

use xtask::tools::packaged;

use crate::support::{PRELUDE, Place, Run, assert_contains};

#[test]
fn debug_files_are_fetched_only_when_asked_for_and_only_once() {
    let (launcher, root) = packaged("debuginfod", "debuginfod").unwrap();
    let run = Run::with_binaries(
        r#"mkdir served; objcopy --only-keep-debug "$0" served/app.debug; objcopy -S "$0" served/app"#,
    );
    let run = run.with_program("debuginfod", &launcher, &root, Place::Anywhere);
    // The server listens on every address, so it gets a network of its own.
    std::fs::write(run.path("networked"), format!("{}\n{NETWORKED}", PRELUDE)).unwrap();
    let run = run.then(
        Place::Anywhere,
        "cp served/app .; record -N -- ./app plain; rm app; unshare -n sh networked",
    );
    let has_names = |name: &str| run.text(&format!("{name}.folded")).contains(";leaf ");
    let found = ["unasked", "fetched", "cached", "unasked_again", "stalled"].map(has_names);
    assert_eq!(found, [false, true, true, false, false]);
    assert_contains(&run.text("fetched.log"), "Fetched the binary app");
    assert_contains(&run.text("fetched.log"), "Fetched debug information for app");
    assert!(!run.text("cached.log").contains("fetch"), "{}", run.text("cached.log"));
    assert_eq!(run.text("stalled.log").matches("it stalled for 1 s").count(), 1);
    assert_contains(&run.text("refusal"), "DEBUGINFOD_TIMEOUT is not a whole number");
}

const NETWORKED: &str = r#"
    busybox ip link set lo up; unset XDG_CACHE_HOME DEBUGINFOD_CACHE_PATH; export no_proxy=127.0.0.1 NO_PROXY=127.0.0.1
    background ./debuginfod -p 8002 -d :memory: -F served >server.log 2>&1
    server=$! url=http://127.0.0.1:8002
    has_scanned() { fetch $url/metrics | grep -q '^scanned_files_total.* 2$'; }
    eventually has_scanned
    folded() { perfweave export --comm app -o $1.folded 2>$1.log; }
    folded unasked; [ ! -e .cache ]
    DEBUGINFOD_URLS="http://127.0.0.1:1 $url/" folded fetched
    DEBUGINFOD_URLS=$url folded missed
    cmp served/app $(find .cache/debuginfod_client -name executable -size +0)
    kill -STOP $server
    DEBUGINFOD_URLS=$url DEBUGINFOD_TIMEOUT=1 folded cached
    folded unasked_again
    DEBUGINFOD_URLS=$url DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_CACHE_PATH=empty folded stalled
    exits_with 2 env DEBUGINFOD_URLS=$url DEBUGINFOD_TIMEOUT=soon perfweave explain 2>refusal
"#;
