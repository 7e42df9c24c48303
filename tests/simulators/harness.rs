//! A running `trueup sim`, and a client for it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ops@lab.test";
pub const VM: &str = "/nodes/pve1/qemu/100";
pub const GIB: u64 = 1 << 30;
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: &(impl AsRef<str> + Debug), part: &str) {
    assert!(text.as_ref().contains(part), "{text:?} lacks {part:?}");
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn rows(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The first row whose `key` has the value, or null.
pub fn row(list: &Value, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    rows(list).iter().find(|row| row[key] == value).cloned().unwrap_or_default()
}

/// A child that ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn client(authorities: &[&Value]) -> Client {
    #[expect(deprecated, reason = "ring is the only provider in the build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let read = |path: &&Value| Certificate::from_pem(&std::fs::read(text(path)).unwrap()).unwrap();
    Client::builder().no_proxy().tls_certs_only(authorities.iter().map(read)).timeout(PATIENCE).build().unwrap()
}

pub struct Sim {
    pub process: Process,
    pub description: Value,
    /// `pve1`, with the token of the configuration.
    pub api: Api,
    dir: TempDir,
}

impl Sim {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(flags: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_trueup"));
        command.args(["sim", "--dir"]).arg(dir.path()).args(flags).stderr(Stdio::null());
        let process = Process(command.spawn().unwrap());
        eventually("config.yaml", async || dir.path().join("config.yaml").exists().then_some(())).await;
        let description: Value = serde_json::from_slice(&std::fs::read(dir.path().join("sim.json")).unwrap()).unwrap();
        let api = Api::of(&description, "pve1");
        Self { process, description, api, dir }
    }

    /// With the stopped VM 100 on `pve1`.
    pub async fn with_vm(options: &str) -> Self {
        let sim = Self::start().await;
        sim.api.run("POST", "/nodes/pve1/qemu", &format!("vmid=100 {options}")).await;
        sim
    }

    pub async fn with_running_vm(options: &str) -> Self {
        Self::with_vm(&format!("start=1 {options}")).await
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn host(&self, name: &str) -> Api {
        Api::of(&self.description, name)
    }

    pub async fn root(&self, host: &str) -> Api {
        self.host(host).log_in("root@pam", text(&self.description["rootPassword"])).await
    }

    pub async fn token(&self, id: &str, acl: Value) -> Api {
        let token = self.control("tokens", json!({"id": id, "acl": acl})).await;
        self.api.with_headers(&[("authorization", &format!("PVEAPIToken={}", text(&token["token"])))])
    }

    pub fn control_request(&self, method: &str, path: &str) -> RequestBuilder {
        self.api.client.request(method.parse().unwrap(), format!("{}/sim/{path}", text(&self.description["control"])))
    }

    pub async fn control(&self, path: &str, body: Value) -> Value {
        Answer::to(self.control_request("POST", path).json(&body)).await.succeeded().body
    }

    pub async fn look(&self, path: &str) -> Value {
        Answer::to(self.control_request("GET", path)).await.succeeded().body
    }

    pub async fn guest(&self, vmid: u32) -> Value {
        self.look(&format!("guests/{vmid}")).await
    }

    pub async fn volume(&self, volid: &str) -> Value {
        row(&self.look("state").await["volumes"], "volid", volid)
    }

    pub async fn add_volume(&self, volid: &str, size: u64) {
        self.control("volumes", json!({"volid": volid, "size": size})).await;
    }

    pub async fn hold(&self, task_type: &str, phase: &str) {
        self.control("hold", json!({"type": task_type, "phase": phase})).await;
    }

    pub async fn release(&self, task_type: &str) {
        self.control("release", json!({"type": task_type})).await;
    }

    pub async fn until_held(&self) {
        eventually("a held task", async || row(&self.look("tasks").await, "held", true).as_object().map(drop)).await;
    }

    pub async fn until_idle(&self) {
        let idle = async || row(&self.look("tasks").await, "exitstatus", Value::Null).is_null().then_some(());
        eventually("all tasks to end", idle).await;
    }

    pub fn log(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.path("requests.jsonl")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub reason: String,
    /// A string, if it was not JSON.
    pub body: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let reason = match response.extensions().get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => response.status().canonical_reason().unwrap_or_default().to_owned(),
        };
        let status = response.status().as_u16();
        let body = response.text().await.unwrap();
        Self { status, reason, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 200, "{self:?}");
        self
    }

    #[track_caller]
    pub fn data(self) -> Value {
        self.succeeded().body["data"].take()
    }

    #[track_caller]
    pub fn is(&self, status: u16, reason: &str) {
        assert_eq!((self.status, self.reason.as_str()), (status, reason), "{self:?}");
    }

    #[track_caller]
    pub fn rejects(&self, parameter: &str, problem: &str) {
        self.is(400, "Parameter verification failed.");
        assert_contains(&self.body["errors"][parameter].as_str().unwrap_or_default(), problem);
    }
}

/// Parameters are written `key=value key=value`, with `~` for a space inside a value.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    headers: HeaderMap,
}

