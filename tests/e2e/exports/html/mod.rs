//! The HTML report, in Chromium.

mod crowd;
mod recorded;
mod released;

use crate::support::Run;
use crate::support::browser::Browser;

impl Run {
    /// Exports a page with the options, and opens it.
    fn page(&self, options: &str) -> Browser {
        self.perfweave(format!("export -o report.html {options}").trim());
        Browser::open(&format!("file://{}", self.path("report.html").display()))
    }
}

impl Browser {
    /// Moves the keyboard's focus to a picture, presses the keys, and returns the words for the target that they reach.
    #[track_caller]
    fn walk(&mut self, picture: &str, keys: &[&str]) -> String {
        self.evaluate(&format!("document.querySelector('{picture}').focus()"));
        keys.iter().for_each(|key| self.press(key));
        self.text("#tip")
    }

    /// Clicks the link under `selector` whose text contains `words`.
    #[track_caller]
    fn follow(&mut self, selector: &str, words: &str) {
        self.evaluate(&format!(
            "[...document.querySelectorAll('{selector} a')].find((link) => link.textContent.includes('{words}')).click()"
        ));
    }

    fn is_in_view(&mut self, selector: &str) -> bool {
        let top = format!("document.querySelector('{selector}').getBoundingClientRect().top");
        self.evaluate(&format!("{top} >= 0 && {top} < innerHeight")) == true
    }

    /// Checks that the page has had no error, has asked for no other file, and is no wider than its window.
    #[track_caller]
    fn assert_sound(&mut self) {
        assert_eq!(self.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
        assert_eq!(self.evaluate("/NaN|undefined|Infinity/.test(document.body.innerText)"), false);
        assert!(self.errors.is_empty(), "{:?}", self.errors);
        assert!(!self.requested_urls.is_empty());
        let is_own = |url: &String| url.ends_with("/report.html") || url.starts_with("data:");
        assert!(self.requested_urls.iter().all(is_own), "{:?}", self.requested_urls);
    }
}
