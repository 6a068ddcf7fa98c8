//! The page of new recordings.

use crate::exports::{HOSTILE_NAMES, busy_recording};
use crate::support::browser::Browser;
use crate::support::{Place, Run, assert_contains, elements, run};

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn names_stay_text_and_each_view_names_the_hog() {
    let run = busy_recording();
    let mut page = run.page("");
    page.follow("#delay-list", "victim/");
    assert_contains(&page.text("#delay .rows"), "behind hog/");
    page.evaluate("address.go({ rows: 5000 })");
    let table = page.text("#thread-rows");
    HOSTILE_NAMES.iter().for_each(|(_, shown)| assert_contains(&table, shown));
    assert_eq!(page.evaluate("document.querySelectorAll('script, b').length"), 2);
    page.evaluate("[...document.querySelectorAll('th button')].find((it) => it.textContent === 'Ran').click()");
    let ran_ns = page.evaluate("[...byId('thread-rows').rows].map((row) => data.threads.rows.find((it) => it.name === row.cells[0].textContent).run_ns)");
    assert!(elements(&ran_ns).iter().rev().is_sorted_by_key(|ns| ns.as_u64().unwrap()));
    page.assert_sound();

    // Without a filter, the pictures also have whatever else keeps the machine busy.
    let mut page = run.page("--comm victim");
    assert_contains(&page.text("#finding-1"), "hog");
    page.follow("#blame-tabs", "By name");
    assert_contains(&page.walk("#blame-picture", &["Home"]), "FIFO 10 against FIFO 5");
    page.follow("#flame-tabs", "What held the CPU");
    assert!(page.walk("#flame-graph", &["ArrowDown", "Home"]).starts_with("hog\n"));

    run.perfweave("export -o cpu.svg");
    let mut picture = Browser::open(&format!("file://{}", run.path("cpu.svg").display()));
    assert_contains(
        &picture.evaluate("document.documentElement.textContent").to_string(),
        "</script><!-- (",
    );
    assert!(picture.errors.is_empty(), "{:?}", picture.errors);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn ten_million_events_make_a_small_page() {
    let run = run(
        "record -z -g -a -- sh -c 'work_a cpu:0 pingpong:1800000 & work_b cpu:0 pingpong:1800000; wait'",
    );
    assert!(run.summary("scheduler events") >= 10_000_000);
    let mut page = run.page("");
    assert!(run.path("report.html").metadata().unwrap().len() < 5_000_000);
    assert_contains(&page.text("#thread-rows"), "work_b/");
    page.assert_sound();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_stall_has_its_resource_and_an_arrow_from_its_waker() {
    let run = run("record -g --off-cpu -- blocks pool mutex");
    let mut page = run.page("--comm mutex,pool");
    assert_contains(&page.text("#resources tbody tr"), "held by holder/");
    page.follow("#resources", " ms");
    assert_contains(&page.text("#delay .rows"), "blocked on the futex cache_lock");
    let arrows = page.evaluate(
        "exampleById(address.get('delay')).arrows.map(([, from, to]) => `${from} to ${to}`)",
    );
    assert_contains(&arrows.to_string(), "1 to 0");
    page.assert_sound();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn long_and_hostile_labels_stay_text_and_fit_the_window() {
    let long = "W".repeat(240);
    let run = run(&format!(
        "record -g --request requests:handle --request-label arg0:str -- requests lock:200 'text:<img src=x>' text:{long}"
    ));
    let mut page = run.page("");
    assert_contains(&page.text("#request .rows"), "blocked on the futex cart_lock");
    page.follow("#request-list", "<img src=x>");
    assert_contains(&page.text("#request .step"), ": <img src=x>");
    assert_eq!(page.evaluate("document.images.length"), 0);
    page.follow("#request-list", "WWW");
    assert_contains(&page.text("#request .step"), &long);
    page.assert_sound();
    page.resize(420);
    page.assert_sound();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_request_on_a_socket_is_a_waterfall_that_leads_from_its_queue_to_the_handler() {
    let run = Run::new().then(
        Place::with_sockets(),
        "background sockets >seen; await ready
        start -p $! --off-cpu --request-label auto; touch go; await done; stop; touch release; wait",
    );
    let mut page = run.page("");
    page.follow("#request-list", "GET /un");
    assert_contains(&page.text("#request .step.queue"), "behind a request that had it for");
    assert_contains(&page.text("#request .rows"), "slept on a timer");
    page.assert_sound();
}
