//! The few calls of etcd's JSON gateway that a lease needs.

use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::config::EtcdConfig;
use crate::net::http::{Endpoint, Http, Settings, read_identity, secret_header};
use crate::net::proxy::Payload;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::AUTHORIZATION;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::sync::Mutex;

/// Kept as the gateway sends it: a 64-bit number in a string.
#[derive(Clone, PartialEq, Eq)]
pub struct LeaseId(String);

pub struct Entry {
    pub value: Vec<u8>,
    pub lease: Option<LeaseId>,
}

struct Member {
    endpoint: Endpoint,
    http: Http,
    token: Mutex<Option<Secret>>,
}

pub struct Etcd {
    members: Vec<Member>,
    /// The member to ask first.
    current: AtomicUsize,
    login: Option<(String, Secret)>,
}

impl Etcd {
    /// Makes no traffic.
    pub fn new(config: &EtcdConfig, folder: &Path, timeout: Duration) -> Result<Self, Problem> {
        let half = |pair: &str| Problem::new(format!("only one of {pair} is set")).hint("set both, or neither");
        let identity = match (&config.cert_file, &config.key_file) {
            (Some(certificate), Some(key)) => Some(read_identity(&folder.join(certificate), &folder.join(key))?),
            (None, None) => None,
            _ => return Err(half("`certFile` and `keyFile`")),
        };
        let login = match (&config.username, &config.password) {
            (Some(name), Some(password)) => Some((name.clone(), password.read_as("password", folder)?)),
            (None, None) => None,
            _ => return Err(half("`username` and `password`")),
        };
        if config.endpoints.is_empty() {
            return Err(Problem::new("`endpoints` is empty").hint("list the client URLs of etcd's members"));
        }
        let ca_file = config.ca_file.as_ref().map(|path| folder.join(path));
        let payload = if login.is_some() { Payload::Credentials } else { Payload::Public };
        let member = |endpoint: &Endpoint| {
            let settings = Settings { endpoint, pins: &[], ca_file: ca_file.as_deref(), timeout, concurrency: 2 };
            let http = Http::carrying(payload, &settings, identity.clone())?.for_election();
            Ok(Member { endpoint: endpoint.clone(), http, token: Mutex::default() })
        };
        let members = config.endpoints.0.iter().map(member).collect::<Result<_, Problem>>()?;
        Ok(Self { members, current: AtomicUsize::new(0), login })
    }

    /// The read goes through a quorum, so a member that is cut off cannot answer it.
    pub async fn get(&self, key: &str) -> Result<Option<Entry>, String> {
        let reply = self.call("kv/range", json!({"key": STANDARD.encode(key)})).await?;
        Ok(reply["kvs"].get(0).map(|entry| Entry {
            value: entry["value"].as_str().and_then(|value| STANDARD.decode(value).ok()).unwrap_or_default(),
            lease: lease_id(&entry["lease"]),
        }))
    }

    /// Asked through a key that we may read, so an answer also vouches for the credentials.
    pub async fn cluster_id(&self, key: &str) -> Result<Value, String> {
        Ok(self.call("kv/range", json!({"key": STANDARD.encode(key)})).await?["header"]["cluster_id"].take())
    }

    /// Does nothing if the key exists. Only a read tells whose it is, since the reply to an earlier try may be lost.
    pub async fn create(&self, key: &str, value: &str, lease: &LeaseId) -> Result<(), String> {
        let key = STANDARD.encode(key);
        let transaction = json!({
            "compare": [{"key": key, "target": "CREATE", "result": "EQUAL", "createRevision": "0"}],
            "success": [{"requestPut": {"key": key, "value": STANDARD.encode(value), "lease": lease.0}}],
        });
        self.call("kv/txn", transaction).await.map(drop)
    }

    pub async fn grant(&self, ttl: Duration) -> Result<LeaseId, String> {
        let reply = self.call("lease/grant", json!({"TTL": ttl.as_secs()})).await?;
        lease_id(&reply["ID"]).ok_or_else(|| "etcd granted no lease".into())
    }

