//! A real Gitea, with the users `boss` and `bot` and the empty repository `boss/infra`.

use super::http;
use super::process::{Background, free_port, succeed};
use base64::Engine;
use serde_json::{Value, json};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const PASSWORD: &str = "test-pass-1";
const NOBODY: u32 = 65534;

pub struct Gitea {
    pub url: String,
    /// Has the scopes that the documentation asks for.
    pub bot_token: String,
    _process: Background,
    _folder: TempDir,
}

impl Gitea {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path();
        // Gitea does not run as root, and `nobody` may not be able to reach the target folder.
        let is_root = home.metadata().unwrap().uid() == 0;
        let installed = installed();
        std::fs::hard_link(&installed, home.join("gitea"))
            .or_else(|_| std::fs::copy(&installed, home.join("gitea")).map(drop))
            .expect("there is no Gitea; tests/run installs it");
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let settings = format!(
            "[server]\nHTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\nROOT_URL={url}/\nDISABLE_SSH=true\nOFFLINE_MODE=true\n\
             [database]\nDB_TYPE=sqlite3\nSQLITE_JOURNAL_MODE=WAL\nSQLITE_TIMEOUT=20000\n\
             [security]\nINSTALL_LOCK=true\nPASSWORD_HASH_ALGO=pbkdf2_v1\n[cron.update_checker]\nENABLED=false\n\
             [picture]\nDISABLE_GRAVATAR=true\nENABLE_FEDERATED_AVATAR=false\n[actions]\nENABLED=false\n\
             [webhook]\nALLOWED_HOST_LIST=loopback\n"
        );
        std::fs::write(home.join("app.ini"), settings).unwrap();
        for path in [home.to_owned(), home.join("app.ini")].iter().filter(|_| is_root) {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let gitea = |arguments: &str| {
            let mut command = Command::new(home.join("gitea"));
            command.env_clear().env("HOME", home).env("PATH", "/usr/bin:/bin").env("USER", "gitea").current_dir(home);
            command.arg("-w").arg(home).arg("-c").arg(home.join("app.ini")).args(arguments.split(' '));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        succeed(&mut gitea("migrate"));
        succeed(&mut gitea(&format!(
            "admin user create --admin --username boss --password {PASSWORD} --email boss@lab.test --must-change-password=false"
        )));
        let mut process = Background::start(&mut gitea("web"), &home.join("web.log"));
        super::until("Gitea to listen", || {
            assert!(!process.has_ended(), "{}", process.log());
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        let mut gitea = Self { url, bot_token: String::new(), _process: process, _folder: folder };
        gitea.call("boss", "POST", "/user/repos", json!({"name": "infra", "private": true, "default_branch": "main"}));
        gitea.add_user("bot", "write");
        let scopes = json!({"name": "trueup", "scopes": ["write:repository", "write:issue", "read:user"]});
        gitea.bot_token = gitea.call("bot", "POST", "/users/bot/tokens", scopes)["sha1"].as_str().unwrap().into();
        gitea
    }

    pub fn add_user(&self, name: &str, permission: &str) {
        let user = json!({"username": name, "email": format!("{name}@lab.test"), "password": PASSWORD, "must_change_password": false});
        self.call("boss", "POST", "/admin/users", user);
        self.repo("PUT", &format!("collaborators/{name}"), json!({"permission": permission}));
    }

    /// A user's copy of the repository, with that user's credentials.
    pub fn remote(&self, user: &str) -> String {
        format!("{}/{user}/infra.git", self.url.replace("://", &format!("://{user}:{PASSWORD}@")))
    }

    #[track_caller]
    pub fn call(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        http::call(method, &format!("{}/api/v1{path}", self.url), &[("Authorization", &login(user))], &body)
    }

    #[track_caller]
    pub fn repo(&self, method: &str, below: &str, body: Value) -> Value {
        self.call("boss", method, &format!("/repos/boss/infra/{below}"), body)
    }

    /// Says whether Gitea let it through.
    pub fn merge(&self, number: u64) -> bool {
        let request = hyper::Request::post(format!("{}/api/v1/repos/boss/infra/pulls/{number}/merge", self.url));
        let request = request.header("Authorization", login("boss")).header("Content-Type", "application/json");
        http::send(request.body(br#"{"Do": "merge"}"#.to_vec()).unwrap()).status().is_success()
    }

    pub fn comments(&self, number: u64) -> Vec<String> {
        let listed = self.repo("GET", &format!("issues/{number}/comments"), Value::Null);
        listed.as_array().unwrap().iter().map(|comment| comment["body"].as_str().unwrap().to_owned()).collect()
    }

    /// The states that a commit has been given, oldest first.
    pub fn states(&self, commit: &str) -> Vec<String> {
        // Tests poll this, and each request costs Gitea a password hash and a Git process.
        std::thread::sleep(std::time::Duration::from_millis(250));
        let mut listed = self
            .repo("GET", &format!("commits/{commit}/statuses"), Value::Null)
            .as_array()
            .cloned()
            .unwrap_or_default();
        listed.sort_by_key(|status| status["id"].as_u64());
        listed.iter().map(|status| status["status"].as_str().unwrap().to_owned()).collect()
    }
}

fn login(user: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{PASSWORD}")))
}

fn installed() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("gitea/bin/gitea")
}
