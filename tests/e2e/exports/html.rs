use super::{HOSTILE_NAMES, busy_recording_with};
use crate::support::browser::Browser;
use crate::support::{Run, assert_contains, elements, run};

fn open(run: &Run, name: &str) -> Browser {
    run.perfweave(&format!("export -o {name}"));
    Browser::open(&format!("file://{}", run.path(name).display()))
}

fn text(browser: &mut Browser, selector: &str) -> String {
    browser
        .evaluate(&format!("document.querySelector('{selector}').textContent"))
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_report_works_without_errors_or_network_and_names_stay_text() {
    // With --irq, ticks can cut the wait into so many slices that the page merges them all.
    let run = busy_recording_with("");
    let mut browser = open(&run, "report.html");
    assert_contains(&text(&mut browser, "#findings li"), "behind hog/");
    assert_contains(&text(&mut browser, "#findings"), "victim/");
    let first = text(&mut browser, "#explanation");
    browser.click("#delay-tabs button:last-child", 5, 5);
    assert_ne!(text(&mut browser, "#explanation"), first);

    browser.click("#delay-tabs button", 5, 5);
    let span = "Number(byId('timeline').dataset.spanNs)";
    let whole_ns = browser.evaluate(span).as_u64().unwrap();
    browser.click("#zoom-in", 5, 5);
    assert!(browser.evaluate(span).as_u64().unwrap().abs_diff(whole_ns / 2) <= 1);
    browser.click("#timeline", 600, 36);
    assert_contains(&text(&mut browser, "#tip"), "waiting: hog/");

    browser.evaluate(
        "[...byId('blame-tabs').children].find((tab) => tab.textContent === 'By name').click()",
    );
    let bands = (0..250).step_by(10).map(|down| {
        browser.click("#blame", 360, down);
        text(&mut browser, "#tip")
    });
    assert_contains(&bands.collect::<String>(), "%\nhog (FIFO 10 against FIFO 5)");

    browser.click("#more-threads", 5, 5);
    let table = text(&mut browser, "#thread-rows");
    HOSTILE_NAMES.iter().for_each(|(_, shown)| assert_contains(&table, shown));
    browser.click("#thread-head th:nth-child(4) button", 5, 5);
    let switches = browser.evaluate("[...document.querySelectorAll('#thread-rows td:nth-child(4)')].map((cell) => Number(cell.textContent.replaceAll(',', '')))");
    assert!(elements(&switches).iter().rev().is_sorted_by_key(|number| number.as_u64().unwrap()));
    assert_eq!(browser.evaluate("document.querySelectorAll('script, b').length"), 2);

    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.prefer_scheme(scheme);
        browser
            .evaluate("byId('heat').getContext('2d').getImageData(60, 13, 1, 1).data[1]")
            .as_u64()
            .unwrap()
    });
    assert!(backgrounds[0] > 128 && backgrounds[1] < 128, "{backgrounds:?}");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
    assert!(!browser.requested_urls.is_empty());
    assert!(
        browser
            .requested_urls
            .iter()
            .all(|url| url.ends_with("/report.html") || url.starts_with("data:"))
    );

    // The flame graph of all waits also has whatever else keeps the machine busy.
    run.perfweave("export -o victim.html --comm victim");
    let mut browser = Browser::open(&format!("file://{}", run.path("victim.html").display()));
    browser.click("#flame", 20, 30);
    assert_eq!(browser.evaluate("byId('flame').dataset.widest"), "hog");

    let mut browser = open(&run, "cpu.svg");
    let titles = browser.evaluate(
        "[...document.querySelectorAll('g > title')].map((title) => title.textContent).join()",
    );
    assert_contains(titles.as_str().unwrap(), "</script><!-- (");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn ten_million_events_make_a_small_page() {
    let run = run(
        "record -z -g -a -- sh -c 'work_a cpu:0 pingpong:1800000 & work_b cpu:0 pingpong:1800000; wait'",
    );
    assert!(run.summary("scheduler events") >= 10_000_000);
    let mut browser = open(&run, "report.html");
    assert!(run.path("report.html").metadata().unwrap().len() < 5_000_000);
    assert_contains(&text(&mut browser, "#thread-rows"), "work_b/");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn with_blocks_the_report_has_resources_and_an_arrow_from_the_waker() {
    let run = run("record -g --off-cpu -- blocks pool mutex");
    run.perfweave("export --blocked --comm mutex,pool -o report.html");
    let mut browser = Browser::open(&format!("file://{}", run.path("report.html").display()));
    assert_contains(&text(&mut browser, "#findings li"), "blocked on the futex cache_lock");
    assert_contains(&text(&mut browser, "#stall-rows tr"), "held by holder/");
    assert_contains(&text(&mut browser, "#stall-notes"), "Left out: ");
    browser.click("#timeline", 600, 36);
    assert_contains(&text(&mut browser, "#tip"), "stalled: futex cache_lock");
    let arrows = browser
        .evaluate("data.delays[0].timeline.arrows.map(([, from, to]) => `${from} to ${to}`)");
    assert_eq!(arrows[0], "1 to 0");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn requests_have_a_section_in_which_labels_stay_text() {
    let run = run(
        "record -g --request requests:handle --request-label arg0:str -- requests lock:200 'text:<img src=x>'",
    );
    let mut browser = open(&run, "report.html");
    assert_contains(&text(&mut browser, "#findings li"), "The slowest request: requests/");
    assert_contains(&text(&mut browser, "#request-summary"), "2 requests: p50");
    assert_contains(&text(&mut browser, "#request-explanation"), "blocked on the futex cart_lock");
    browser.click("#request-delay-tabs button:last-child", 5, 5);
    assert_contains(&text(&mut browser, "#request-explanation"), ": <img src=x>");
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}
