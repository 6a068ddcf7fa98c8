//! Headless Chromium, driven through its debugging protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    chromium: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    /// Uncaught exceptions, and what the console showed as an error.
    pub errors: Vec<Value>,
    pub requested_urls: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut chromium = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .arg(xtask::viewers::chromium().unwrap())
            .args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --remote-debugging-pipe".split(' '))
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .args(xtask::shell::is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(chromium.stdout.take().unwrap());
        let (session, errors, requested_urls) = Default::default();
        let mut browser = Self {
            chromium,
            replies,
            session,
            calls: 0,
            errors,
            requested_urls,
            _profile: profile,
        };
        let target =
            browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].take();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1160);
        browser.call("Page.navigate", json!({ "url": url }));
        browser.wait_for("location.href !== 'about:blank' && document.readyState === 'complete'");
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": parameters });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.chromium.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").expect("Chromium has ended"))
                    .unwrap();
            let parameters = &message["params"];
            match message["method"].as_str() {
                None if message["id"] == self.calls => return message["result"].take(),
                Some("Runtime.exceptionThrown") => self.errors.push(message),
                Some(_)
                    if parameters["type"] == "error" || parameters["entry"]["level"] == "error" =>
                {
                    self.errors.push(message)
                }
                Some("Network.requestWillBeSent") => self
                    .requested_urls
                    .push(parameters["request"]["url"].as_str().unwrap().to_owned()),
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut outcome = self.call(
            "Runtime.evaluate",
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true }),
        );
        assert!(outcome["exceptionDetails"].is_null(), "{expression}: {outcome}");
        outcome["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        for _ in 0..1200 {
            if self.evaluate(&format!("Boolean({condition})")) == true {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("never {condition}: {:?}", self.errors);
    }

    /// Moves the mouse there and clicks. The place is in pixels from the element's top left corner.
    pub fn click(&mut self, selector: &str, right: u32, down: u32) {
        let corner = self.evaluate(&format!(
            "{{ const found = document.querySelector('{selector}'); found.scrollIntoView(); const box = found.getBoundingClientRect(); [box.x + {right}, box.y + {down}] }}"
        ));
        for kind in ["mouseMoved", "mousePressed", "mouseReleased"] {
            let button = if kind == "mouseMoved" { "none" } else { "left" };
            self.call("Input.dispatchMouseEvent", json!({ "type": kind, "x": corner[0], "y": corner[1], "button": button, "clickCount": 1 }));
        }
    }

    /// Returns the text of the first element that matches.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector('{selector}').textContent"));
        text.as_str().unwrap().to_owned()
    }

    /// Presses a key, which is named as in `Enter` or `Shift+ArrowLeft`.
    pub fn press(&mut self, name: &str) {
        const SHIFT: u8 = 8;
        let (key, modifiers) = name.strip_prefix("Shift+").map_or((name, 0), |key| (key, SHIFT));
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": kind, "key": key, "modifiers": modifiers }),
            );
        }
    }

    pub fn type_into(&mut self, selector: &str, text: &str) {
        self.click(selector, 5, 5);
        self.call("Input.insertText", json!({ "text": text }));
    }

    pub fn reload(&mut self) {
        self.evaluate("window.isStale = true");
        self.call("Page.reload", json!({}));
        self.wait_for("!window.isStale && document.readyState === 'complete'");
    }

    pub fn prefer_scheme(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        self.await_drawing();
    }

    pub fn resize(&mut self, width: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false }),
        );
        self.await_drawing();
    }

    fn await_drawing(&mut self) {
        self.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))",
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends with its pipe.
        drop(self.chromium.stdin.take());
        let _ = self.chromium.wait();
    }
}

/// A folder, served on loopback.
pub struct Site {
    pub url: String,
    server: Child,
}

impl Site {
    pub fn of(folder: &Path) -> Self {
        let mut server = Command::new("python3")
            .args(["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"])
            .current_dir(folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let greeting =
            BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { url: greeting.split(['(', ')']).nth(1).unwrap().to_owned(), server }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
