//! A folder of manifests, the simulators, a PowerDNS server, and a host configuration that joins them.

use super::dns::{Backend, Dns};
use super::libvirt::Libvirtd;
use super::process::Background;
use super::register;
use super::{http, manifest, until};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// A project with no servers.
pub struct Project {
    pub root: TempDir,
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.all().contains(text), "no `{text}` in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(!self.all().contains(text), "`{text}` in:\n{}", self.all());
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON:\n{}", self.all()))
    }
}

impl Project {
    pub fn new() -> Self {
        let project = Self { root: tempfile::tempdir().unwrap() };
        project.policy("");
        project
    }

    pub fn dir(&self) -> PathBuf {
        self.root.path().join("project")
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let path = self.dir().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Replaces `main.yaml`.
    pub fn declare(&self, manifests: impl AsRef<[u8]>) {
        self.write("main.yaml", manifests);
    }

    /// Replaces the Project's spec.
    pub fn policy(&self, spec: &str) {
        self.write("trueup.yaml", manifest("Project", "lab", spec));
    }

    #[track_caller]
    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let text = std::fs::read_to_string(self.dir().join(file)).unwrap();
        assert!(text.contains(old), "no `{old}` in {file}");
        self.write(file, text.replacen(old, new, 1));
    }

    /// Copies a project from a folder of this package.
    pub fn copy(&self, from: &str) {
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).join(from);
        let mut paths = vec![top.clone()];
        while let Some(path) = paths.pop() {
            match std::fs::read_dir(&path) {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => self.write(path.strip_prefix(&top).unwrap().to_str().unwrap(), std::fs::read(&path).unwrap()),
            }
        }
    }

    /// In the project's folder, with a home of its own and nothing else from the environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command =
            Command::new(std::env::var("TRUEUP_BINARY").as_deref().unwrap_or(env!("CARGO_BIN_EXE_trueup")));
        command
            .env_clear()
            .env("HOME", self.root.path())
            .env("PATH", "/usr/bin:/bin")
            .env("TRUEUP_CONFIG", self.root.path().join("config.yaml"));
        command.current_dir(self.dir()).args(arguments).stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        Background::start(
            &mut self.command(arguments),
            &self.root.path().join(format!("{}-{}.log", arguments[0], fastrand::u32(..))),
        )
    }
}

pub struct Lab {
    _simulators: Background,
    pub dns: Dns,
    pub libvirtd: Option<Libvirtd>,
    /// `sim.json`.
    pub sim: Value,
    project: Project,
}

impl std::ops::Deref for Lab {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Lab {
    pub fn new() -> Self {
        Self::start(Backend::Simulated, &[])
    }

    /// `flags` are those of `trueup sim`.
    pub fn start(backend: Backend, flags: &[&str]) -> Self {
        let project = Project::new();
        let folder = project.root.path().join("sim");
        let simulators = project.spawn(&[&["sim", "--dir", folder.to_str().unwrap()], flags].concat());
        until("the simulators", || folder.join("config.yaml").exists());
        let read = |name: &str| serde_yaml::from_slice::<Value>(&std::fs::read(folder.join(name)).unwrap()).unwrap();
        let (sim, mut config) = (read("sim.json"), read("config.yaml"));
        let dns = Dns::start(backend, project.root.path(), &sim["dns"]);
        config["providers"]["dns"] = dns.provider();
        config["cacheDir"] = json!("cache");
        std::fs::write(project.root.path().join("config.yaml"), serde_yaml::to_string(&config).unwrap()).unwrap();
        Self { _simulators: simulators, dns, libvirtd: None, sim, project }
    }

    pub fn configure(&self, change: impl FnOnce(&mut Value)) {
        let path = self.root.path().join("config.yaml");
        let mut config: Value = serde_yaml::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        change(&mut config);
        std::fs::write(path, serde_yaml::to_string(&config).unwrap()).unwrap();
    }

    pub fn plan(&self) -> Run {
        self.run(&["plan"])
    }

    pub fn apply(&self) -> Run {
        self.run(&["apply", "--yes"])
    }

    /// Applies, and finds nothing left.
    #[track_caller]
    pub fn converge(&self) -> Run {
        let run = self.apply().exits(0);
        self.plan().exits(0).says("Nothing to do");
        run
    }

    /// Applies, and checks that nothing was written but registers, and those only to catch up once.
    #[track_caller]
    pub fn apply_without_writes(&self) -> Run {
        let to_objects =
            |writes: &[String]| writes.iter().filter(|write| !register::is_write(write)).cloned().collect();
        let before = self.writes();
        let run = self.apply();
        let after = self.writes();
        let [expected, found]: [Vec<String>; 2] = [to_objects(&before), to_objects(&after)];
        assert_eq!(found, expected, "\n{}", run.all());
        if after != before {
            self.apply();
            assert_eq!(self.writes(), after, "the register does not settle\n{}", run.all());
        }
        run
    }

    /// The simulator's control API; see `docs/dev/simulators.md`.
    #[track_caller]
    pub fn control(&self, method: &str, path: &str, body: Value) -> Value {
        let base = self.sim["control"].as_str().unwrap().trim_end_matches('/').trim_end_matches("/sim");
        http::call(method, &format!("{base}/sim/{path}"), &[], &body)
    }

    #[track_caller]
    pub fn cause(&self, path: &str, body: Value) -> Value {
        self.control("POST", path, body)
    }

    pub fn state(&self) -> Value {
        self.control("GET", "state", Value::Null)
    }

    /// Null if there is none.
    pub fn guest(&self, vmid: u32) -> Value {
        self.state()["guests"][vmid.to_string()].take()
    }

    /// A key of the configuration in force, or an empty text.
    pub fn setting(&self, vmid: u32, key: &str) -> String {
        self.guest(vmid)["config"][key].as_str().unwrap_or_default().to_owned()
    }

    /// Changes values in force behind trueup's back.
    pub fn edit_guest(&self, vmid: u32, config: Value) {
        self.cause(&format!("guests/{vmid}"), json!({"config": config}));
    }

    pub fn proxmox_requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.root.path().join("sim/requests.jsonl")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Without those to the register.
    pub fn proxmox_writes(&self) -> Vec<Value> {
        let mut writes = self.all_proxmox_writes();
        writes.retain(|write| !register::is_write(&write.to_string()));
        writes
    }

    fn all_proxmox_writes(&self) -> Vec<Value> {
        self.proxmox_requests()
            .into_iter()
            .filter(|request| request["method"] != "GET" && request["path"] != "/access/ticket")
            .collect()
    }

    /// Every write to any server so far.
    pub fn writes(&self) -> Vec<String> {
        let to_dns = self.dns.requests().into_iter().filter(|request| !request.starts_with("GET"));
        self.all_proxmox_writes()
            .iter()
            .map(Value::to_string)
            .chain(to_dns)
            .chain(self.libvirtd.iter().flat_map(Libvirtd::writes))
            .collect()
    }
}

impl Drop for Lab {
    /// Keeps the requests for the check against Proxmox's published schemas.
    fn drop(&mut self) {
        if let Some(folder) = std::env::var_os("TRUEUP_REQUEST_LOGS") {
            let _ = std::fs::copy(
                self.root.path().join("sim/requests.jsonl"),
                Path::new(&folder).join(format!("{}.jsonl", fastrand::u64(..))),
            );
        }
    }
}