impl Api {
    fn of(description: &Value, host: &str) -> Self {
        let host = &description["hosts"][host];
        let client = client(&[&host["ca"]]);
        let anonymous = Self { client, url: text(&host["url"]).to_owned(), headers: HeaderMap::new() };
        anonymous.with_headers(&[("authorization", &format!("PVEAPIToken={}", text(&host["token"])))])
    }

    pub fn with_headers(&self, headers: &[(&str, &str)]) -> Self {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Self { headers, ..self.clone() }
    }

    /// The same credentials and trust, at the address of `other`.
    pub fn at(&self, other: &Self) -> Self {
        Self { url: other.url.clone(), ..self.clone() }
    }

    pub async fn log_in(&self, user: &str, password: &str) -> Self {
        let login =
            self.with_headers(&[]).post("/access/ticket", &format!("username={user} password={password}")).await.data();
        let cookie = format!("PVEAuthCookie={}", text(&login["ticket"]));
        self.with_headers(&[("cookie", &cookie), ("csrfpreventiontoken", text(&login["CSRFPreventionToken"]))])
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client
            .request(method.parse().unwrap(), format!("{}/api2/json{path}", self.url))
            .headers(self.headers.clone())
    }

    pub async fn call(&self, method: &str, path: &str, params: &str) -> Answer {
        let pairs = params.split(' ').filter_map(|pair| pair.split_once('='));
        let pairs: Vec<_> = pairs.map(|(key, value)| (key, value.replace('~', " "))).collect();
        let request = self.request(method, path);
        Answer::to(if matches!(method, "GET" | "DELETE") { request.query(&pairs) } else { request.form(&pairs) }).await
    }

    pub async fn post(&self, path: &str, params: &str) -> Answer {
        self.call("POST", path, params).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, "").await.data()
    }

    pub async fn config(&self, guest: &str) -> Value {
        self.get(&format!("{guest}/config")).await
    }

    pub async fn update(&self, guest: &str, params: &str) -> Answer {
        self.call("PUT", &format!("{guest}/config"), params).await
    }

    /// Updates the guest and reads its configuration back.
    pub async fn set(&self, guest: &str, params: &str) -> Value {
        assert_eq!(self.update(guest, params).await.data(), Value::Null);
        self.config(guest).await
    }

    /// The exit status of a task.
    pub async fn finish(&self, upid: &Value) -> String {
        let path = format!("{}/status", task_path(upid));
        eventually("a task to end", async || self.get(&path).await["exitstatus"].as_str().map(String::from)).await
    }

    pub async fn task_log(&self, upid: &Value) -> String {
        self.get(&format!("{}/log", task_path(upid))).await.to_string()
    }

    pub async fn task(&self, method: &str, path: &str, params: &str) -> String {
        self.finish(&self.call(method, path, params).await.data()).await
    }

    pub async fn run(&self, method: &str, path: &str, params: &str) {
        assert_eq!(self.task(method, path, params).await, "OK", "{method} {path} {params}");
    }
}

fn task_path(upid: &Value) -> String {
    format!("/nodes/{}/tasks/{}", text(upid).split(':').nth(1).unwrap(), text(upid))
}