    /// Says whether the lease was still there.
    pub async fn renew(&self, lease: &LeaseId) -> Result<bool, String> {
        let reply = self.call("lease/keepalive", json!({"ID": lease.0})).await?;
        Ok(reply["TTL"].as_str().and_then(|ttl| ttl.parse::<i64>().ok()).is_some_and(|ttl| ttl > 0))
    }

    pub async fn revoke(&self, lease: &LeaseId) -> Result<(), String> {
        self.call("kv/lease/revoke", json!({"ID": lease.0})).await.map(drop)
    }

    /// Asks each member in turn. Every call here is safe to repeat.
    async fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let (start, mut errors) = (self.current.load(Ordering::Relaxed), Vec::new());
        for position in (start..self.members.len()).chain(0..start) {
            self.current.store(position, Ordering::Relaxed);
            match self.members[position].call(path, &body, self.login.as_ref()).await {
                Ok(reply) => return Ok(reply),
                Err(error) => errors.push(error),
            }
        }
        // In one order, so that an outage reads the same each time and is logged once.
        errors.sort();
        Err(errors.join("; "))
    }
}

fn lease_id(field: &Value) -> Option<LeaseId> {
    field.as_str().map(|id| LeaseId(id.to_owned()))
}

impl Member {
    async fn call(&self, path: &str, body: &Value, login: Option<&(String, Secret)>) -> Result<Value, String> {
        let Some((name, password)) = login else { return self.post(path, body, None).await };
        let mut token = self.token.lock().await;
        // Tokens expire, and etcd's versions say so in different ways.
        if let Some(known) = token.take()
            && let Ok(reply) = self.post(path, body, Some(&known)).await
        {
            *token = Some(known);
            return Ok(reply);
        }
        let reply = self.post("auth/authenticate", &json!({"name": name, "password": password.expose()}), None).await?;
        let fresh = token.insert(Secret::new(reply["token"].as_str().unwrap_or_default()));
        self.post(path, body, Some(fresh)).await
    }

    async fn post(&self, path: &str, body: &Value, token: Option<&Secret>) -> Result<Value, String> {
        let mut request = self.http.request(Method::POST, self.endpoint.url("/v3", path.split('/'))).json(body);
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, secret_header(token.expose()).map_err(|why| why.to_string())?);
        }
        let reply = self.http.send(request).await.map_err(|error| error.to_string())?;
        let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        // A streaming call wraps its answer, and reports its failures with 200.
        let answer = json.get("result").unwrap_or(&json);
        if reply.status == StatusCode::OK && answer["header"].is_object() {
            return Ok(answer.clone());
        }
        let text = String::from_utf8_lossy(&reply.body);
        let said = [&json["message"], &json["error"]["message"]].into_iter().find_map(Value::as_str);
        Err(match said.or(text.starts_with("CommonName").then_some(&*text)) {
            Some(said) => format!("{} refused: {:?}", self.endpoint, said.chars().take(200).collect::<String>()),
            None if reply.is_blocked_on_the_way() => self.http.describe_block(&reply),
            None if reply.status == StatusCode::NOT_FOUND && self.is_recent_etcd().await => format!(
                "etcd at {} has its JSON gateway turned off; start it with `--enable-grpc-gateway=true`, \
                 or put `enable-grpc-gateway: true` in its configuration file",
                self.endpoint
            ),
            None => format!("{} did not answer as etcd 3.4 or later does ({})", self.endpoint, reply.status),
        })
    }

    /// Whether it is one that serves `/v3` if its gateway is on. The version is served either way.
    async fn is_recent_etcd(&self) -> bool {
        let request = self.http.request(Method::GET, self.endpoint.url("/version", []));
        let Ok(reply) = self.http.send(request).await else { return false };
        let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let version = json["etcdserver"].as_str().unwrap_or_default();
        let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
        numbers[..] >= [3, 4][..]
    }
}
