//! A PowerDNS server, real or simulated, behind a tap that records and can disturb what trueup sends.

use super::http::{self, Request, Response, Server};
use super::pdns::{Pdns, Release, Storage};
use super::process::succeed;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Simulated,
    Real(Release, Storage),
}

impl Backend {
    pub const SQLITE: Self = Self::Real(Release::V47, Storage::Sqlite);
    pub const LMDB: Self = Self::Real(Release::V47, Storage::Lmdb);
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
    pub port: u16,
    tap: Arc<Mutex<Tap>>,
    front: Server,
    real: Option<Pdns>,
}

const ROOT: &str = "/api/v1/servers/localhost";

impl Dns {
    /// `simulated` is the `dns` part of `sim.json`.
    pub fn start(backend: Backend, folder: &Path, simulated: &Value) -> Self {
        let text = |key: &str| simulated[key].as_str().unwrap().to_owned();
        match backend {
            Backend::Simulated => Self::tapped(
                DnsApi { url: text("url"), key: text("apiKey") },
                simulated["port"].as_u64().unwrap() as u16,
                None,
            ),
            Backend::Real(release, storage) => Self::real(release, storage, folder, ""),
        }
    }

    /// `settings` are more lines for its configuration.
    pub fn real(release: Release, storage: Storage, folder: &Path, settings: &str) -> Self {
        let server = Pdns::start(release, storage, folder, settings);
        let api = DnsApi { url: format!("http://127.0.0.1:{}", server.web_port), key: Pdns::KEY.into() };
        Self::tapped(api, server.port, Some(server))
    }

    fn tapped(api: DnsApi, port: u16, real: Option<Pdns>) -> Self {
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
        Self { api, port, tap, front, real }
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
        self.real.as_ref().unwrap().pdnsutil(arguments)
    }

    pub fn requests(&self) -> Vec<String> {
        self.tap.lock().unwrap().seen.clone()
    }

    /// The bytes of each record in the answer, sorted.
    pub fn served_bytes(&self, name: &str, rtype: &str) -> Vec<Vec<u8>> {
        let port = self.port.to_string();
        let arguments =
            ["@127.0.0.1", "-p", &port, "+short", "+unknownformat", "+bufsize=4096", "-q", name, "-t", rtype];
        let bytes =
            |line: &str| hex::decode(line.split(' ').skip(2).collect::<String>()).unwrap_or_else(|_| panic!("{line}"));
        let mut records: Vec<_> = succeed(Command::new("dig").args(arguments)).lines().map(bytes).collect();
        records.sort();
        records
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
