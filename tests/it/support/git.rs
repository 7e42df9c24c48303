//! The repository that a daemon follows, driven and read with the `git` program.

use super::http::{Request, Response, Server, respond};
use super::lab::Lab;
use super::process::succeed;
use base64::Engine;
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub const PASSWORD: &str = "git-pass/word";

/// A bare repository, whose work tree is the lab's project folder.
pub struct Origin {
    pub path: PathBuf,
    work: PathBuf,
}

pub fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null").args([
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@lab.test",
    ]);
    command
}

impl Origin {
    /// Pushes what the project holds, and points the host configuration at it.
    pub fn of(lab: &Lab) -> Self {
        let origin = Self { path: lab.root.path().join("origin.git"), work: lab.dir() };
        succeed(git(lab.root.path()).args(["init", "-q", "--bare", "-b", "main", "origin.git"]));
        origin.in_work_tree(&["init", "-q", "-b", "main"]);
        origin.commit();
        let project: Value = serde_yaml::from_slice(&std::fs::read(lab.dir().join("trueup.yaml")).unwrap()).unwrap();
        lab.configure(|config| {
            config["project"] = project["metadata"]["name"].clone();
            config["source"] = json!({"url": origin.path, "interval": "200ms"});
            config["listen"] = json!("127.0.0.1:0");
        });
        origin
    }

    pub fn in_work_tree(&self, arguments: &[&str]) -> String {
        succeed(git(&self.work).args(arguments)).trim().to_owned()
    }

    /// Commits and pushes everything, and gives the revision.
    pub fn commit(&self) -> String {
        self.in_work_tree(&["add", "-A"]);
        self.in_work_tree(&["commit", "-q", "--allow-empty", "-m", "Change"]);
        self.force_push()
    }

    pub fn force_push(&self) -> String {
        self.in_work_tree(&["push", "-q", "--force", self.path.to_str().unwrap(), "main"]);
        self.in_work_tree(&["rev-parse", "HEAD"])
    }

    /// A file on the status branch, or an empty text.
    pub fn status_file(&self, name: &str) -> String {
        String::from_utf8(git(&self.path).args(["show", &format!("trueup/status:{name}")]).output().unwrap().stdout)
            .unwrap()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.status_file("status.json")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_status(&self, holds: impl Fn(&Value) -> bool) -> Value {
        super::eventually("a status", || Some(self.status()).filter(&holds))
    }

    #[track_caller]
    pub fn await_in_sync(&self, revision: &str) -> Value {
        self.await_status(|status| status["revision"] == revision && status["state"] == "inSync")
    }

    /// The subjects on the status branch, newest first.
    pub fn status_log(&self) -> Vec<String> {
        succeed(git(&self.path).args(["log", "--format=%s", "trueup/status"])).lines().map(String::from).collect()
    }

    /// Through `git http-backend`, for the user `bot` with [`PASSWORD`].
    pub fn serve(&self, https: bool) -> GitServer {
        let (root, is_down) = (self.path.parent().unwrap().to_owned(), Arc::new(AtomicBool::new(false)));
        let down = is_down.clone();
        let server =
            Server::start(https, move |request| (!down.load(Ordering::SeqCst)).then(|| backend(&root, &request)));
        GitServer { url: format!("{}/origin.git", server.url), server, is_down }
    }
}

pub struct GitServer {
    pub url: String,
    pub server: Server,
    is_down: Arc<AtomicBool>,
}

impl GitServer {
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }
}

pub fn backend(root: &Path, request: &Request) -> Response {
    let header = |name: &str| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
    if header("authorization")
        != format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("bot:{PASSWORD}")))
    {
        let mut refusal = respond(401, "");
        refusal.headers_mut().insert("www-authenticate", "Basic realm=\"git\"".parse().unwrap());
        return refusal;
    }
    let environment = [
        ("GIT_PROJECT_ROOT", root.to_str().unwrap()),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "bot"),
        ("REQUEST_METHOD", request.method().as_str()),
        ("PATH_INFO", request.uri().path()),
        ("QUERY_STRING", request.uri().query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("CONTENT_LENGTH", &request.body().len().to_string()),
    ];
    let mut child =
        git(root).arg("http-backend").envs(environment).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(request.body()).unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let mut reply = hyper::Response::builder();
    for (name, value) in str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": ")) {
        reply = if name == "Status" { reply.status(&value[..3]) } else { reply.header(name, value) };
    }
    reply.body(output[end + 4..].to_vec()).unwrap()
}
