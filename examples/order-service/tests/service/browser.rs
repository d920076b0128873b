//! Headless Chromium, driven through `chromedriver`.

use std::{env, fs, os::unix::fs::MetadataExt, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use no_repeat_tests::{
    client::Request,
    process::{Process, free_port},
    wait_until,
};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const DOWN: &str = "\u{e015}";

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    /// Starts a browser with a window of this size, with or without its back/forward cache.
    pub async fn start((width, height): (u32, u32), caches_pages: bool) -> Self {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let driver = Process::spawn_listening(
            Command::new("chromedriver").arg(format!("--port={port}")),
            port,
        )
        .await;
        // Over a pipe, the browser ends when its driver does.
        let mut args =
            "headless remote-debugging-pipe disable-gpu disable-quic no-first-run disable-sync \
            disable-background-networking disable-component-update"
                .to_owned();
        if profile.path().metadata().unwrap().uid() == 0 {
            args += " no-sandbox";
        }
        if !caches_pages {
            args += " disable-back-forward-cache";
        }
        let mut args: Vec<_> = args.split(' ').map(|arg| format!("--{arg}")).collect();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        let screen = json!({"deviceMetrics": {"width": width, "height": height, "pixelRatio": 1, "touch": false, "mobile": false}});
        // The driver must not wait for a page between the two clicks of a double click.
        let capabilities = json!({"pageLoadStrategy": "none", "goog:chromeOptions": {"args": args, "mobileEmulation": screen}});
        let mut browser = Self {
            port,
            session: "/session".into(),
            _driver: driver,
            _profile: profile,
        };
        let session = browser
            .call(
                "POST",
                "",
                json!({"capabilities": {"alwaysMatch": capabilities}}),
            )
            .await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Opens `path` of the service on `port`.
    pub async fn open(&self, port: u16, path: &str) {
        let url = json!({"url": format!("http://127.0.0.1:{port}{path}")});
        self.navigate(self.call("POST", "/url", url)).await;
    }

    pub async fn reload(&self) {
        self.navigate(self.call("POST", "/refresh", json!({})))
            .await;
    }

    /// Goes back, and returns whether the page came from the back/forward cache.
    pub async fn back(&self) -> bool {
        self.navigate(self.call("POST", "/back", json!({}))).await;
        self.evaluate("'leftAs' in window").await == true
    }

    /// Clicks a link or a button, and waits for the page that it leads to.
    pub async fn follow(&self, selector: &str) {
        self.navigate(self.click(selector, 1)).await;
    }

    /// Marks this page, does `action`, and waits until a page without that mark has loaded.
    pub async fn navigate(&self, action: impl Future) {
        let mark = self.evaluate("window.leftAs = String(Math.random())").await;
        action.await;
        let is_new = format!("window.leftAs != {mark} && document.readyState == 'complete'");
        self.wait_for(&is_new).await;
    }

    /// Runs a DevTools command that takes no parameters.
    pub async fn command(&self, name: &str) {
        let command = json!({"cmd": name, "params": {}});
        self.call("POST", "/goog/cdp/execute", command).await;
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let request = Request::new(method, self.port, &format!("{}{path}", self.session));
        let response = request.json(body.to_string()).send().await;
        assert_eq!(response.status, 200, "{}", response.text());
        response.json()["value"].take()
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.call("POST", "/execute/sync", script).await
    }

    pub async fn wait_for(&self, condition: &str) {
        wait_until(condition, async || self.evaluate(condition).await == true).await;
    }

    pub async fn text(&self, selector: &str) -> String {
        let text = format!("document.querySelector('{selector}').textContent");
        self.evaluate(&text).await.as_str().unwrap().into()
    }

    /// The name by which a screen reader calls an element.
    pub async fn label(&self, selector: &str) -> Value {
        let element = self
            .evaluate(&format!("document.querySelector('{selector}')"))
            .await;
        let id = element.as_object().unwrap().values().next().unwrap();
        let path = format!("/element/{}/computedlabel", id.as_str().unwrap());
        self.call("GET", &path, json!({})).await
    }

    /// Replaces a field's text from the keyboard.
    pub async fn fill(&self, id: &str, text: &str) {
        self.evaluate(&format!("{id}.focus(), {id}.select()")).await;
        self.press(text).await;
    }

    /// Clicks with the mouse, 150 ms apart.
    pub async fn click(&self, selector: &str, times: usize) {
        let find = format!(
            "(e => (e.scrollIntoView({{block: 'nearest'}}), e))(document.querySelector('{selector}'))"
        );
        let mut actions = vec![
            json!({"type": "pointerMove", "origin": self.evaluate(&find).await, "x": 0, "y": 0}),
        ];
        for _ in 0..times {
            actions.extend(
                ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0})),
            );
            actions.push(json!({"type": "pause", "duration": 150}));
        }
        self.act("pointer", actions).await;
    }

    pub async fn press(&self, keys: &str) {
        let presses = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.act("key", presses.collect()).await;
    }

    async fn act(&self, device: &str, actions: Vec<Value>) {
        let source = json!({"type": device, "id": device, "actions": actions});
        self.call("POST", "/actions", json!({"actions": [source]}))
            .await;
    }

    /// Saves what the window shows under `target/tmp`, for a person to look at.
    pub async fn screenshot(&self, name: &str) {
        let png = self.call("GET", "/screenshot", json!({})).await;
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"));
        fs::write(path, STANDARD.decode(png.as_str().unwrap()).unwrap()).unwrap();
    }
}
