//! A PowerDNS server, real or simulated, behind a tap that records and can disturb what trueup sends.

use super::http::{self, Request, Response, Server};
use super::process::{Background, free_port, succeed};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Simulated,
    Sqlite,
    Lmdb,
}

/// Gets each request and a way to pass it on. `None` drops the connection.
type Meddler = Arc<dyn Fn(Request, &dyn Fn(Request) -> Response) -> Option<Response> + Send + Sync>;

#[derive(Default)]
struct Tap {
    /// `METHOD path?query`, with the path below the server's.
    seen: Vec<String>,
    meddler: Option<Meddler>,
}

/// Direct access, past the tap.
#[derive(Clone)]
pub struct DnsApi {
    url: String,
    pub key: String,
}

pub struct Dns {
    pub api: DnsApi,
    port: u16,
    /// Where a real server has its configuration.
    home: PathBuf,
    tap: Arc<Mutex<Tap>>,
    front: Server,
    _process: Option<Background>,
}

const ROOT: &str = "/api/v1/servers/localhost";

impl Dns {
    /// `simulated` is the `dns` part of `sim.json`.
    pub fn start(backend: Backend, folder: &Path, simulated: &Value) -> Self {
        let text = |key: &str| simulated[key].as_str().unwrap().to_owned();
        let (api, port, process) = match backend {
            Backend::Simulated => {
                (DnsApi { url: text("url"), key: text("apiKey") }, simulated["port"].as_u64().unwrap() as u16, None)
            }
            real => (0..5).find_map(|_| start_real(real, folder)).expect("pdns_server does not start"),
        };
        let tap = Arc::new(Mutex::new(Tap::default()));
        let (shared, behind) = (tap.clone(), api.url.clone());
        let front = Server::start(false, move |request| {
            let meddler = {
                let mut tap = shared.lock().unwrap();
                tap.seen.push(format!("{} {}", request.method(), request.uri().to_string().trim_start_matches(ROOT)));
                tap.meddler.clone()
            };
            let pass_on = |mut request: Request| {
                *request.uri_mut() = format!("{behind}{}", request.uri()).parse().unwrap();
                http::send(request)
            };
            match meddler {
                Some(meddler) => meddler(request, &pass_on),
                None => Some(pass_on(request)),
            }
        });
        Self { api, port, home: folder.join(format!("pdns-{port}")), tap, front, _process: process }
    }

    /// Its entry under `providers`.
    pub fn provider(&self) -> Value {
        json!({"type": "powerdns", "url": self.front.url, "apiKey": self.api.key})
    }

    pub fn meddle(
        &self,
        meddler: impl Fn(Request, &dyn Fn(Request) -> Response) -> Option<Response> + Send + Sync + 'static,
    ) {
        self.tap.lock().unwrap().meddler = Some(Arc::new(meddler));
    }

    pub fn stop_meddling(&self) {
        self.tap.lock().unwrap().meddler = None;
    }

    /// Only for a real server.
    pub fn pdnsutil(&self, arguments: &str) -> String {
        succeed(
            Command::new("pdnsutil").arg(format!("--config-dir={}", self.home.display())).args(arguments.split(' ')),
        )
    }

    pub fn requests(&self) -> Vec<String> {
        self.tap.lock().unwrap().seen.clone()
    }

    /// The answer section, a line for each record as `TTL TYPE DATA`, sorted.
    pub fn dig(&self, name: &str, rtype: &str) -> Vec<String> {
        let arguments = [
            "@127.0.0.1",
            "-p",
            &self.port.to_string(),
            "+noall",
            "+answer",
            "+nosplit",
            "+noidnin",
            "+noidnout",
            "+bufsize=4096",
            "-q",
            name,
            "-t",
            rtype,
        ];
        let record = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            [&words[1..2], &words[3..]].concat().join(" ")
        };
        let mut records: Vec<String> = succeed(Command::new("dig").args(arguments))
            .lines()
            .filter(|line| !line.starts_with(';'))
            .map(record)
            .collect();
        records.sort();
        records
    }
}

