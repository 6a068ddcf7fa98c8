//! The page of the recordings in `tests/released`, whose figures are known.

use xtask::shell::workspace;

use crate::support::browser::Browser;
use crate::support::{Run, assert_contains, elements};

fn with_recording(name: &str) -> Run {
    let run = Run::new();
    std::fs::copy(workspace().join("tests/released/0.2.0").join(name), run.path("perf.data"))
        .unwrap();
    run
}

/// Returns the hue of a colour of the style sheet, in degrees.
fn hue(browser: &mut Browser, tone: &str) -> f64 {
    let colour = browser.evaluate(&format!("theme('{tone}')"));
    let channel =
        |at| f64::from(u8::from_str_radix(&colour.as_str().unwrap()[at..at + 2], 16).unwrap());
    let [red, green, blue] = [1, 3, 5].map(channel);
    (3_f64.sqrt() * (green - blue)).atan2(2.0 * red - green - blue).to_degrees()
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_filter_and_a_missing_end_are_said_above_the_findings() {
    let run = with_recording("recording.data");
    let mut page = run.page("");
    assert_eq!(page.text("#notices"), "");
    assert_contains(&run.perfweave("latency"), "880 ms, 4 CPUs");
    assert_contains(&page.text("#subject"), "4 CPUs · 880 ms from");
    for filter in ["-C 3", "--comm api", "-G shop --time 5.8,6"] {
        let mut page = run.page(filter);
        assert_contains(&page.text("header #filtered"), &format!("filtered by {filter}."));
        assert_contains(&page.text("#contents"), "Filtered");
        page.assert_sound();
    }
    let run = with_recording("killed.data");
    let mut page = run.page("");
    assert_contains(&page.text("header #incomplete"), "killed");
    assert!(page.is_in_view("#incomplete"));
    page.assert_sound();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_stall_leads_the_page_with_or_without_the_flag() {
    let run = with_recording("stalled.data");
    for flag in ["", "--blocked"] {
        let mut page = run.page(flag);
        ["victim", "1.01 s", "/root/mutex"]
            .iter()
            .for_each(|fact| assert_contains(&page.text("#finding-1"), fact));
        assert_contains(&page.text("#thread-rows tr"), "victim/7051.01 s1.01 s");
        assert_contains(&page.text("#resources"), "held by holder/443");
        assert_contains(&page.walk("#heat-map", &["Enter"]), "1 stall of 1.00 s to 1.78 s");
        assert_contains(&page.text("#cell code"), "perfweave explain -t 705 --span 18.924709,");
        page.follow("#cell", "waterfall");
        assert!(page.is_in_view("#delay"));
        let lane = page.walk("#delay canvas", &["ArrowDown"; 3]);
        assert_contains(&lane, "stalled: file_lock /root/mutex\nat least 1.01 s");
        page.assert_sound();
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_address_keeps_every_choice_through_reload_and_back() {
    let run = with_recording("recording.data");
    let mut page = run.page("");
    assert_eq!(page.evaluate("document.querySelectorAll('#contents a').length"), 9);
    page.follow("#contents", "Flame graphs");
    assert!(page.is_in_view("#stacks") && !page.is_in_view("#findings"));
    page.follow("#finding-1", "See the");
    let evidence = page.evaluate("address.get('at')");
    let panel = format!("#{}", evidence.as_str().unwrap());
    assert!(page.is_in_view(&panel));
    assert_contains(&page.text(&format!("{panel} .about")), &page.text("#finding-1 .sentence"));

    let first = page.text("#request .step");
    assert_contains(&first, ": lock");
    page.follow("#request-list", "burn");
    page.follow("#flame-tabs", "blocked");
    page.follow("#blame-tabs", "By thread");
    page.type_into("#thread-search", "api/");
    page.wait_for("location.hash.includes('thread=api%2F')");
    let chosen = "[...document.querySelectorAll('main [aria-current=true], #thread-rows, .step')].map((it) => it.textContent)";
    let before = page.evaluate(chosen);
    page.reload();
    assert_eq!(page.evaluate(chosen), before);
    let mut linked = Browser::open(page.evaluate("location.href").as_str().unwrap());
    assert_eq!(linked.evaluate(chosen), before);
    assert!(linked.is_in_view("#threads") && !linked.is_in_view("#findings"));

    assert_contains(&page.text("#request .step"), ": burn");
    page.evaluate("history.go(-3)");
    page.wait_for("!location.hash.includes('flame=')");
    assert_eq!(page.text("#request .step"), first);

    page.evaluate("location.hash = 'at=%3C&delay=x&delay-zoom=9_1e99&cell=-1&frame=99_0.5&heat=x&sort=--&rows=x&find=('");
    page.wait_for("address.get('delay') === 'x'");
    page.assert_sound();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_flame_graph_is_searched_and_zoomed_by_keyboard_and_pointer() {
    let run = with_recording("recording.data");
    let mut page = run.page("");
    let trail = |page: &mut Browser| {
        page.evaluate("[...byId('flame-trail').querySelectorAll('a')].map((it) => it.text).join()")
    };
    assert_contains(&page.walk("#flame-graph", &["ArrowDown", "ArrowRight"]), "holder\n14 samples");
    page.walk("#flame-graph", &["Enter", "ArrowDown", "Enter", "Backspace"]);
    assert_eq!(trail(&mut page), "all,holder");
    page.press("Escape");
    assert_eq!(trail(&mut page), "all");
    page.evaluate("history.back()");
    page.wait_for("address.get('frame')");
    assert_eq!(trail(&mut page), "all,holder");
    page.click("#flame-reset", 5, 5);
    page.click("#flame-graph", 20, 28);
    assert_eq!(trail(&mut page), "all,perfweave-copy");

    page.type_into("#flame-search", "HOLDER|reindex");
    let samples: u64 = run.folded("--comm holder,reindex").iter().map(|(_, width)| width).sum();
    assert_contains(&page.text("#flame-found"), &format!("The matches have {samples} samples"));
    page.press("Enter");
    page.press("Enter");
    assert_eq!(trail(&mut page), "all,reindex");
    page.assert_sound();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn slices_are_whole_and_every_picture_answers_to_keys() {
    let run = with_recording("recording.data");
    let mut page = run.page("");
    // The timer interrupts this wait some twenty times.
    page.follow("#delay-list", "holder/275 on CPU 0");
    let above_lanes =
        page.evaluate("document.querySelectorAll('#delay .step').length").as_u64().unwrap();
    page.walk("#delay canvas", &["+", "+", "Home"]);
    let wait = page.walk("#delay canvas", &vec!["ArrowDown"; above_lanes as usize]);
    assert_contains(&wait, "holder/275: waiting: burst/276 (FIFO 10)\n98.7 ms");
    let zoomed = page.evaluate("address.numbers('delay-zoom')");
    page.press("Shift+ArrowRight");
    let moved = page.evaluate("address.numbers('delay-zoom')");
    assert!(elements(&moved)[0].as_i64() > elements(&zoomed)[0].as_i64());
    page.press("Escape");
    assert_eq!(page.evaluate("address.get('delay-zoom')"), "");

    page.follow("#heat-tabs", "Waits");
    assert_contains(&page.text("#heat-scale"), "Waits for a CPU in a cell:1");
    assert_contains(&page.walk("#heat-map", &["Home", "ArrowRight", "Enter"]), "api/279, 90.9 ms");
    let command = page.text("#cell code");
    assert_contains(&run.perfweave(command.strip_prefix("perfweave ").unwrap()), "throttled");
    page.follow("#cell", "thread");
    assert!(page.is_in_view("#threads"));
    assert_contains(&page.text("#thread-rows td"), "api/279");

    page.follow("#blame-tabs", "By name");
    assert_contains(&page.walk("#blame-picture", &["Home"]), "the quota of shop/api-7d9");
    assert_contains(&page.walk("#blame-picture", &["ArrowDown"]), "reindex");

    let pixels = ["light", "dark"].map(|scheme| {
        page.prefer_scheme(scheme);
        let apart = (hue(&mut page, "quota") - hue(&mut page, "stall")).abs();
        assert!((90.0..270.0).contains(&apart), "{apart}");
        page.evaluate("byId('flame-graph').getContext('2d').getImageData(300, 2, 1, 1).data[1]")
            .as_u64()
            .unwrap()
    });
    assert!(pixels[0] > 128 && pixels[1] < 128, "{pixels:?}");
    page.assert_sound();
}
