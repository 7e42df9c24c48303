//! Headless Chromium, through ChromeDriver.

use crate::support::process::Background;
use crate::support::{eventually, http};
use base64::Engine;
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: String,
    _driver: Background,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let start = || Background::start(Command::new("chromedriver").arg("--port=0"), &profile.path().join("log"));
        let mut driver = start();
        let port = eventually("ChromeDriver", || {
            // It picks a port that is free for IPv6, and gives up if that is taken for IPv4.
            if driver.has_ended() {
                driver = start();
            }
            driver.log().split_once("started successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok()
        });
        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path().join("data").display()));
        flags.extend((profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".to_owned()));
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let made = http::call("POST", &sessions, &[], &json!({"capabilities": {"alwaysMatch": wishes}}));
        let session = format!("{sessions}/{}", made["value"]["sessionId"].as_str().unwrap());
        let browser = Self { session, _driver: driver, _profile: profile };
        browser.look_like(1280, "light");
        browser.post("url", json!({"url": url}));
        browser
    }

    #[track_caller]
    pub fn post(&self, command: &str, body: Value) -> Value {
        http::call("POST", &format!("{}/{command}", self.session), &[], &body)["value"].take()
    }

    pub fn look_like(&self, width: u32, scheme: &str) {
        let emulate = |what: &str, params| {
            self.post("goog/cdp/execute", json!({"cmd": format!("Emulation.{what}"), "params": params}))
        };
        emulate(
            "setDeviceMetricsOverride",
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
        emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What can be read in each element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})].map((found) => found.innerText)", json!(selector));
        serde_json::from_value(self.evaluate(&all)).unwrap()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.texts(selector).iter().any(|found| found.contains(text)) {
            assert!(Instant::now() < deadline, "no `{text}` in {selector} of:\n{}", self.texts("body")[0]);
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post("element", json!({"using": "css selector", "value": selector}));
        format!("element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.post(&format!("{}/value", self.element(selector)), json!({"text": keys}));
    }

    /// Keeps a screenshot for people, and checks that nothing sticks out and that the console holds no error.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        let picture = http::call("GET", &format!("{}/screenshot", self.session), &[], &Value::Null);
        let picture = base64::engine::general_purpose::STANDARD.decode(picture["value"].as_str().unwrap()).unwrap();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), picture).unwrap();
        assert_eq!(self.evaluate("document.documentElement.scrollWidth <= innerWidth"), true, "{name} is too wide");
        assert_eq!(self.post("se/log", json!({"type": "browser"})), json!([]));
    }
}

impl Drop for Browser {
    /// Chromium would outlive its driver.
    fn drop(&mut self) {
        http::send(hyper::Request::delete(&self.session).body(Vec::new()).unwrap());
    }
}