impl DnsApi {
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        http::call(method, &format!("{}{ROOT}{path}", self.url), &[("X-API-Key", &self.key)], body)
    }

    pub fn zones(&self) -> Vec<String> {
        let listed = self.call("GET", "/zones", &Value::Null);
        let mut names: Vec<_> =
            listed.as_array().unwrap().iter().map(|zone| zone["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }

    pub fn zone(&self, name: &str) -> Value {
        self.call("GET", &format!("/zones/{name}."), &Value::Null)
    }

    pub fn create_zone(&self, name: &str) {
        self.call(
            "POST",
            "/zones",
            &json!({"name": format!("{name}."), "kind": "Native", "nameservers": ["ns1.lab.test."]}),
        );
    }

    /// Null if there is none.
    pub fn rrset(&self, zone: &str, name: &str, rtype: &str) -> Value {
        let is_it = |rrset: &&Value| rrset["name"] == format!("{name}.") && rrset["type"] == rtype;
        self.zone(zone)["rrsets"].as_array().unwrap().iter().find(is_it).cloned().unwrap_or_default()
    }

    pub fn values(&self, zone: &str, name: &str, rtype: &str) -> Vec<String> {
        let rrset = self.rrset(zone, name, rtype);
        let mut values: Vec<_> = rrset["records"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|record| record["content"].as_str().unwrap().to_owned())
            .collect();
        values.sort();
        values
    }

    /// A hand edit, which leaves the comments alone.
    pub fn replace(&self, zone: &str, name: &str, rtype: &str, value: &str) {
        self.patch(zone, json!({"name": format!("{name}."), "type": rtype, "ttl": 3600, "changetype": "REPLACE", "records": [{"content": value}]}));
    }

    pub fn patch(&self, zone: &str, rrset: Value) {
        self.call("PATCH", &format!("/zones/{zone}."), &json!({"rrsets": [rrset]}));
    }
}

fn start_real(backend: Backend, parent: &Path) -> Option<(DnsApi, u16, Option<Background>)> {
    let (port, web_port) = (free_port(), free_port());
    let folder = parent.join(format!("pdns-{port}"));
    std::fs::create_dir_all(&folder).unwrap();
    let at = folder.display();
    let storage = if backend == Backend::Lmdb {
        format!("launch=lmdb\nlmdb-filename={at}/db\nlmdb-sync-mode=nosync")
    } else {
        let schema = ".read /usr/share/pdns-backend-sqlite3/schema/schema.sqlite3.sql";
        succeed(Command::new("sqlite3").arg(folder.join("db")).args(["PRAGMA synchronous=off", schema]));
        format!("launch=gsqlite3\ngsqlite3-database={at}/db\ngsqlite3-dnssec=yes\ngsqlite3-pragma-synchronous=0")
    };
    // With the default security-poll-suffix, the server would query a public domain.
    let settings = format!(
        "{storage}\nsocket-dir={at}\nlocal-address=127.0.0.1\nlocal-port={port}\nquery-local-address=127.0.0.1\nsecurity-poll-suffix=\n\
         api=yes\napi-key=test-key\nwebserver-address=127.0.0.1\nwebserver-port={web_port}\ndisable-syslog=yes\nloglevel=6\n"
    );
    std::fs::write(folder.join("pdns.conf"), settings).unwrap();
    let mut process =
        Background::start(Command::new("/usr/sbin/pdns_server").arg(format!("--config-dir={at}")), &folder.join("log"));
    super::until("pdns_server to start or fail", || {
        process.has_ended() || process.log().contains("ready to distribute")
    });
    let is_up = !process.has_ended() && process.log().contains("Listening for HTTP requests");
    is_up.then(|| (DnsApi { url: format!("http://127.0.0.1:{web_port}"), key: "test-key".into() }, port, Some(process)))
}
